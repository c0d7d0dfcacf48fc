//! The token bucket.
//!
//! All amounts are in units of 1/`period` token. A nanosecond refills exactly `count` of them, so
//! nothing is ever rounded and no rate drifts.

use std::hint::cold_path;

use super::{Availability, MAX_DEBT, MAX_USED, Rule, State};
use crate::clock::{MICROSECOND, Nanos};

/// A bucket is stored as the moment at which it is full again, multiplied by the rule's `count`.
#[derive(Clone, Copy, Debug, Default)]
// The natural alignment of 16 would pad every table entry.
#[repr(Rust, packed(8))]
pub(crate) struct Bucket {
    full_at: u128,
}

impl Bucket {
    /// The units missing from a full bucket.
    #[inline]
    fn debt(&self, rule: &Rule, now: Nanos) -> u128 {
        self.full_at.saturating_sub(product(now, rule.count))
    }

    fn set_debt(&mut self, rule: &Rule, now: Nanos, debt: u128) {
        let ceiling = product(MAX_USED, rule.period).min(product(MAX_DEBT, rule.count));
        self.full_at = product(now, rule.count) + debt.min(ceiling);
    }
}

impl State for Bucket {
    #[inline]
    fn expire(&mut self, _: &Rule, _: Nanos) {}

    fn is_idle(&self, rule: &Rule, at: Nanos) -> bool {
        self.debt(rule, at) == 0
    }

    #[inline]
    fn used(&self, rule: &Rule, now: Nanos) -> u64 {
        quotient_up(self.debt(rule, now), rule.period)
    }

    #[inline]
    fn reset_in(&self, rule: &Rule, now: Nanos) -> Nanos {
        quotient_up(self.debt(rule, now), rule.count)
    }

    #[inline]
    fn availability(&self, rule: &Rule, now: Nanos, allowed: u64) -> Availability {
        let latest = product(now, rule.count) + product(allowed, rule.period);
        match self.full_at.checked_sub(latest) {
            None | Some(0) => Availability::Now,
            Some(missing) => Availability::After(quotient_up(missing, rule.count)),
        }
    }

    #[inline]
    fn charge(&mut self, rule: &Rule, now: Nanos, cost: u64) {
        self.set_debt(rule, now, self.debt(rule, now) + product(cost, rule.period));
    }

    /// A debt within the capacity is below the ceilings in `set_debt`, so this skips them.
    #[inline]
    fn charge_within_room(&mut self, rule: &Rule, now: Nanos, cost: u64) {
        self.full_at = { self.full_at }.max(product(now, rule.count)) + product(cost, rule.period);
    }

    /// The stamp is the time at which the refill will have made up for the charge.
    #[inline]
    fn stamp(now: Nanos, reset_in: Nanos) -> u64 {
        now + reset_in
    }

    /// Gives back only what has not been refilled since the charge, or the rest would be handed out
    /// twice. [`Refunds`](super::Refunds) corrects `refilled_at` for refunds of other charges.
    fn refund(&mut self, rule: &Rule, now: Nanos, cost: u64, refilled_at: Nanos) {
        let time_left = refilled_at.saturating_sub(now).next_multiple_of(MICROSECOND);
        let refund = product(cost, rule.period).min(product(time_left, rule.count));
        self.set_debt(rule, now, self.debt(rule, now).saturating_sub(refund));
    }

    fn adopt(&mut self, rule: &Rule, now: Nanos, used: u64, reset_in: Nanos) {
        // The store rounded both figures up, so the smaller is closer. An empty bucket may owe more
        // than its capacity, which only `reset_in` shows.
        let by_time = product(reset_in, rule.count);
        let by_count = if used < rule.capacity { product(used, rule.period) } else { by_time };
        self.set_debt(rule, now, by_time.min(by_count));
    }

    fn convert(&mut self, from: &Rule, to: &Rule, now: Nanos) {
        self.set_debt(to, now, self.debt(from, now));
    }
}

#[inline]
fn product(a: u64, b: u64) -> u128 {
    u128::from(a) * u128::from(b)
}

/// The ceilings on debt keep every quotient within 64 bits.
#[inline]
fn quotient_up(units: u128, divisor: u64) -> u64 {
    // The divisor is never 0. Saying so lets the compiler drop the divisions that nobody reads.
    let divisor = divisor.max(1);
    match u64::try_from(units) {
        // A 64-bit division is one instruction, and a 128-bit one is a call.
        Ok(units) => units.div_ceil(divisor),
        Err(_) => {
            cold_path();
            units.div_ceil(divisor.into()) as u64
        }
    }
}
