//! What an admitted caller of a limiter holds.

use crate::{Quota, engine::Grant};

/// Permission to go ahead. Under a concurrency limit, keep it while the work runs: dropping it
/// returns the permit, and never blocks.
#[derive(Debug)]
pub struct Permit(Grant);

/// A permit whose cost can still be corrected. Dropping it leaves the cost as it was charged.
#[derive(Debug)]
pub struct Reservation(Grant);

impl Permit {
    /// The rate limit with the fewest permits left, if there is a rate limit.
    #[inline]
    pub fn quota(&self) -> Option<Quota> {
        self.0.quota()
    }
}

impl Reservation {
    /// The rate limit with the fewest permits left, if there is a rate limit.
    pub fn quota(&self) -> Option<Quota> {
        self.0.quota()
    }

    /// Replaces the cost with the true one. More is charged now, even past the limit; less is
    /// refunded.
    pub fn settle(mut self, true_cost: u64) {
        self.0.settle(true_cost);
    }

    /// Gives everything back. A refund reaches the window or segment that was charged while that
    /// lasts.
    ///
    /// A bucket gives back only what its refill has not made up for since the charge, so it is left
    /// no fuller than if the request had not been made, unless its rate was raised meanwhile.
    pub fn refund(mut self) {
        self.0.refund(|_| true);
    }
}

#[doc(hidden)]
impl From<Grant> for Permit {
    #[inline]
    fn from(grant: Grant) -> Self {
        Self(grant)
    }
}

#[doc(hidden)]
impl From<Grant> for Reservation {
    fn from(grant: Grant) -> Self {
        Self(grant)
    }
}
