//! Statistics of one limit.

use std::time::Duration;

/// One limit's totals since it was made, and its present load, in this process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Requests that were admitted and counted.
    pub admitted: u64,
    /// Requests that this limit refused, evicted or timed out. A cost above the limit is left out.
    pub refused: u64,
    /// Admitted requests that this limit, in shadow, had no room for.
    pub shadow_refused: u64,
    /// Requests now waiting in this limit's queues.
    pub waiting: u64,
    /// The permits that those requests are waiting for.
    pub queued: u64,
    /// Concurrency permits now held.
    pub in_use: u64,
    /// Keys that have an entry in memory.
    pub tracked_keys: u64,
    /// Charges that went to an overflow cell because `max_keys` keys were tracked.
    pub overflowed: u64,
    /// How long requests stayed in this limit's queues.
    pub waits: WaitTimes,
}

/// A histogram of the time that requests spent waiting, whatever became of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WaitTimes {
    /// For each of [`BOUNDS`](Self::BOUNDS), the waits up to it and above the one before. The
    /// last entry counts the longer ones.
    pub counts: [u64; Self::BOUNDS.len() + 1],
    /// The sum of all waits.
    pub total: Duration,
}

impl WaitTimes {
    /// The upper bounds of the histogram's buckets.
    pub const BOUNDS: [Duration; 10] = {
        const fn ms(millis: u64) -> Duration {
            Duration::from_millis(millis)
        }
        [
            ms(5),
            ms(25),
            ms(100),
            ms(250),
            ms(500),
            ms(1000),
            ms(2500),
            ms(10_000),
            ms(30_000),
            ms(60_000),
        ]
    };

    /// The number of waits.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub(crate) fn record(&mut self, wait: Duration) {
        self.counts[Self::BOUNDS.partition_point(|bound| *bound < wait)] += 1;
        self.total = self.total.saturating_add(wait);
    }
}
