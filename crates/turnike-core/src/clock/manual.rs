//! A clock that moves only when told to.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use super::{
    Alarm, Nanos,
    alarms::{Alarms, ring},
    nanos,
};
use crate::sync::Mutex;

/// The clock stops at about 146 years, so that every deadline fits in 64 bits.
const END_OF_TIME: Nanos = 1 << 62;

/// A clock for tests and replays. Clones share one time.
///
/// ```
/// use turnike_core::{Limit, Limiter, MINUTE, ManualClock};
///
/// let clock = ManualClock::new();
/// let limiter = Limiter::builder(Limit::fixed(1, MINUTE)).clock(clock.clone()).build()?;
/// assert!(limiter.try_acquire("a").is_ok());
/// assert!(limiter.try_acquire("a").is_err());
/// clock.advance(MINUTE);
/// assert!(limiter.try_acquire("a").is_ok());
/// # Ok::<(), turnike_core::LimitError>(())
/// ```
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<ManualTime>);

#[derive(Debug, Default)]
struct ManualTime {
    now: AtomicU64,
    wall_minus_now: AtomicU64,
    alarms: Mutex<Alarms>,
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl ManualClock {
    /// A stopped clock whose wall time is Unix second 1,800,000,000.
    pub fn new() -> Self {
        let clock = Self(Arc::default());
        clock.set_wall_time(UNIX_EPOCH + Duration::from_secs(1_800_000_000));
        clock
    }

    /// Moves time forward, stopping to serve waiters at each deadline on the way.
    pub fn advance(&self, by: Duration) {
        let target = self.now().saturating_add(nanos(by)).min(END_OF_TIME);
        loop {
            let mut alarms = self.0.alarms.lock();
            let Some((at, alarm)) = alarms.take_due(target) else {
                // The time moves under the lock, so that `set_alarm` sees either its alarm taken
                // or the new time.
                self.0.now.fetch_max(target, SeqCst);
                return;
            };
            self.0.now.fetch_max(at, SeqCst);
            drop(alarms);
            ring(&alarm);
        }
    }

    /// How far the clock has been advanced.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.now())
    }

    /// The time of day that reports use.
    pub fn wall_time(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_nanos(self.wall())
    }

    /// Steps the time of day, as an administrator might. No decision depends on it.
    pub fn set_wall_time(&self, time: SystemTime) {
        let wall = nanos(time.duration_since(UNIX_EPOCH).unwrap_or_default());
        self.0.wall_minus_now.store(wall.wrapping_sub(self.now()), SeqCst);
    }

    #[inline]
    pub(super) fn now(&self) -> Nanos {
        self.0.now.load(SeqCst)
    }

    pub(super) fn wall(&self) -> Nanos {
        self.now().wrapping_add(self.0.wall_minus_now.load(SeqCst))
    }

    pub(super) fn set_alarm(&self, at: Nanos, alarm: Weak<dyn Alarm>) {
        let mut alarms = self.0.alarms.lock();
        if at > self.now() {
            alarms.set(at, alarm);
            return;
        }
        // Another thread has just advanced the clock past the alarm's time.
        drop(alarms);
        ring(&alarm);
    }
}
