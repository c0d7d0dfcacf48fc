//! Validation: from a [`Limit`] to the numbers that the engine runs on.

use std::{ops::RangeInclusive, time::Duration};

use crate::{
    Algorithm, Limit, Order,
    algorithm::Rule,
    clock::{MICROSECOND, Nanos, nanos},
};

const MAX_COUNT: u64 = 1_000_000_000_000;
const SPANS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_hours(366 * 24);
const MAX_REFILL: Duration = Duration::from_hours(3653 * 24);
const MAX_SEGMENTS: u32 = 1000;
const DEFAULT_SEGMENTS: u32 = 60;

/// Why a limit cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LimitError {
    /// A number is outside its range.
    #[error("{setting} must be from {min} to {max}, not {value}")]
    OutOfRange {
        /// The name of the setting.
        setting: &'static str,
        /// What was given.
        value: u64,
        /// The least that is allowed.
        min: u64,
        /// The most that is allowed.
        max: u64,
    },
    /// A period or a wait is outside its range.
    #[error("{setting} must be from 1 ms to 366 days, not {value:?}")]
    Span {
        /// The name of the setting.
        setting: &'static str,
        /// What was given.
        value: Duration,
    },
    /// A bucket's capacity is too large for its rate.
    #[error("the bucket would take over 10 years to refill: lower its capacity or raise its rate")]
    SlowRefill,
    /// An option has no meaning where it was set.
    #[error("{setting} applies only to {applies_to}")]
    Misplaced {
        /// The name of the setting.
        setting: &'static str,
        /// Where it belongs.
        applies_to: &'static str,
    },
    /// A limiter was given no limits.
    #[error("a limiter needs at least one limit")]
    Empty,
    /// An update would have turned a limit into a different one.
    #[error("an update keeps the number of limits and each one's algorithm, period and weighting")]
    NotTheSame,
}

impl LimitError {
    /// The name of the setting at fault, if it is a single one.
    pub fn setting(&self) -> Option<&'static str> {
        match self {
            Self::OutOfRange { setting, .. }
            | Self::Span { setting, .. }
            | Self::Misplaced { setting, .. } => Some(setting),
            Self::SlowRefill => Some("capacity"),
            Self::Empty | Self::NotTheSame => None,
        }
    }
}

/// A valid limit, as the engine enforces it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// The rule comes last, where a shard has it beside its keys.
#[repr(C)]
pub struct LimitConfig {
    pub(crate) queue: u64,
    pub(crate) max_wait: Nanos,
    pub(crate) order: Order,
    pub(crate) shadow: bool,
    pub(crate) local: bool,
    pub(crate) rule: Rule,
}

impl LimitConfig {
    /// Checks `limit`. An unlimited one has no config.
    pub fn of(limit: &Limit) -> Result<Option<Self>, LimitError> {
        check_placement(limit)?;
        let Some(algorithm) = limit.algorithm else { return Ok(None) };
        let count = in_range("count", limit.count, 1..=MAX_COUNT)?;
        let capacity = in_range("capacity", limit.capacity.unwrap_or(count), 1..=MAX_COUNT)?;
        let segments = limit.segments.unwrap_or(DEFAULT_SEGMENTS);
        let segments = in_range("segments", segments.into(), 1..=MAX_SEGMENTS.into())?;
        // Periods are whole microseconds, so that a store with a microsecond clock decides alike.
        let period = match algorithm {
            Algorithm::Concurrency => 0,
            _ => span("period", limit.period)?.next_multiple_of(MICROSECOND),
        };
        if u128::from(capacity) * u128::from(period) > MAX_REFILL.as_nanos() * u128::from(count) {
            return Err(LimitError::SlowRefill);
        }
        let segment = period / MICROSECOND / segments * MICROSECOND;
        let queue = in_range("queue", limit.queue, 0..=MAX_COUNT)?;
        Ok(Some(Self {
            rule: Rule { algorithm, capacity, count, period, segment },
            queue: if limit.shadow { 0 } else { queue },
            max_wait: span("max_wait", limit.max_wait)?,
            order: limit.order,
            shadow: limit.shadow,
            local: limit.local,
        }))
    }

    /// The algorithm and its numbers.
    #[inline]
    pub fn rule(&self) -> &Rule {
        &self.rule
    }

    /// Whether a queue in which `queued` permits wait has room for a request for `permits` more.
    pub(crate) fn has_room_in_queue(&self, permits: u64, queued: u64) -> bool {
        // A newest-first queue evicts its waiters to make room.
        let staying = if self.order == Order::OldestFirst { queued } else { 0 };
        permits > 0 && permits.saturating_add(staying) <= self.queue
    }
}

fn check_placement(limit: &Limit) -> Result<(), LimitError> {
    let is = |algorithm| limit.algorithm == Some(algorithm);
    let counts = limit.algorithm.is_some();
    let is_rate = counts && !is(Algorithm::Concurrency);
    let misplaced = [
        ("segments", limit.segments.is_some() && !is(Algorithm::Sliding), "a sliding window"),
        ("capacity", limit.capacity.is_some() && !is(Algorithm::Bucket), "a bucket"),
        ("refund_on", !limit.refund_on.is_empty() && !is_rate, "a window or a bucket"),
        ("queue", limit.queue > 0 && !counts, "a limit that counts"),
        ("weighted", limit.weighted && !counts, "a limit that counts"),
        ("counter", limit.counter.is_some() && !counts, "a limit that counts"),
        // One tier's waiter would hold up the same key's requests in a tier that has room.
        ("counter", limit.counter.is_some() && limit.queue > 0, "a limit without a queue"),
    ];
    match misplaced.into_iter().find(|(_, is_misplaced, _)| *is_misplaced) {
        Some((setting, _, applies_to)) => Err(LimitError::Misplaced { setting, applies_to }),
        None => Ok(()),
    }
}

pub(crate) fn in_range(
    setting: &'static str,
    value: u64,
    range: RangeInclusive<u64>,
) -> Result<u64, LimitError> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(LimitError::OutOfRange { setting, value, min: *range.start(), max: *range.end() })
}

fn span(setting: &'static str, value: Duration) -> Result<Nanos, LimitError> {
    if SPANS.contains(&value) { Ok(nanos(value)) } else { Err(LimitError::Span { setting, value }) }
}
