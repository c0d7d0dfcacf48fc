//! A short cut for the usual request: one key, in memory, no waiters near it and no shadow limit.
//!
//! It locks and charges as [`in_memory`](super::in_memory) does, and leaves out the claims, which
//! cost more than the decision. Whatever it cannot finish it leaves untouched for the full path.

use std::hint::cold_path;

use super::{Counter, Engine};
use crate::{
    Quota, Reason, Refusal,
    algorithm::{Reading, Room},
    clock::{COARSE_LAG, Nanos},
    key::{Halves, Key},
    memory::{Guard, Shard, Spot, Table},
};

/// `None` leaves the request to the full path.
type Direct = Option<Result<Quota, Refusal>>;

impl Engine {
    /// Decides for a lone rate limit and a key that it knows.
    #[inline(always)]
    pub(crate) fn decide_known(&self, counter: &Counter, key: Key, cost: u64) -> Direct {
        let is_coarse = !counter.needs_precise_clock();
        let now = self.0.begin(is_coarse);
        let table = counter.table();
        let spot = table.spot(&key);
        lock_plain(table, spot)?.decide_known(
            spot,
            now,
            cost,
            #[inline(always)]
            |shard, reading| conclude(shard, &reading, is_coarse),
        )
    }

    /// Decides for a lone rate limit and any key.
    #[inline(always)]
    pub(crate) fn decide_directly(&self, counter: &Counter, key: Key, cost: u64) -> Direct {
        let is_coarse = !counter.needs_precise_clock();
        let now = self.0.begin(is_coarse);
        let table = counter.table();
        let spot = table.spot(&key);
        let mut shard = lock_plain(table, spot)?;
        let (reading, _) = shard.decide(spot, now, cost, |_| true);
        conclude(&mut shard, &reading, is_coarse)
    }

    /// Decides for a lone concurrency limit: whether the permits were taken.
    pub(crate) fn hold_directly(&self, counter: &Counter, key: Halves, cost: u64) -> Option<bool> {
        self.0.begin(true);
        let table = counter.table();
        let spot = table.spot(&Key::from_halves(key));
        let mut shard = lock_plain(table, spot)?;
        let room = shard.hold(spot, cost).filter(|room| *room != Room::Never)?;
        *if room == Room::Now { &mut shard.admitted } else { &mut shard.refused } += 1;
        Some(room == Room::Now)
    }

    /// Admits a request under rate limits, given in their locking order with their costs.
    #[inline]
    pub(crate) fn admit_directly<'a>(
        &self,
        mut links: impl Iterator<Item = (&'a Counter, u64)> + Clone,
        key: &Key,
    ) -> Option<Quota> {
        let now = self.0.begin(!links.clone().any(|(counter, _)| counter.needs_precise_clock()));
        let mut tightest = Quota { limit: 0, remaining: u64::MAX, reset_in: 0 };
        admit(links.next()?, links, key, now, &mut tightest).then_some(tightest)
    }
}

#[inline(always)]
fn lock_plain<'a>(table: &'a Table, spot: Spot<'_>) -> Option<Guard<'a, Shard>> {
    let shard = table.lock(spot);
    if shard.is_plain() {
        return Some(shard);
    }
    cold_path();
    None
}

#[inline(always)]
fn conclude(shard: &mut Shard, reading: &Reading, is_coarse: bool) -> Direct {
    let quota = Quota::of(shard.terms.rule.capacity, reading);
    let refusal = match reading.room {
        Room::Now => {
            shard.admitted += 1;
            return Some(Ok(quota));
        }
        Room::After(wait) if !is_coarse || wait > COARSE_LAG => Refusal {
            reason: Reason::Rate,
            retry_in: wait,
            quota: Some(Quota { reset_in: wait, ..quota }),
        },
        _ => {
            cold_path();
            return None;
        }
    };
    shard.refused += 1;
    Some(Err(refusal))
}

fn admit<'a>(
    (counter, cost): (&Counter, u64),
    mut rest: impl Iterator<Item = (&'a Counter, u64)>,
    key: &Key,
    now: Nanos,
    tightest: &mut Quota,
) -> bool {
    let table = counter.table();
    let spot = table.spot(key);
    let Some(mut shard) = lock_plain(table, spot) else { return false };
    let mut is_admitted = false;
    let (reading, _) = shard.decide(
        spot,
        now,
        cost,
        #[inline(always)]
        |fits| {
            is_admitted =
                fits && rest.next().is_none_or(|next| admit(next, rest, key, now, tightest));
            is_admitted
        },
    );
    shard.admitted += u64::from(is_admitted);
    *tightest = Quota::of(shard.terms.rule.capacity, &reading).tighter(*tightest);
    is_admitted
}
