//! The store on real servers, which the tests start on free loopback ports. They are ignored under
//! plain `cargo test`: run them with `-- --ignored`. `TURNIKE_TEST_REDIS` names the server's
//! program, `redis-server` by default.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests")]

mod cluster;
mod contract;
mod differential;
mod format;
mod mistakes;
mod outages;
mod processes;
mod runtimes;
mod sentinel;
mod settings;
mod support;
#[cfg(feature = "tls")]
mod tls;
