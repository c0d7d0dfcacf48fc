//! Limiters for use without HTTP: thin faces of the engine.

mod builder;
mod chain;
mod local;
mod shared;

pub use builder::LimiterBuilder;
pub use chain::{Ask, Chain};
pub use local::Limiter;
pub use shared::SharedLimiter;
