//! The engine of the Turnike rate limiter, without HTTP. Most users want the `turnike` crate,
//! which re-exports this one.
//!
//! ```
//! use turnike_core::{Limit, Limiter, MINUTE, SECOND};
//!
//! let limiter = Limiter::new([Limit::fixed(2, SECOND), Limit::sliding(100, MINUTE)])?;
//! assert!(limiter.try_acquire("job-7").is_ok());
//! assert!(limiter.try_acquire("job-7").is_ok());
//! let refusal = limiter.try_acquire("job-7").unwrap_err();
//! assert!(refusal.retry_after() <= Some(SECOND));
//! # Ok::<(), turnike_core::LimitError>(())
//! ```

// The groups are layers, lowest first. A module imports from its own layer and from earlier ones.
mod sync;

// Time, keys, and limits as their authors write them.
pub mod clock;
pub mod key;
mod limit;
mod per;
mod stats;

// The pure algorithms, and the checked numbers that they run on.
mod algorithm;
mod config;
mod outcome;

// Where counts are kept.
mod memory;
mod store_api;

// Waiting and deciding.
#[doc(hidden)]
pub mod engine;
mod queue;

// What programs use.
mod limiter;
mod memory_store;
pub mod store;

use std::time::Duration;

pub use clock::ManualClock;
pub use config::LimitError;
pub use key::AsKey;
pub use limit::{Algorithm, Limit, Order};
pub use limiter::{Limiter, LimiterBuilder, Permit, Reservation, SharedLimiter};
pub use outcome::{Quota, Reason, Refusal, Usage};
pub use per::{Per, Statuses};
pub use stats::{Stats, WaitTimes};
pub use store_api::OnError;

/// One second, for writing periods: `10 * SECOND`.
pub const SECOND: Duration = Duration::from_secs(1);
/// One minute, for writing periods: `15 * MINUTE`.
pub const MINUTE: Duration = Duration::from_secs(60);
/// One hour, for writing periods.
pub const HOUR: Duration = Duration::from_secs(3600);
/// Twenty-four hours, for writing periods.
pub const DAY: Duration = Duration::from_secs(86_400);
