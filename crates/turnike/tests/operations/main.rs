//! What an operator relies on: the file, reloading it, metrics, and Redis from the file.

#![cfg(feature = "file")]
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod spellings;
mod support;
