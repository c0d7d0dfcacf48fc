//! The built binary, driven over sockets and its command line.
#![cfg(unix)]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "test support")]

mod admin;
mod audit;
mod balancers;
mod commands;
mod dodging;
mod explain;
mod files;
mod forward_auth;
mod identity;
mod leaving;
mod lifecycle;
mod manual;
mod proxying;
mod redis;
// Elsewhere, loopback has only one address.
#[cfg(target_os = "linux")]
mod sharing;
mod slow;
mod streaming;
mod support;
mod tls;
mod tokens;
mod upstreams;
