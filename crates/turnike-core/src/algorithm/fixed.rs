//! The fixed window.

use super::{Availability, Rule, State, countable};
use crate::clock::Nanos;

/// One key's window, which is open while anything is used.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fixed {
    used: u64,
    closes_at: Nanos,
}

impl State for Fixed {
    #[inline]
    fn expire(&mut self, _: &Rule, now: Nanos) {
        if now >= self.closes_at {
            self.used = 0;
        }
    }

    fn is_idle(&self, _: &Rule, at: Nanos) -> bool {
        self.used == 0 || self.closes_at <= at
    }

    #[inline]
    fn used(&self, _: &Rule, _: Nanos) -> u64 {
        self.used
    }

    #[inline]
    fn reset_in(&self, _: &Rule, now: Nanos) -> Nanos {
        if self.used == 0 { 0 } else { self.closes_at - now }
    }

    #[inline]
    fn availability(&self, _: &Rule, now: Nanos, allowed: u64) -> Availability {
        if self.used <= allowed {
            Availability::Now
        } else {
            Availability::After(self.closes_at - now)
        }
    }

    #[inline]
    fn charge(&mut self, rule: &Rule, now: Nanos, cost: u64) {
        if self.used == 0 {
            self.closes_at = now + rule.period;
        }
        self.used += countable(cost, self.used);
    }

    fn refund(&mut self, rule: &Rule, _: Nanos, cost: u64, charged_at: Nanos) {
        if self.closes_at <= charged_at + rule.period {
            self.used = self.used.saturating_sub(cost);
        }
    }

    fn adopt(&mut self, _: &Rule, now: Nanos, used: u64, reset_in: Nanos) {
        *self = Self { used, closes_at: now + reset_in };
    }
}
