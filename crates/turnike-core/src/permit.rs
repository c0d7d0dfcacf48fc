//! What an admitted caller holds.

use std::{borrow::Borrow, mem::ManuallyDrop};

use crate::{
    Quota,
    engine::{Claim, Counter, Grant, Hold},
};

/// Leave to go ahead. Under a concurrency limit, keep it while the work runs: dropping it returns
/// the permit, and never blocks.
#[derive(Debug)]
pub struct Permit {
    quota: Option<Quota>,
    /// Dropped by hand, so that dropping the usual permit, which keeps nothing, is one inline test.
    kept: ManuallyDrop<Option<Kept>>,
}

#[derive(Debug)]
enum Kept {
    Hold(Hold),
    Grant(Grant),
}

impl Permit {
    #[inline]
    pub(crate) fn new<C: Borrow<Counter>>(claims: &[Claim<C>], grant: Grant) -> Self {
        let kept = ManuallyDrop::new((!grant.is_empty()).then(|| Kept::Grant(grant)));
        Self { quota: Claim::tightest(claims), kept }
    }

    #[inline]
    pub(crate) fn of_rate(quota: Quota) -> Self {
        Self { quota: Some(quota), kept: ManuallyDrop::new(None) }
    }

    #[inline]
    pub(crate) fn holding(permits: Hold) -> Self {
        Self { quota: None, kept: ManuallyDrop::new(Some(Kept::Hold(permits))) }
    }

    /// The same permit in a new place. One that a call wrote has to live in memory, and so would
    /// any that is made inline for the same variable, with every figure that nobody reads.
    #[inline(always)]
    pub(crate) fn moved(mut self) -> Self {
        Self { quota: self.quota, kept: ManuallyDrop::new(self.kept.take()) }
    }

    fn settle(mut self, true_cost: impl Fn(usize) -> Option<u64>) {
        if let Some(Kept::Grant(grant)) = &mut *self.kept {
            grant.settle(true_cost);
        }
    }

    /// The rate limit with the fewest permits left, if there is a rate limit.
    pub fn quota(&self) -> Option<Quota> {
        self.quota
    }
}

impl Drop for Permit {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn let_go(_: Option<Kept>) {}
        if self.kept.is_none() {
            return;
        }
        std::hint::cold_path();
        match self.kept.take() {
            Some(Kept::Hold(permits)) => permits.release(),
            other => let_go(other),
        }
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
    pub fn settle(self, true_cost: u64) {
        self.0.settle(|tag| (tag == WEIGHTED).then_some(true_cost));
    }

    /// Gives everything back. A refund reaches the window or segment that was charged while that
    /// lasts.
    ///
    /// A bucket gives back only what its refill has not made up for since the charge, so it is left
    /// no fuller than if the request had not been made, unless its rate was raised meanwhile.
    pub fn refund(self) {
        self.0.settle(|_| Some(0));
    }
}
