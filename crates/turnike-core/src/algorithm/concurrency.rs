//! The concurrency limit.

use super::{Availability, Rule, State, countable};
use crate::clock::Nanos;

/// The number of permits that one key holds. A release is handled as a refund.
#[derive(Clone, Debug, Default)]
pub(crate) struct Held(u64);

impl Held {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0 == 0
    }
}

impl State for Held {
    fn is_idle(&self, _: &Rule, _: Nanos) -> bool {
        self.is_empty()
    }

    #[inline]
    fn expire(&mut self, _: &Rule, _: Nanos) {}

    #[inline]
    fn used(&self, _: &Rule, _: Nanos) -> u64 {
        self.0
    }

    #[inline]
    fn reset_in(&self, _: &Rule, _: Nanos) -> Nanos {
        0
    }

    #[inline]
    fn availability(&self, _: &Rule, _: Nanos, allowed: u64) -> Availability {
        if self.0 <= allowed { Availability::Now } else { Availability::OnRelease }
    }

    #[inline]
    fn charge(&mut self, _: &Rule, _: Nanos, cost: u64) {
        self.0 += countable(cost, self.0);
    }

    #[inline]
    fn refund(&mut self, _: &Rule, _: Nanos, cost: u64, _: u64) {
        self.0 = self.0.saturating_sub(cost);
    }

    /// Ignores the store's usage, because other processes' permits would never be released here.
    fn adopt(&mut self, _: &Rule, _: Nanos, _: u64, _: Nanos) {}
}
