//! The four algorithms. Each is pure: state, time and cost go in, and nothing here reads a clock.

mod bucket;
mod concurrency;
mod fixed;
mod rated_bucket;
mod refunds;
mod sliding;

pub(crate) use bucket::Bucket;
pub(crate) use concurrency::Held;
pub(crate) use fixed::Fixed;
pub(crate) use rated_bucket::RatedBucket;
pub(crate) use refunds::Refunds;
pub(crate) use sliding::Sliding;

use crate::{Algorithm, SECOND, clock::Nanos};

/// The most usage that a key can have. Costs settled afterwards can take usage past the limit, and
/// this ceiling keeps it exact in a store that counts in doubles.
pub const MAX_USED: u64 = 1_000_000_000_000_000;

/// The longest that a bucket's debt can take to refill: 100 years of 365 days.
pub const MAX_DEBT: Nanos = 100 * 365 * 86_400 * 1_000_000_000;

/// An algorithm and its validated numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Rule {
    /// How permits are counted.
    pub algorithm: Algorithm,
    /// The most permits that a key can have: the count, or a bucket's capacity.
    pub capacity: u64,
    /// Permits per period.
    pub count: u64,
    /// The period, which is whole microseconds, or zero for concurrency.
    pub period: Nanos,
    /// The length of a sliding window's segment, in whole microseconds. Segments start at the
    /// multiples of it.
    pub segment: Nanos,
}

impl Rule {
    /// How long a lone permit takes to return.
    pub(crate) fn life_of_a_permit(&self) -> Nanos {
        if self.algorithm == Algorithm::Bucket { self.period / self.count } else { self.period }
    }

    /// Whether a whole quota comes back so fast that the lag of a coarse clock would show.
    #[inline]
    pub(crate) fn needs_fine_clock(&self) -> bool {
        let turnover = u128::from(self.period) * u128::from(self.capacity);
        self.period > 0 && turnover < SECOND.as_nanos() * u128::from(self.count)
    }
}

/// Whether a limit has room for a cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Availability {
    /// The cost fits now.
    #[default]
    Now,
    /// The cost fits after this long.
    After(Nanos),
    /// The cost fits when enough concurrency permits return.
    OnRelease,
    /// The cost is above the limit.
    Never,
}

impl Availability {
    /// Whether the cost fits within `lag`, so that only a lagging clock may be refusing it. A
    /// client that waited for its retry time must not be refused for that.
    #[inline]
    pub(crate) fn is_due_within(self, lag: Nanos) -> bool {
        matches!(self, Self::After(wait) if wait <= lag)
    }
}

/// One key's state under one limit, after the charge if there was one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LimitStatus {
    /// Whether the cost fitted. A cost of 0 fits if one permit is left.
    pub availability: Availability,
    /// Whole permits left.
    pub remaining: u64,
    /// The time until the quota is whole again; zero for concurrency.
    pub reset_in: Nanos,
    /// The stamp by which a later refund identifies this charge.
    pub stamp: Stamp,
}

impl LimitStatus {
    /// A status with these fields.
    pub fn new(availability: Availability, remaining: u64, reset_in: Nanos, stamp: Stamp) -> Self {
        Self { availability, remaining, reset_in, stamp }
    }
}

/// A change to a key's usage after the decision, by the cost of a charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Adjustment {
    /// Gives permits back to the window or segment that was charged, while that lasts. For a
    /// concurrency limit, this is the release.
    Refund {
        /// The stamp in the [`LimitStatus`] of the charge.
        stamp: Stamp,
    },
    /// Charges more now, even past the limit.
    Add,
    /// Forgets the key's usage. It is never sent for a concurrency limit.
    Reset,
}

/// Identifies a charge. Only the store that made it reads it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stamp {
    /// When a window was charged, or when a bucket's refill will have made up for the charge.
    pub time: u64,
    /// A number that tells which of a bucket's refunds came after the charge.
    pub generation: u64,
}

/// One key's state. The default is a new key's. `now` never decreases from call to call, and every
/// other method may assume that [`expire`](Self::expire) has run for it.
pub(crate) trait State: Clone + Default {
    /// Frees the permits whose time has passed.
    fn expire(&mut self, rule: &Rule, now: Nanos);

    /// Whether the state has equalled a new key's since the moment `at`, which may be past. It
    /// needs no [`expire`](Self::expire).
    fn is_idle(&self, rule: &Rule, at: Nanos) -> bool;

    /// Permits in use, rounded up.
    fn used(&self, rule: &Rule, now: Nanos) -> u64;

    /// The time until no permit is in use.
    fn reset_in(&self, rule: &Rule, now: Nanos) -> Nanos;

    /// Tells when at most `allowed` permits will be in use.
    fn availability(&self, rule: &Rule, now: Nanos, allowed: u64) -> Availability;

    /// Charges `cost`, which is not 0, with or without room for it.
    fn charge(&mut self, rule: &Rule, now: Nanos, cost: u64);

    /// Charges a cost that has room, for which an algorithm may skip its overflow checks.
    #[inline]
    fn charge_within_room(&mut self, rule: &Rule, now: Nanos, cost: u64) {
        self.charge(rule, now, cost);
    }

    /// The [`Stamp::time`] of a charge made at `now`.
    fn stamp(now: Nanos, _reset_in: Nanos) -> u64 {
        now
    }

    /// Gives back `cost` permits of the charge whose [`Stamp::time`] is `stamp`.
    fn refund(&mut self, rule: &Rule, now: Nanos, cost: u64, stamp: u64);

    /// Takes over the usage that a shared store reported.
    fn adopt(&mut self, rule: &Rule, now: Nanos, used: u64, reset_in: Nanos);

    /// Keeps the usage when the limit's numbers change.
    fn convert(&mut self, _from: &Rule, _to: &Rule, _now: Nanos) {}

    /// Prepares the state to replace `cell`, an overflow cell that other keys count in too.
    fn share_cell(&mut self, _cell: &Self, _rule: &Rule, _now: Nanos) {}

    /// Checks whether `cost` fits, and charges it if it does and `commit` is set.
    #[inline(always)]
    fn decide(&mut self, rule: &Rule, now: Nanos, cost: u64, commit: bool) -> LimitStatus {
        self.expire(rule, now);
        let availability = match rule.capacity.checked_sub(cost.max(1)) {
            Some(allowed) => self.availability(rule, now, allowed),
            None => Availability::Never,
        };
        if commit && matches!(availability, Availability::Now) && cost > 0 {
            self.charge_within_room(rule, now, cost);
        }
        let reset_in = self.reset_in(rule, now);
        let remaining = rule.capacity.saturating_sub(self.used(rule, now));
        let stamp = Stamp { time: Self::stamp(now, reset_in), generation: 0 };
        LimitStatus { availability, remaining, reset_in, stamp }
    }
}

/// The part of `cost` that can be added to `used` within [`MAX_USED`].
#[inline]
fn countable(cost: u64, used: u64) -> u64 {
    cost.min(MAX_USED - used)
}

#[cfg(test)]
mod tests {
    use crate::{Limit, MINUTE, SECOND, config::LimitConfig};

    #[test]
    fn only_a_quota_that_turns_over_within_a_second_needs_the_fine_clock() {
        let needs = |limit| LimitConfig::of(&limit).unwrap().unwrap().rule.needs_fine_clock();
        let fine = [Limit::fixed(7, SECOND / 2), Limit::bucket(600, MINUTE).capacity(9)];
        let coarse = [
            Limit::fixed(7, SECOND),
            Limit::bucket(600, MINUTE).capacity(10),
            Limit::concurrency(1),
        ];
        assert_eq!((fine.map(needs), coarse.map(needs)), ([true; 2], [false; 3]));
    }
}
