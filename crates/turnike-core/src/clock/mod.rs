//! Time: the system's clock, a manual one for tests, and alarms on either.

mod alarms;
#[cfg(target_os = "linux")]
mod cycles;
mod manual;
mod os;
mod system;
mod units;

use std::sync::{Arc, Weak};

pub use alarms::Alarm;
pub use manual::ManualClock;
use system::SystemClock;
pub(crate) use units::{COARSE_LAG, FINE_LAG, MICROSECOND};
pub use units::{Nanos, nanos};

/// The time source of a limiter. The default is the system's; a [`ManualClock`] converts into one.
#[derive(Clone, Debug)]
pub struct Clock(Source);

#[derive(Clone, Debug)]
enum Source {
    System(Arc<SystemClock>),
    Manual(ManualClock),
}

impl Default for Clock {
    fn default() -> Self {
        Self(Source::System(Arc::default()))
    }
}

impl From<ManualClock> for Clock {
    fn from(clock: ManualClock) -> Self {
        Self(Source::Manual(clock))
    }
}

impl Clock {
    /// Monotonic time, cheap to read and up to a few milliseconds behind.
    #[inline]
    pub fn coarse(&self) -> Nanos {
        match &self.0 {
            Source::System(clock) => clock.ticks.coarse(),
            Source::Manual(clock) => {
                std::hint::cold_path();
                clock.now()
            }
        }
    }

    /// Monotonic time, nearly as cheap as [`coarse`](Self::coarse) and up to a few microseconds
    /// behind.
    #[inline]
    pub(crate) fn fine(&self) -> Nanos {
        match &self.0 {
            Source::System(clock) => clock.ticks.fine(),
            Source::Manual(clock) => clock.now(),
        }
    }

    /// Monotonic time, on the same scale as [`coarse`](Self::coarse).
    #[inline]
    pub fn precise(&self) -> Nanos {
        match &self.0 {
            Source::System(clock) => clock.ticks.precise(),
            Source::Manual(clock) => clock.now(),
        }
    }

    /// Time since the Unix epoch, cheap to read and up to a few milliseconds behind. Wall time is
    /// for reports: no decision depends on it.
    #[inline]
    pub fn coarse_wall(&self) -> Nanos {
        match &self.0 {
            Source::System(clock) => clock.ticks.coarse_wall(),
            Source::Manual(clock) => clock.wall(),
        }
    }

    /// Time since the Unix epoch.
    pub fn wall(&self) -> Nanos {
        match &self.0 {
            Source::System(_) => os::wall(),
            Source::Manual(clock) => clock.wall(),
        }
    }

    /// Rings `alarm` at the moment `at`, unless it is already set for an earlier one.
    ///
    /// The system clock rings from a thread that exists only while an alarm is set; a manual clock
    /// rings from [`ManualClock::advance`].
    pub fn set_alarm(&self, at: Nanos, alarm: Weak<dyn Alarm>) {
        match &self.0 {
            Source::System(clock) => clock.set_alarm(at, alarm),
            Source::Manual(clock) => clock.set_alarm(at, alarm),
        }
    }
}
