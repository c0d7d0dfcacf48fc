//! What a decision tells its caller.

use std::{error::Error, fmt, time::Duration};

use crate::clock::Nanos;

/// How much of a limit is left for one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    pub(crate) limit: u64,
    pub(crate) remaining: u64,
    pub(crate) reset_in: Nanos,
}

impl Quota {
    /// The most permits that the key can have. For a bucket, its capacity.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// The permits left.
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// The time from the decision until the quota is whole again; in a refusal, until the retry.
    #[inline]
    pub fn reset_after(&self) -> Duration {
        Duration::from_nanos(self.reset_in)
    }

    /// Returns the quota with fewer permits left, or on a tie the one with the later reset.
    #[inline]
    #[must_use]
    pub fn tighter(self, other: Self) -> Self {
        let is_tighter = (other.remaining, self.reset_in) < (self.remaining, other.reset_in);
        if is_tighter { other } else { self }
    }
}

/// One key's usage of one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The most permits that the key can have.
    pub limit: u64,
    /// The permits left.
    pub remaining: u64,
    /// The time until the quota is whole again; zero for concurrency.
    pub reset_after: Duration,
    /// The permits that requests in this process are waiting for.
    pub queued: u64,
}

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
// A 64-bit tag leaves no padding in a `Refusal`, so that a result is copied in whole words.
#[repr(u64)]
pub enum Reason {
    /// A window or a bucket has no room.
    Rate,
    /// Too many requests are running.
    Concurrency,
    /// The request waited, and newer ones pushed it out of the queue.
    Evicted,
    /// The request waited for `max_wait`.
    TimedOut,
    /// The cost is above the limit, so it can never pass.
    TooLarge,
    /// The store is unavailable, and [`OnError::Deny`](crate::OnError::Deny) is set.
    StoreUnavailable,
}

/// A request that was not admitted. Nothing was charged for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub(crate) reason: Reason,
    pub(crate) retry_in: Nanos,
    pub(crate) quota: Option<Quota>,
}

impl Refusal {
    /// Why it was refused.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// The shortest wait after which the same request passes every rate limit on it, if nothing
    /// else uses them meanwhile. It is an estimate behind waiters, 1 s for a concurrency limit or
    /// an unavailable store, and `None` for a request that can never pass.
    pub fn retry_after(&self) -> Option<Duration> {
        (self.reason != Reason::TooLarge).then(|| Duration::from_nanos(self.retry_in))
    }

    /// The quota of the limit that blocks longest, unless it is a concurrency limit.
    pub fn quota(&self) -> Option<Quota> {
        self.quota
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.reason {
            Reason::Rate => "rate limit reached",
            Reason::Concurrency => "concurrency limit reached",
            Reason::Evicted => "pushed out of the queue by newer requests",
            Reason::TimedOut => "timed out in the queue",
            Reason::TooLarge => "the cost is above the limit",
            Reason::StoreUnavailable => "the rate limit store is unavailable",
        })?;
        self.retry_after().map_or(Ok(()), |wait| write!(f, "; retry after {wait:.1?}"))
    }
}

impl Error for Refusal {}
