//! The names that a pool's successors get. Each can be derived again after a crash. Pure.

use aws_lc_rs::digest::{SHA256, digest};

/// For a generated name that has no prefix of its user's.
const OWN_PREFIX: &str = "shim";

/// What the configuration calls the pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Naming {
    Fixed(String),
    /// The provider would choose a name with this prefix, which may be empty.
    Generated(String),
}

/// The suffix has the shape of the plugin SDK's own, 18 digits and 8 hexadecimal ones. A provider that reads the prefix
/// back from the name then finds the configured one.
pub(super) fn generated_name(prefix: &str, old: &str) -> String {
    let hash = digest(&SHA256, old.as_bytes());
    let (decimal, rest) = hash.as_ref().split_at(18);
    let digits: String = decimal.iter().map(|byte| char::from(b'0' + byte % 10)).collect();
    format!("{}{digits}{}", if prefix.is_empty() { OWN_PREFIX } else { prefix }, hex::encode(&rest[..4]))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' pools may bear these names, so they must never change.
    #[test]
    fn a_generated_name_is_derived_to_the_letter() {
        assert_eq!(generated_name("web-", "web-1"), "web-634080894230543211d17956f2");
        assert_eq!(generated_name("", "web"), "shim547657653510966929749c510c");
    }
}
