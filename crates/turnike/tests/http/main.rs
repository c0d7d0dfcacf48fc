//! The layer, as a client and an app see it.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests")]

#[cfg(feature = "actix")]
mod actix;
mod addresses;
mod allocations;
mod costs;
mod fast_path;
mod handler_refusals;
mod handlers;
mod hostile;
mod inner_services;
mod keys;
mod layer_routes;
mod logs;
mod mistakes;
mod paths;
mod preflights;
mod queues;
mod readiness;
mod reloads;
mod responses;
mod routes;
mod servers;
mod shared_counters;
#[cfg(all(feature = "file", feature = "prometheus"))]
mod shop;
mod stacking;
mod support;
mod tiers;
mod usage;
