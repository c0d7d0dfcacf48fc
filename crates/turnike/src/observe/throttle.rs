//! Keeping a flood out of the log.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use turnike_core::clock::{Alarm, Clock, Nanos};

const INTERVAL: Nanos = 10_000_000_000;
const LINES_PER_INTERVAL: u64 = 50;

/// The lines in each interval of a flood. A few are enough to show who causes it.
const LINES_IN_A_FLOOD: u64 = 5;

/// Lets some events of one kind be logged in each interval, and sums up the rest at its end.
#[derive(Debug)]
pub(super) struct Throttle {
    clock: Clock,
    /// Logs how many events had no line of their own, and how many there have been in all.
    summarise: fn(u64, u64),
    in_interval: AtomicU64,
    allowance: AtomicU64,
    before_interval: AtomicU64,
    me: Weak<Self>,
}

impl Throttle {
    pub(super) fn new(clock: &Clock, summarise: fn(u64, u64)) -> Arc<Self> {
        let (in_interval, before_interval) = Default::default();
        Arc::new_cyclic(|me| Self {
            clock: clock.clone(),
            summarise,
            in_interval,
            allowance: LINES_PER_INTERVAL.into(),
            before_interval,
            me: Weak::clone(me),
        })
    }

    /// Counts an event, and says whether to log it.
    pub(super) fn admits(&self) -> bool {
        let earlier = self.in_interval.fetch_add(1, Relaxed);
        if earlier == 0 {
            self.arm();
        }
        earlier < self.allowance.load(Relaxed)
    }

    fn arm(&self) {
        self.clock.set_alarm(self.clock.precise() + INTERVAL, self.me.clone());
    }

    /// Ends the interval. Returns whether it was a flood.
    pub(super) fn flush(&self) -> bool {
        let events = self.in_interval.swap(0, Relaxed);
        let total = self.before_interval.fetch_add(events, Relaxed) + events;
        let is_flood = events > LINES_PER_INTERVAL;
        let allowance = self
            .allowance
            .swap(if is_flood { LINES_IN_A_FLOOD } else { LINES_PER_INTERVAL }, Relaxed);
        if events > allowance {
            (self.summarise)(events - allowance, total);
        }
        is_flood
    }
}

impl Alarm for Throttle {
    fn ring(&self) {
        // After a flood, one more interval shows whether it is over.
        if self.flush() {
            self.arm();
        }
    }
}

impl Drop for Throttle {
    fn drop(&mut self) {
        self.flush();
    }
}
