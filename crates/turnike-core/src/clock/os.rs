//! Reading the operating system's clocks.

use std::time::{SystemTime, UNIX_EPOCH};

use super::{Nanos, nanos};

pub(super) fn wall() -> Nanos {
    nanos(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub(super) use platform::Ticks;

#[cfg(target_os = "linux")]
mod platform {
    use rustix::time::{ClockId, clock_gettime};

    use crate::clock::{Nanos, cycles::Cycles};

    #[derive(Debug, Default)]
    pub(in crate::clock) struct Ticks(Cycles);

    impl Ticks {
        #[inline]
        pub(in crate::clock) fn coarse(&self) -> Nanos {
            read(ClockId::MonotonicCoarse)
        }

        #[inline]
        pub(in crate::clock) fn fine(&self) -> Nanos {
            self.0.estimate(|| self.precise())
        }

        #[inline]
        pub(in crate::clock) fn precise(&self) -> Nanos {
            read(ClockId::Monotonic)
        }

        #[inline]
        pub(in crate::clock) fn coarse_wall(&self) -> Nanos {
            read(ClockId::RealtimeCoarse)
        }
    }

    #[inline]
    fn read(clock: ClockId) -> Nanos {
        let time = clock_gettime(clock);
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::time::Instant;

    use crate::clock::{Nanos, nanos};

    #[derive(Debug)]
    pub(in crate::clock) struct Ticks(Instant);

    impl Default for Ticks {
        fn default() -> Self {
            Self(Instant::now())
        }
    }

    impl Ticks {
        pub(in crate::clock) fn coarse(&self) -> Nanos {
            self.precise()
        }

        pub(in crate::clock) fn fine(&self) -> Nanos {
            self.precise()
        }

        pub(in crate::clock) fn precise(&self) -> Nanos {
            nanos(self.0.elapsed())
        }

        pub(in crate::clock) fn coarse_wall(&self) -> Nanos {
            super::wall()
        }
    }
}
