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

mod background;
mod call;
mod lane;
mod names;
mod net;
mod outage;
mod refusals;
mod repoll;
mod script;
mod settings;
mod shortcut;
mod span;
mod store;

pub use settings::{RedisSettings, SettingsError};
pub use store::RedisStore;
