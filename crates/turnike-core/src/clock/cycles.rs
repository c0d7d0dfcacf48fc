//! The fine clock, which extrapolates from a recent reading of the precise clock with the
//! processor's cycle counter.
//!
//! The system reads that counter too, but behind a fence that costs more than a whole decision.

use std::cell::Cell;

use super::Nanos;

/// The counter is trusted no further than this from a reading of the system's clock, which bounds
/// the harm of one that drifts or jumps.
const REACH: Nanos = 100_000;

/// A clock reading that takes longer than this was interrupted, and is no use as an anchor.
const LONGEST_READING: Nanos = 1000;

#[derive(Clone, Copy)]
struct Anchor {
    time: Nanos,
    /// The processor's counter just after `time` was read.
    count: u64,
}

thread_local! {
    static ANCHOR: Cell<Anchor> = const { Cell::new(Anchor { time: 0, count: u64::MAX }) };
}

/// The processor's counter. Making the first one in a process measures the counter's rate.
#[derive(Debug, Default)]
pub(super) struct Cycles(quanta::Clock);

impl Cycles {
    /// Estimates the time of `precise`, which must always be the same clock. The estimate is never
    /// ahead of it, and at most [`FINE_LAG`](super::FINE_LAG) behind.
    #[inline]
    pub(super) fn estimate(&self, precise: impl FnOnce() -> Nanos) -> Nanos {
        let (anchor, count) = (ANCHOR.get(), self.0.raw());
        let elapsed = self.0.delta_as_nanos(anchor.count, count);
        if count > anchor.count && elapsed < REACH {
            // The estimate runs a little slow, so that it is never ahead of the precise clock.
            return anchor.time + elapsed - elapsed / 128;
        }
        self.anchor(count, precise)
    }

    #[cold]
    fn anchor(&self, before: u64, precise: impl FnOnce() -> Nanos) -> Nanos {
        let (time, count) = (precise(), self.0.raw());
        if self.0.delta_as_nanos(before, count) <= LONGEST_READING {
            ANCHOR.set(Anchor { time, count });
        }
        time
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::{Clock, FINE_LAG};

    #[test]
    fn the_system_is_asked_again_when_the_counter_has_gone_far_or_back() {
        let (clock, counter) = quanta::Clock::mock();
        let cycles = Cycles(clock);
        counter.increment(1_000_000);
        assert_eq!(cycles.estimate(|| 500), 500);
        counter.increment(1280);
        assert_eq!(cycles.estimate(|| unreachable!()), 500 + 1270);
        counter.increment(REACH);
        assert_eq!(cycles.estimate(|| 7000), 7000);
        counter.decrement(1);
        assert_eq!(cycles.estimate(|| 8000), 8000);

        counter.increment(REACH);
        let interrupted = || {
            counter.increment(2 * LONGEST_READING);
            9000
        };
        assert_eq!(cycles.estimate(interrupted), 9000);
        counter.increment(1);
        assert_eq!(cycles.estimate(|| 20_000), 20_000);
    }

    #[test]
    fn the_fine_clock_trails_the_precise_one_closely() {
        let clock = Clock::default();
        for _ in 0..200_000 {
            let (before, fine, after) = (clock.precise(), clock.fine(), clock.precise());
            assert!((before - FINE_LAG..=after).contains(&fine), "{before} {fine} {after}");
        }
    }
}
