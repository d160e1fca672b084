//! Keeps one odd answer from deciding anything: an empty list, a missing field, an old copy.

use parking_lot::Mutex;

use crate::model::{Code, Problem};

/// Two reads in a row must agree within this many.
const MOST_READS: usize = 6;

/// What one request has last read of one thing.
pub struct Reads<T>(Mutex<Option<T>>);

impl<T> Default for Reads<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone + PartialEq> Reads<T> {
    /// The latest answer, for words only: nothing may be decided by it.
    pub fn last(&self) -> Option<T> {
        self.0.lock().clone()
    }

    /// Reads until an answer agrees with the one before it. While nothing changes, that takes one call.
    pub async fn agreed<Read>(&self, read: impl Fn() -> Read) -> Result<T, Problem>
    where
        Read: Future<Output = Result<T, Problem>>,
    {
        let mut was_malformed = false;
        for _ in 0..MOST_READS {
            match read().await {
                Err(problem) if problem.code == Code::MalformedAnswer && !was_malformed => was_malformed = true,
                outcome => {
                    let answer = outcome?;
                    if self.0.lock().replace(answer.clone()).is_some_and(|last| last == answer) {
                        return Ok(answer);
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

    #[tokio::test]
    async fn a_change_is_believed_once_it_is_read_twice_in_a_row() {
        let reads = Reads::default();
        for (answers, believed) in [(&[0, 1, 1][..], Some(1)), (&[1], Some(1)), (&[0, 1, 0, 1, 0, 1], None)] {
            let left = Mutex::new(answers.iter().copied());
            assert_eq!(reads.agreed(|| async { Ok(left.lock().next().unwrap()) }).await.ok(), believed);
            assert_eq!(left.lock().len(), 0);
        }
    }
}
