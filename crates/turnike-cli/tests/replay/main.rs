//! `turnike replay`, run as users run it.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test's helpers fail by panicking")]

mod formats;
mod messy;
mod model;
mod order;
mod rules;
mod support;
mod usage;
