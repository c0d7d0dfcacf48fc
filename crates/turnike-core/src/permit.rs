//! What an admitted caller holds.

use std::borrow::Borrow;

use crate::{
    Quota,
    engine::{Claim, Counter, Grant},
};

/// Leave to go ahead. Under a concurrency limit, keep it while the work runs: dropping it returns
/// the permit, and never blocks.
#[derive(Debug)]
pub struct Permit {
    quota: Option<Quota>,
    grant: Grant,
}

impl Permit {
    #[inline]
    pub(crate) fn new<C: Borrow<Counter>>(claims: &[Claim<C>], grant: Grant) -> Self {
        Self { quota: Claim::tightest(claims), grant }
    }

    /// The rate limit with the fewest permits left, if there is a rate limit.
    pub fn quota(&self) -> Option<Quota> {
        self.quota
    }
}

/// A permit whose cost can still be corrected. Dropping it leaves the cost as it was charged.
#[derive(Debug)]
pub struct Reservation(pub(crate) Permit);

/// The tag of a claim that is charged the request's cost rather than 1.
pub(crate) const WEIGHTED: usize = 1;

impl Reservation {
    /// The rate limit with the fewest permits left, if there is a rate limit.
    pub fn quota(&self) -> Option<Quota> {
        self.0.quota()
    }

    /// Replaces the cost with the true one. More is charged now, even past the limit; less is
    /// refunded.
    pub fn settle(mut self, true_cost: u64) {
        self.0.grant.settle(|tag| (tag == WEIGHTED).then_some(true_cost));
    }

    /// Gives everything back. A refund reaches the window or segment that was charged while that
    /// lasts, and in a bucket the tokens that have not been refilled yet.
    pub fn refund(mut self) {
        self.0.grant.settle(|_| Some(0));
    }
}
