//! The operating system's clocks, and the thread that rings alarms.

use std::{
    sync::{Arc, Weak},
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{
    Alarm, Nanos,
    alarms::{Alarms, ring},
    nanos,
};

/// The thread checks this often whether the alarms' owners are gone, and stays this long without
/// an alarm, so that a busy queue does not start a thread for each waiter.
const LINGER: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct SystemClock {
    pub(super) ticks: Ticks,
    timer: Mutex<Timer>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct Timer {
    alarms: Alarms,
    is_running: bool,
}

impl SystemClock {
    pub(super) fn set_alarm(self: &Arc<Self>, at: Nanos, alarm: Weak<dyn Alarm>) {
        let mut timer = self.timer.lock();
        if timer.alarms.set(at, alarm) {
            self.changed.notify_one();
        }
        if !timer.is_running {
            let clock = Arc::clone(self);
            match thread::Builder::new().name("turnike-timer".into()).spawn(move || clock.run()) {
                Ok(_) => timer.is_running = true,
                Err(error) => tracing::error!(%error, "cannot start the timer thread for waiters"),
            }
        }
    }

    fn run(&self) {
        let mut timer = self.timer.lock();
        loop {
            let now = self.ticks.precise();
            if let Some((_, alarm)) = timer.alarms.take_due(now) {
                MutexGuard::unlocked(&mut timer, || ring(&alarm));
                continue;
            }
            let next = timer.alarms.next();
            let sleep = next.map_or(LINGER, |at| Duration::from_nanos(at - now).min(LINGER));
            self.changed.wait_for(&mut timer, sleep);
            if next.is_none() && timer.alarms.next().is_none() {
                timer.is_running = false;
                return;
            }
        }
    }
}

pub(super) fn wall() -> Nanos {
    nanos(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

use platform::Ticks;

#[cfg(target_os = "linux")]
mod platform {
    use rustix::time::{ClockId, clock_gettime};

    use super::Nanos;
    use crate::clock::cycles::Cycles;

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

    use super::{Nanos, nanos};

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
