//! The hash under which secrets are kept.

use aws_lc_rs::digest::{SHA256, digest};

pub(crate) type SecretHash = [u8; 32];

/// Secrets are stored and compared only as this, so timing tells nothing of them.
pub(crate) fn hash(secret: &[u8]) -> SecretHash {
    let mut hash = SecretHash::default();
    hash.copy_from_slice(digest(&SHA256, secret).as_ref());
    hash
}
