//! The sliding window.
//!
//! A segment's permits return one window after its last grant. None returns early, so no span of
//! one window's length holds more than the limit.

use smallvec::SmallVec;
use thin_vec::ThinVec;

use super::{Availability, Rule, State, countable};
use crate::clock::Nanos;

#[derive(Clone, Copy, Debug)]
struct Segment {
    count: u64,
    returns_at: Nanos,
}

/// The segments in use. Each has permits, and returns later than the one before. The oldest and the
/// newest are inline, and most decisions need no others.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sliding {
    used: u64,
    first_return: Nanos,
    /// When the newest segment returns. Its count is `used` less the counts of the others.
    last_return: Nanos,
    /// The oldest segment's permits, unless it is also the newest.
    first_count: u64,
    /// The other segments, oldest first. A thin vector keeps each key's entry small.
    between: ThinVec<Segment>,
}

impl Sliding {
    #[inline]
    fn has_older(&self) -> bool {
        self.first_return < self.last_return
    }

    /// Every segment but the newest, oldest first.
    #[inline(always)]
    fn older(&self) -> impl Iterator<Item = Segment> {
        let first = Segment { count: self.first_count, returns_at: self.first_return };
        self.has_older().then_some(first).into_iter().chain(self.between.iter().copied())
    }

    fn newest(&self) -> Segment {
        let count = self.used - self.older().map(|segment| segment.count).sum::<u64>();
        Segment { count, returns_at: self.last_return }
    }

    /// Drops the oldest segment, and those in `between` that have returned too.
    #[cold]
    fn drop_older(&mut self, now: Nanos) {
        let mut taken = 0;
        loop {
            self.used -= self.first_count;
            let Some(next) = self.between.get(taken) else {
                self.first_return = self.last_return;
                break;
            };
            (self.first_count, self.first_return, taken) = (next.count, next.returns_at, taken + 1);
            if now < self.first_return {
                break;
            }
        }
        self.between.copy_within(taken.., 0);
        self.between.truncate(self.between.len() - taken);
    }

    /// Takes out of each segment, oldest first, as many permits as `part_of` says.
    fn take_out(&mut self, mut part_of: impl FnMut(Segment) -> u64) {
        let segments: SmallVec<[_; 16]> = self.older().chain([self.newest()]).collect();
        self.between.clear();
        (self.used, self.first_return) = (0, self.last_return);
        for segment in segments {
            let count = segment.count - part_of(segment);
            if count > 0 {
                self.append(count, segment.returns_at, self.used > 0);
            }
        }
    }

    /// Adds `count` permits that return at `returns_at`, which is not before any others do.
    #[inline(always)]
    fn add(&mut self, rule: &Rule, count: u64, returns_at: Nanos) {
        let is_apart = self.used > 0 && !same_segment(rule, self.last_return, returns_at);
        self.append(count, returns_at, is_apart);
    }

    /// Adds permits to the newest segment, or to a newer one.
    #[inline]
    fn append(&mut self, count: u64, returns_at: Nanos, is_apart: bool) {
        if self.has_older() {
            if is_apart {
                self.close_newest();
            }
        } else if is_apart {
            self.first_count = self.used;
        } else {
            self.first_return = returns_at;
        }
        self.last_return = returns_at;
        self.used += count;
    }

    #[cold]
    fn close_newest(&mut self) {
        self.between.push(self.newest());
    }
}

/// Whether the grants that return at `earlier` and at `later` fall in one segment.
#[inline]
fn same_segment(rule: &Rule, earlier: Nanos, later: Nanos) -> bool {
    // On the coarse clock the two times are often equal, which spares the division.
    if later == earlier {
        return true;
    }
    std::hint::cold_path();
    later - earlier <= later.saturating_sub(rule.period) % rule.segment
}

impl State for Sliding {
    #[inline]
    fn expire(&mut self, _: &Rule, now: Nanos) {
        if now < self.first_return {
            return;
        }
        if !self.between.is_empty() {
            self.drop_older(now);
        } else if self.has_older() {
            self.used -= self.first_count;
            self.first_return = self.last_return;
        }
        if now >= self.last_return {
            self.used = 0;
        }
    }

    fn is_idle(&self, _: &Rule, at: Nanos) -> bool {
        self.used == 0 || self.last_return <= at
    }

    #[inline]
    fn used(&self, _: &Rule, _: Nanos) -> u64 {
        self.used
    }

    #[inline]
    fn reset_in(&self, _: &Rule, now: Nanos) -> Nanos {
        if self.used == 0 { 0 } else { self.last_return - now }
    }

    #[inline(always)]
    fn availability(&self, _: &Rule, now: Nanos, allowed: u64) -> Availability {
        if self.used <= allowed {
            return Availability::Now;
        }
        // Only one permit is missing, and the oldest segment holds at least one.
        if self.used - 1 == allowed {
            return Availability::After(self.first_return - now);
        }
        let mut still_used = self.used;
        let enough = self.older().find(|segment| {
            still_used -= segment.count;
            still_used <= allowed
        });
        Availability::After(enough.map_or(self.last_return, |segment| segment.returns_at) - now)
    }

    #[inline]
    fn charge(&mut self, rule: &Rule, now: Nanos, cost: u64) {
        let count = countable(cost, self.used);
        if count > 0 {
            self.add(rule, count, now + rule.period);
        }
    }

    #[inline(always)]
    fn charge_within_room(&mut self, rule: &Rule, now: Nanos, cost: u64) {
        self.add(rule, cost, now + rule.period);
    }

    fn refund(&mut self, rule: &Rule, _: Nanos, cost: u64, charged_at: Nanos) {
        let due = charged_at + rule.period;
        let mut refund = Some(cost);
        self.take_out(|Segment { count, returns_at }| {
            // Only the first segment that returns late enough can be the one that was charged.
            let refund = refund.take_if(|_| returns_at >= due);
            refund.filter(|_| same_segment(rule, due, returns_at)).unwrap_or(0).min(count)
        });
    }

    /// A store reports no segments. Extra permits are dated at the store's last grant, and those
    /// that it no longer counts are taken from the oldest segments.
    fn adopt(&mut self, rule: &Rule, now: Nanos, used: u64, reset_in: Nanos) {
        if used > self.used {
            let not_before = if self.used > 0 { self.last_return } else { 0 };
            self.add(rule, used - self.used, (now + reset_in.min(rule.period)).max(not_before));
        } else if used < self.used {
            let mut returned = self.used - used;
            self.take_out(|segment| {
                let part = returned.min(segment.count);
                returned -= part;
                part
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Limit, MINUTE, config::LimitConfig};

    const SECOND: Nanos = 1_000_000_000;

    /// The second at which each permit returns, after reports of (second, used, seconds to reset).
    fn returns_after(reports: &[(u64, u64, u64)]) -> Vec<u64> {
        let rule = LimitConfig::of(&Limit::sliding(9, MINUTE)).unwrap().unwrap().rule;
        let (mut state, mut now) = (Sliding::default(), 0);
        for &(second, used, reset_in) in reports {
            now = second * SECOND;
            state.expire(&rule, now);
            state.adopt(&rule, now, used, reset_in * SECOND);
        }
        let return_of = |allowed| match state.availability(&rule, now, allowed) {
            Availability::After(wait) => (now + wait) / SECOND,
            other => panic!("{other:?}"),
        };
        (0..state.used).rev().map(return_of).collect()
    }

    #[test]
    fn permits_new_to_us_are_dated_at_the_stores_last_grant_and_never_before_our_own() {
        assert_eq!(returns_after(&[(0, 1, 60), (10, 3, 55)]), [60, 65, 65]);
        assert_eq!(returns_after(&[(0, 1, 60), (10, 2, 5)]), [60, 60]);
        assert_eq!(returns_after(&[(0, 1, 60), (10, 1, 60)]), [60]);
        assert_eq!(returns_after(&[(0, 1, 60), (1, 0, 0), (10, 1, 5)]), [15]);
    }

    #[test]
    fn permits_that_the_store_no_longer_counts_are_our_oldest() {
        assert_eq!(
            returns_after(&[(0, 2, 60), (10, 5, 60), (20, 7, 60), (21, 3, 59)]),
            [70, 80, 80]
        );
    }
}
