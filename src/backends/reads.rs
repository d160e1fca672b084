//! Keeps one odd answer from deciding anything: an empty list, a missing field, an old copy.

use parking_lot::Mutex;

use crate::model::{Code, Problem};

/// Two reads in a row must agree within this many.
const MOST_READS: usize = 6;

/// What a read of the cloud gives.
pub trait Reading: Clone + PartialEq {
    /// Whether it differs from the reads before and after it only in how far nodes have come, and lies between the two
    /// in that. While a large pool boots or goes, no two reads are equal.
    fn lies_between(&self, _earlier: &Self, _later: &Self) -> bool {
        false
    }
}

impl<T: Clone + PartialEq> Reading for Vec<T> {}

impl<T: Reading> Reading for Option<T> {
    fn lies_between(&self, earlier: &Self, later: &Self) -> bool {
        matches!((self, earlier, later), (Some(it), Some(earlier), Some(later)) if it.lies_between(earlier, later))
    }
}

/// Whether a count may have passed through `it`, going up or down.
pub fn is_between<T: Ord + Copy>([earlier, it, later]: [T; 3]) -> bool {
    (earlier.min(later)..=earlier.max(later)).contains(&it)
}

/// What one request has last read of one thing.
pub struct Reads<T>(Mutex<Option<T>>);

impl<T> Default for Reads<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Reading> Reads<T> {
    /// The latest answer, which may not have been borne out.
    pub fn last(&self) -> Option<T> {
        self.0.lock().clone()
    }

    /// Reads until an answer agrees with the one before it, or lies between its neighbours. While nothing changes, that takes one call.
    pub async fn agreed<Read>(&self, read: impl Fn() -> Read) -> Result<T, Problem>
    where
        Read: Future<Output = Result<T, Problem>>,
    {
        let (mut was_malformed, mut earlier) = (false, None);
        for _ in 0..MOST_READS {
            match read().await {
                Err(problem) if problem.code == Code::MalformedAnswer && !was_malformed => was_malformed = true,
                outcome => {
                    let answer = outcome?;
                    let Some(last) = self.0.lock().replace(answer.clone()) else { continue };
                    if last == answer {
                        return Ok(answer);
                    }
                    // What an earlier look read may be from before a write, so it is never the answer.
                    if earlier.replace(last.clone()).is_some_and(|earlier| last.lies_between(&earlier, &answer)) {
                        return Ok(last);
                    }
                }
            }
        }
        Err(Problem::new(Code::UpstreamFailed, "the cloud gives a different answer to each read of the cluster"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Reading for u32 {
        fn lies_between(&self, earlier: &Self, later: &Self) -> bool {
            is_between([earlier, self, later])
        }
    }

    #[tokio::test]
    async fn a_change_is_believed_once_it_is_read_twice_in_a_row_or_the_next_read_goes_further() {
        let reads = Reads::default();
        for (answers, believed) in [
            (&[0, 1, 1][..], Some(1)),
            (&[1], Some(1)),
            (&[0, 1, 0, 1, 0, 1], None),
            (&[2, 3], Some(2)),
            (&[0, 5, 6], Some(5)),
            (&[9, 7, 8, 8], Some(8)),
        ] {
            let left = Mutex::new(answers.iter().copied());
            assert_eq!(reads.agreed(|| async { Ok(left.lock().next().unwrap()) }).await.ok(), believed);
            assert_eq!(left.lock().len(), 0);
        }
    }
}
