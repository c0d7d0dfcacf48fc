//! Secrets are stored and compared only as hashes, so that timing reveals nothing about them.

use aws_lc_rs::digest::{SHA256, digest};

pub(crate) type SecretHash = [u8; 32];

pub(crate) fn hash(secret: &[u8]) -> SecretHash {
    let mut hash = SecretHash::default();
    hash.copy_from_slice(digest(&SHA256, secret).as_ref());
    hash
}
