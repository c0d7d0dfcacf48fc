//! What an operator relies on: the file, reloading it, metrics, and Redis from the file.

#![cfg(feature = "file")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests")]

mod bounds;
mod clients;
mod ietf;
#[cfg(feature = "prometheus")]
mod metrics;
mod mistakes;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "redis")]
mod redis_settings;
mod reloads;
mod secrets;
mod spellings;
mod support;
mod tables;
