//! The sliding window.
//!
//! A segment's permits return one window after its last grant. None returns early, so no span of
//! one window's length holds more than the limit.

use std::collections::VecDeque;

use super::{Room, Rule, State, countable};
use crate::clock::Nanos;

#[derive(Clone, Copy, Debug, Default)]
struct Segment {
    count: u64,
    returns_at: Nanos,
}

/// The segments in use. Most decisions touch only the inline fields.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sliding {
    used: u64,
    /// No segment returns before this.
    first_return: Nanos,
    /// Its count is 0 only if nothing is used.
    newest: Segment,
    #[expect(clippy::box_collection, reason = "most keys have none, and pay 8 bytes, not 32")]
    older: Option<Box<VecDeque<Segment>>>,
}

impl Sliding {
    /// Oldest first.
    fn segments(&mut self) -> impl Iterator<Item = &mut Segment> {
        self.older.iter_mut().flat_map(|older| older.iter_mut()).chain([&mut self.newest])
    }

    fn drop_returned(&mut self, now: Nanos) {
        if let Some(older) = &mut self.older {
            while let Some(oldest) = older.pop_front_if(|oldest| oldest.returns_at <= now) {
                self.used -= oldest.count;
            }
            if let Some(oldest) = older.front() {
                self.first_return = oldest.returns_at;
                return;
            }
        }
        self.first_return = self.newest.returns_at;
        if self.newest.returns_at <= now {
            (self.used, self.newest.count) = (0, 0);
        }
    }

    fn drop_empty(&mut self) {
        let Some(older) = &mut self.older else { return };
        older.retain(|segment| segment.count > 0);
        if self.newest.count == 0 {
            self.newest = older.pop_back().unwrap_or_default();
        }
    }

    /// Adds `count` permits that return at `returns_at`, which is not before any others do.
    #[inline]
    fn add(&mut self, rule: &Rule, count: u64, returns_at: Nanos) {
        if self.used == 0 {
            self.first_return = returns_at;
        } else if !same_segment(rule, self.newest.returns_at, returns_at) {
            self.close_newest();
        }
        self.newest = Segment { count: self.newest.count + count, returns_at };
        self.used += count;
    }

    fn close_newest(&mut self) {
        self.older.get_or_insert_default().push_back(self.newest);
        self.newest.count = 0;
    }
}

/// Whether the grants that return at `earlier` and at `later` fall in one segment.
#[inline]
fn same_segment(rule: &Rule, earlier: Nanos, later: Nanos) -> bool {
    later - earlier <= later.saturating_sub(rule.period) % rule.segment
}

impl State for Sliding {
    #[inline]
    fn expire(&mut self, _: &Rule, now: Nanos) {
        if now >= self.first_return && self.used > 0 {
            self.drop_returned(now);
        }
    }

    #[inline]
    fn used(&self, _: &Rule, _: Nanos) -> u64 {
        self.used
    }

    #[inline]
    fn reset_in(&self, _: &Rule, now: Nanos) -> Nanos {
        if self.used == 0 { 0 } else { self.newest.returns_at - now }
    }

    #[inline]
    fn room(&self, _: &Rule, now: Nanos, allowed: u64) -> Room {
        if self.used <= allowed {
            return Room::Now;
        }
        let mut still_used = self.used;
        let mut older = self.older.iter().flat_map(|older| older.iter());
        let enough = older.find(|segment| {
            still_used -= segment.count;
            still_used <= allowed
        });
        Room::After(enough.unwrap_or(&self.newest).returns_at - now)
    }

    #[inline]
    fn charge(&mut self, rule: &Rule, now: Nanos, cost: u64) {
        let count = countable(cost, self.used);
        if count > 0 {
            self.add(rule, count, now + rule.period);
        }
    }

    fn refund(&mut self, rule: &Rule, _: Nanos, cost: u64, charged_at: Nanos) {
        let due = charged_at + rule.period;
        let charged = self.segments().find(|segment| segment.returns_at >= due);
        if let Some(segment) = charged.filter(|it| same_segment(rule, due, it.returns_at)) {
            let refund = cost.min(segment.count);
            segment.count -= refund;
            self.used -= refund;
            self.drop_empty();
        }
    }

    /// The report has no segments. Permits that are new to us are dated at the store's last grant,
    /// and those that it no longer counts are taken to be our oldest.
    fn adopt(&mut self, rule: &Rule, now: Nanos, used: u64, reset_in: Nanos) {
        if used > self.used {
            let not_before = if self.used > 0 { self.newest.returns_at } else { 0 };
            self.add(rule, used - self.used, (now + reset_in.min(rule.period)).max(not_before));
        } else if used < self.used {
            let mut returned = self.used - used;
            for segment in self.segments() {
                let part = returned.min(segment.count);
                segment.count -= part;
                returned -= part;
            }
            self.used = used;
            self.drop_empty();
        }
    }
}
