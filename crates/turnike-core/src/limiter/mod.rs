//! Limiters for use without HTTP. Each is a thin wrapper of the engine.

mod builder;
mod chain;
mod local;
mod permit;
mod shared;

pub use builder::LimiterBuilder;
pub use local::Limiter;
pub use permit::{Permit, Reservation};
pub use shared::SharedLimiter;
