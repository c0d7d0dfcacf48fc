//! A limit as its author wrote it, before validation.

use std::{fmt, iter, time::Duration};

use crate::{MINUTE, Per, Statuses};

/// How a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// See [`Limit::fixed`].
    Fixed,
    /// See [`Limit::sliding`].
    Sliding,
    /// See [`Limit::bucket`].
    Bucket,
    /// See [`Limit::concurrency`].
    Concurrency,
}

impl Algorithm {
    /// The name that the config file uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::Fixed => "fixed",
            Self::Sliding => "sliding",
            Self::Bucket => "bucket",
            Self::Concurrency => "concurrency",
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Which waiter a queue serves next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Nobody passes a waiter, and a full queue refuses the newcomer.
    #[default]
    OldestFirst,
    /// The latest arrival goes first, and a full queue evicts its oldest waiter.
    NewestFirst,
}

/// One limit: an algorithm, its numbers and its options.
///
/// Each field is described at the method of the same name. Values are checked when the limiter is
/// built: counts run from 1 to 10¹², periods from 1 ms to 366 days.
///
/// ```
/// use turnike_core::{Limit, MINUTE, SECOND};
///
/// let api = Limit::sliding(60, MINUTE).queue(5).max_wait(10 * SECOND);
/// let webhooks = Limit::bucket(10, 10 * SECOND).capacity(50);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Limit {
    /// The algorithm, or `None` for [`Limit::unlimited`].
    pub algorithm: Option<Algorithm>,
    /// Permits per period, or at once for concurrency.
    pub count: u64,
    /// The period, which is zero for concurrency.
    pub period: Duration,
    /// A sliding window's number of segments. `None` stands for 60.
    pub segments: Option<u32>,
    /// A bucket's capacity. `None` stands for `count`.
    pub capacity: Option<u64>,
    /// Permits that may wait, per key.
    pub queue: u64,
    /// Who is served first.
    pub order: Order,
    /// The longest time in the queue.
    pub max_wait: Duration,
    /// Whether the limit only counts and reports.
    pub shadow: bool,
    /// Whether the limit is charged the request's cost.
    pub weighted: bool,
    /// Whether the limit stays out of a shared store.
    pub local: bool,
    /// The parts of the key. An empty list stands for [`Per::Caller`].
    pub per: Vec<Per>,
    /// The tier that the limit applies to. `None` stands for every tier.
    pub tier: Option<String>,
    /// The name of a counter that tiers share. `None` gives the limit its own counter.
    pub counter: Option<String>,
    /// The response statuses that get their permits back.
    pub refund_on: Vec<Statuses>,
}

impl Limit {
    /// At most `count` per window. A key's window opens with its first request after the last one
    /// closed.
    pub fn fixed(count: u64, period: Duration) -> Self {
        Self::new(Some(Algorithm::Fixed), count, period)
    }

    /// At most `count` in any span as long as `period`.
    pub fn sliding(count: u64, period: Duration) -> Self {
        Self::new(Some(Algorithm::Sliding), count, period)
    }

    /// A token bucket that starts full and refills continuously, `count` tokens per `period`.
    pub fn bucket(count: u64, period: Duration) -> Self {
        Self::new(Some(Algorithm::Bucket), count, period)
    }

    /// At most `count` at once. A permit returns when it is dropped.
    pub fn concurrency(count: u64) -> Self {
        Self::new(Some(Algorithm::Concurrency), count, Duration::ZERO)
    }

    /// No limit. With [`tier`](Self::tier), it frees one tier from a policy.
    pub fn unlimited() -> Self {
        Self::new(None, 0, Duration::ZERO)
    }

    fn new(algorithm: Option<Algorithm>, count: u64, period: Duration) -> Self {
        Self {
            algorithm,
            count,
            period,
            segments: None,
            capacity: None,
            queue: 0,
            order: Order::OldestFirst,
            max_wait: MINUTE,
            shadow: false,
            weighted: false,
            local: false,
            per: Vec::new(),
            tier: None,
            counter: None,
            refund_on: Vec::new(),
        }
    }

    /// The number of segments in a sliding window, from 1 to 1,000 (default 60). A segment's
    /// permits return one window after its last grant, so a client that paces itself at
    /// `segments / (segments + 1)` of the rate is never refused.
    pub fn segments(self, segments: u32) -> Self {
        Self { segments: Some(segments), ..self }
    }

    /// The most tokens that a bucket holds (default: its count).
    pub fn capacity(self, capacity: u64) -> Self {
        Self { capacity: Some(capacity), ..self }
    }

    /// Lets requests for up to `permits` permits wait, per key, instead of being refused.
    pub fn queue(self, permits: u64) -> Self {
        Self { queue: permits, ..self }
    }

    /// The order in which the queue is served.
    pub fn order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// The longest that a request waits in the queue (default 60 s). One that would have to wait
    /// longer is refused at once.
    pub fn max_wait(self, max_wait: Duration) -> Self {
        Self { max_wait, ..self }
    }

    /// Counts and reports what the limit would refuse, and refuses nothing.
    pub fn shadow(self) -> Self {
        Self { shadow: true, ..self }
    }

    /// Charges the request's cost (tokens, rows, bytes) instead of 1.
    pub fn weighted(self) -> Self {
        Self { weighted: true, ..self }
    }

    /// Counts in this process, even when a shared store is configured.
    pub fn local(self) -> Self {
        Self { local: true, ..self }
    }

    /// In a policy: who shares a budget. Several parts make one combined key.
    pub fn per(self, parts: impl IntoIterator<Item = Per>) -> Self {
        Self { per: parts.into_iter().collect(), ..self }
    }

    /// In a policy: applies the limit to one tier. `"*"` is every tier that the policy does not
    /// name for the same `per`, and must be there once any tier is named.
    pub fn tier(self, tier: impl Into<String>) -> Self {
        Self { tier: Some(tier.into()), ..self }
    }

    /// In a policy: limits for different tiers that name the same counter share one count, so a
    /// caller who changes tier keeps its usage. They have no queue, and may differ only in their
    /// count, capacity, segments and `refund_on`.
    pub fn counter(self, name: impl Into<String>) -> Self {
        Self { counter: Some(name.into()), ..self }
    }

    /// In a policy: responses with these statuses, such as `[302]` or `[500..=599]`, get their
    /// permits back.
    pub fn refund_on(self, statuses: impl IntoIterator<Item = impl Into<Statuses>>) -> Self {
        Self { refund_on: statuses.into_iter().map(Into::into).collect(), ..self }
    }
}

/// A lone limit serves wherever a chain of limits is expected.
impl IntoIterator for Limit {
    type Item = Self;
    type IntoIter = iter::Once<Self>;

    fn into_iter(self) -> Self::IntoIter {
        iter::once(self)
    }
}
