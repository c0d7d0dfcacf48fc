//! The Redis and Valkey store of the Turnike rate limiter: one count for all instances, on a single
//! server, behind Sentinel or on a Cluster.
//!
//! ```no_run
//! use turnike_core::{Limit, MINUTE, SharedLimiter};
//! use turnike_redis::{RedisSettings, RedisStore};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let store = RedisStore::new(RedisSettings::new("redis://127.0.0.1:6379"))?;
//! let limiter = SharedLimiter::new("emails", Limit::sliding(100, MINUTE), store)?;
//! limiter.try_acquire("account-7").await?;
//! # Ok(())
//! # }
//! ```

// The settings, as plain data.
mod settings;

// The names of keys in Redis.
mod names;

// The script's wire format, and connections to servers.
mod net;
mod script;

// Refusals that are repeated without asking Redis.
mod refusal_cache;

// What is sent and when, with no I/O.
mod batcher;

// The loop and the tasks that run the batchers.
mod driver;

// The public store.
mod store;

pub use settings::{RedisSettings, SettingsError};
pub use store::RedisStore;
