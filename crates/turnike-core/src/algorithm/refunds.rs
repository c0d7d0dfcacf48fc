//! Refund records, which keep a bucket from giving back tokens that it has already refilled.
//!
//! The refill serves charges in order, and a charge's stamp says when it will have been served.
//! Refunding one brings the later ones forward, which their stamps do not show. So such a refund
//! closes a generation, and from then on no charge in it is taken to last beyond the generation's
//! own end. Times are in whole microseconds, as in a shared store.

use super::{Bucket, Rule, Stamp, State};
use crate::clock::{MICROSECOND, Nanos};

/// The most generations that a key keeps. Beyond this, the two that end closest together are
/// merged, at the earlier end.
const MAX_GENERATIONS: usize = 64;

/// The record of one key's refunds that brought later charges forward. Most keys never have one.
#[derive(Debug, Default)]
pub(crate) struct Refunds {
    /// The closed generations, oldest first. Each ends later than the one before.
    generations: Vec<Generation>,
    /// The time by which every outdated stamp has passed, so that the record can be dropped.
    needed_until: u64,
}

#[derive(Clone, Copy, Debug)]
struct Generation {
    /// The generation holds the charges whose stamps have a lower number, unless an older
    /// generation does.
    next_number: u64,
    /// When the refill will have made up for all of its charges.
    ends: u64,
}

impl Refunds {
    /// The number for the stamp of a new charge.
    pub(crate) fn generation(&self) -> u64 {
        self.generations.last().map_or(0, |newest| newest.next_number)
    }

    pub(crate) fn is_needed(&self, now: Nanos) -> bool {
        now / MICROSECOND < self.needed_until
    }

    /// Gives `bucket` back as much of `cost` as has not been refilled since the charge.
    pub(crate) fn refund(
        &mut self,
        bucket: &mut Bucket,
        rule: &Rule,
        now: Nanos,
        cost: u64,
        stamp: Stamp,
    ) {
        if !self.is_needed(now) {
            self.generations.clear();
        }
        let full_at = |bucket: &Bucket| (now + bucket.reset_in(rule, now)).div_ceil(MICROSECOND);
        let own = self.generations.iter().find(|it| stamp.generation < it.next_number);
        let before = full_at(bucket);
        let is_newest = own.is_none() && stamp.time.div_ceil(MICROSECOND) >= before;
        let refilled_at = own.map_or(stamp.time, |own| stamp.time.min(own.ends * MICROSECOND));
        bucket.refund(rule, now, cost, refilled_at);
        let after = full_at(bucket);
        if after < before && !is_newest {
            self.close_generation(now / MICROSECOND, stamp.generation, before, after);
        }
    }

    /// Notes that a refund to generation `refunded` moved the time at which the bucket is full.
    fn close_generation(&mut self, now: u64, refunded: u64, before: u64, after: u64) {
        // Generation numbers follow the clock, so they keep rising after this record is dropped.
        let next_number = self.generation().max(now) + 1;
        self.needed_until = self.needed_until.max(before).max(next_number);
        self.generations.push(Generation { next_number, ends: before });
        let mut latest = after;
        for generation in self.generations.iter_mut().rev() {
            let advance = if refunded < generation.next_number { before - after } else { 0 };
            latest = generation.ends.saturating_sub(advance).min(latest).max(now);
            generation.ends = latest;
        }
        self.generations.dedup_by(|newer, older| {
            let is_same = newer.ends == older.ends;
            if is_same {
                older.next_number = newer.next_number;
            }
            is_same
        });
        let all = &mut self.generations;
        if all.len() > MAX_GENERATIONS
            && let Some(newer) = (1..all.len()).min_by_key(|&it| all[it].ends - all[it - 1].ends)
        {
            all[newer - 1].next_number = all.remove(newer).next_number;
        }
    }
}
