//! A running rate limiter: building, reloading, calling and inspecting it.

mod builder;
#[cfg(feature = "prometheus")]
mod metrics;
mod operations;
mod policy_limiter;
mod store;
mod turnike;

#[cfg(feature = "redis")]
pub(crate) use self::store::StoreChoice;
#[cfg(feature = "file")]
pub(crate) use self::turnike::FileSource;
#[cfg(feature = "watch")]
pub(crate) use self::turnike::TurnikeState;
pub use self::{builder::Builder, policy_limiter::PolicyLimiter, turnike::Turnike};
