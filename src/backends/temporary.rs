//! The name of the temporary pool, which holds the pods while the real name is free for a new pool.

pub const TEMPORARY_PREFIX: &str = "shim";
const DIGEST_BYTES: usize = 6;

/// Letters and digits that do not contain the real name: some controllers match machines to pools
/// by prefix or substring.
pub fn temporary_name(pool: &str) -> String {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, pool.as_bytes());
    format!("{TEMPORARY_PREFIX}{}", hex::encode(&digest.as_ref()[..DIGEST_BYTES]))
}

pub fn is_temporary(name: &str) -> bool {
    name.strip_prefix(TEMPORARY_PREFIX)
        .is_some_and(|digest| hex::decode_to_slice(digest, &mut [0; DIGEST_BYTES]).is_ok())
}
