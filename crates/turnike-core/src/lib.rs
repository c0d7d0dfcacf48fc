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

mod algorithm;
pub mod clock;
mod config;
pub mod engine;
pub mod key;
mod limit;
mod limiter;
mod memory;
mod memory_store;
mod outcome;
mod permit;
mod queue;
mod scope;
mod shares;
mod stats;
pub mod store;
mod store_api;

use std::time::Duration;

pub use clock::ManualClock;
pub use config::LimitError;
pub use key::AsKey;
pub use limit::{Algorithm, Limit, Order};
pub use limiter::{Limiter, LimiterBuilder, SharedLimiter};
pub use outcome::{Quota, Reason, Refusal, Usage};
pub use permit::{Permit, Reservation};
pub use scope::{Per, Statuses};
pub use stats::{Stats, WaitTimes};
pub use store::OnError;

/// One second, for writing periods: `10 * SECOND`.
pub const SECOND: Duration = Duration::from_secs(1);
/// One minute, for writing periods: `15 * MINUTE`.
pub const MINUTE: Duration = Duration::from_secs(60);
/// One hour, for writing periods.
pub const HOUR: Duration = Duration::from_secs(3600);
/// Twenty-four hours, for writing periods.
pub const DAY: Duration = Duration::from_secs(86_400);
