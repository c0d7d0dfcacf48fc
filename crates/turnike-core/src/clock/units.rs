//! The unit of time, and how far the cheap clocks may lag.

use std::time::Duration;

/// Nanoseconds: a span, or a moment on a [`Clock`](super::Clock)'s monotonic scale.
pub type Nanos = u64;

pub(crate) const MICROSECOND: Nanos = 1000;

/// The most that the coarse clock is taken to trail the precise one: several kernel ticks,
/// since a virtual CPU can miss some.
pub(crate) const COARSE_LAG: Nanos = 50_000_000;

/// The most that the fine clock trails the precise one.
pub(crate) const FINE_LAG: Nanos = 5 * MICROSECOND;

/// `duration` in nanoseconds, saturating at about 584 years.
pub fn nanos(duration: Duration) -> Nanos {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
