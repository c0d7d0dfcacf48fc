//! Decodes the script's reply into statuses.
//!
//! The script reports each key once, after all copies of a request. This file works out the status
//! that each copy would have seen on its own.

use smallvec::SmallVec;
use turnike_core::{
    Algorithm,
    store::{Availability, LimitStatus, Stamp, StoreCharge, StoreRequest},
};

/// The script's unit of time, in the core's nanoseconds.
pub(super) const MICROSECOND: u64 = 1000;

/// Whether a request that got these statuses was charged.
pub(crate) fn is_granted(request: &StoreRequest, statuses: &[LimitStatus]) -> bool {
    let passes = |(charge, status): (&StoreCharge, &LimitStatus)| {
        charge.shadow || status.availability == Availability::Now
    };
    request.commit && request.charges.iter().zip(statuses).all(passes)
}

/// The part of the script's reply that is still to be read.
#[derive(Debug)]
pub(crate) struct Reply<'a>(&'a [u8]);

/// One key after all copies of a request. Times are in microseconds.
#[derive(Clone, Copy, Debug)]
struct KeyReport {
    /// How many copies the key had room for.
    fit: u64,
    used: u64,
    ends_in: u64,
    room_in: u64,
    now: u64,
    /// The generation that a bucket's stamps carry.
    generation: u64,
}

impl<'a> Reply<'a> {
    /// Returns the reply, and how many keys held something other than a count.
    pub(crate) fn new(bytes: &'a [u8]) -> Option<(Self, u64)> {
        let (reports, corrupt) = bytes.split_last_chunk()?;
        Some((Self(reports), f64::from_le_bytes(*corrupt) as u64))
    }

    /// Reads the reports on the next request, and returns the statuses for each of its `copies`.
    /// The copies that were granted come first.
    pub(crate) fn next(
        &mut self,
        request: &StoreRequest,
        copies: u16,
    ) -> Option<impl Iterator<Item = Vec<LimitStatus>>> {
        let mut granted = if request.commit { copies.into() } else { 0 };
        let mut reports = SmallVec::<[KeyReport; 2]>::new();
        for charge in &request.charges {
            let report = self.report(copies)?;
            if !charge.shadow {
                granted = report.fit.min(granted);
            }
            reports.push(report);
        }
        Some((0..u64::from(copies)).map(move |copy| {
            let pairs = request.charges.iter().zip(&reports);
            pairs.map(|(charge, report)| report.status(charge, granted, copy)).collect()
        }))
    }

    fn report(&mut self, copies: u16) -> Option<KeyReport> {
        let whole = |number: f64| (number as u64).min(1 << 53);
        let (mut fit, mut room_at) = (copies.into(), 0.0);
        // A negative first number means that not all copies fit.
        if f64::from_le_bytes(*self.0.first_chunk()?) < 0.0 {
            let [shortfall, at] = self.numbers()?;
            (fit, room_at) = (whole(-1.0 - shortfall), at);
        }
        let [now, _skew, _expiry, used, ends, extra] = self.numbers()?;
        let [used, ends_in, room_in, now] = [used, ends - now, room_at - now, now].map(whole);
        // A negative sixth number is a generation.
        Some(KeyReport { fit, used, ends_in, room_in, now, generation: whole(-extra) })
    }

    fn numbers<const N: usize>(&mut self) -> Option<[f64; N]> {
        let (numbers, rest) = self.0.split_at_checked(N * 8)?;
        self.0 = rest;
        let numbers = numbers.as_chunks().0;
        Some(std::array::from_fn(|index| f64::from_le_bytes(numbers[index])))
    }
}

impl KeyReport {
    /// The status for the copy at index `copy`, when the first `granted` copies were granted.
    fn status(&self, charge: &StoreCharge, granted: u64, copy: u64) -> LimitStatus {
        let StoreCharge { rule, cost, .. } = *charge;
        let charged = self.fit.min(granted);
        let has_room = self.fit > copy.min(charged);
        // The report includes the permits of later copies, which this copy must not see.
        let later = charged.saturating_sub(copy + 1) * cost;
        let allowed = rule.capacity.checked_sub(cost.max(1));
        let (used, reset_in, wait, time) = match rule.algorithm {
            Algorithm::Concurrency => (self.used.saturating_sub(later), 0, None, self.now),
            Algorithm::Fixed | Algorithm::Sliding => {
                let wait = (self.room_in * MICROSECOND).min(rule.period);
                (self.used.saturating_sub(later), self.ends_in * MICROSECOND, Some(wait), self.now)
            }
            Algorithm::Bucket => {
                // The debt is in the memory store's unit, in which one token is `period`.
                let (count, period) = (u128::from(rule.count), u128::from(rule.period));
                let parts = u128::from(self.ends_in) * count + u128::from(self.used);
                let debt =
                    (parts * u128::from(MICROSECOND)).saturating_sub(u128::from(later) * period);
                let reset_in = debt.div_ceil(count) as u64;
                let missing = debt.saturating_sub(u128::from(allowed.unwrap_or(0)) * period);
                let wait = if has_room { 0 } else { missing.div_ceil(count) as u64 };
                let refilled_at = self.now + reset_in.div_ceil(MICROSECOND);
                (debt.div_ceil(period) as u64, reset_in, Some(wait), refilled_at)
            }
            _ => unreachable!("this crate depends on one exact version of the core"),
        };
        let availability = match wait {
            _ if allowed.is_none() => Availability::Never,
            _ if has_room => Availability::Now,
            Some(wait) => Availability::After(wait),
            None => Availability::OnRelease,
        };
        let stamp = Stamp { time, generation: self.generation };
        LimitStatus::new(availability, rule.capacity.saturating_sub(used), reset_in, stamp)
    }
}
