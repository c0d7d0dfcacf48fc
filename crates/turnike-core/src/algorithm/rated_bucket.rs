//! The token bucket of a limit whose charges carry their own rate.

use super::{Availability, Bucket, LimitStatus, Rule, State};
use crate::clock::Nanos;

/// A [`Bucket`] and the count that it is scaled by. It refills at the rate of its last charge, as
/// in a shared store, and its debt carries over to a new rate.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RatedBucket {
    pub(crate) bucket: Bucket,
    pub(crate) count: u64,
}

impl RatedBucket {
    fn own_rule(&self, rule: &Rule) -> Rule {
        Rule { count: self.count, ..*rule }
    }
}

impl State for RatedBucket {
    /// Converts the bucket to the rule's rate, which the other methods rely on.
    fn expire(&mut self, rule: &Rule, now: Nanos) {
        if self.count != rule.count {
            self.bucket.convert(&self.own_rule(rule), rule, now);
            self.count = rule.count;
        }
    }

    fn is_idle(&self, rule: &Rule, at: Nanos) -> bool {
        self.bucket.is_idle(&self.own_rule(rule), at)
    }

    fn used(&self, rule: &Rule, now: Nanos) -> u64 {
        self.bucket.used(rule, now)
    }

    fn reset_in(&self, rule: &Rule, now: Nanos) -> Nanos {
        self.bucket.reset_in(rule, now)
    }

    fn availability(&self, rule: &Rule, now: Nanos, allowed: u64) -> Availability {
        self.bucket.availability(rule, now, allowed)
    }

    fn charge(&mut self, rule: &Rule, now: Nanos, cost: u64) {
        self.bucket.charge(rule, now, cost);
    }

    fn refund(&mut self, rule: &Rule, now: Nanos, cost: u64, stamp: u64) {
        self.bucket.refund(rule, now, cost, stamp);
    }

    fn adopt(&mut self, rule: &Rule, now: Nanos, used: u64, reset_in: Nanos) {
        self.bucket.adopt(rule, now, used, reset_in);
    }

    /// An overflow cell keeps its slowest key's rate, so that no key gains from sharing it with a
    /// faster one.
    fn share_cell(&mut self, cell: &Self, rule: &Rule, now: Nanos) {
        if cell.count < self.count && !cell.is_idle(rule, now) {
            self.expire(&cell.own_rule(rule), now);
        }
    }

    /// A cost of 0 only checks, so it must not change the rate at which the key refills.
    #[inline]
    fn decide(&mut self, rule: &Rule, now: Nanos, cost: u64, commit: bool) -> LimitStatus {
        let mut copy = *self;
        let state = if cost == 0 { &mut copy } else { self };
        state.expire(rule, now);
        state.bucket.decide(rule, now, cost, commit)
    }
}
