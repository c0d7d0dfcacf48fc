//! Deciding a chain of claims in memory, atomically.

use std::{borrow::Borrow, cmp::Ordering, hint::cold_path};

use super::{
    Claim, Core, Counter, Place,
    claim::{Charged, Found},
};
use crate::{
    algorithm::{Availability, LimitStatus},
    clock::{COARSE_LAG, FINE_LAG, Nanos},
    key::Key,
    memory::{Shard, Spot},
};

/// Puts claims in the one order in which every thread takes its locks, those for the store last.
#[inline(always)]
pub(crate) fn sort_for_locking<C: Borrow<Counter>>(claims: &mut [Claim<C>]) {
    if !claims.is_sorted_by(|a, b| lock_order(a, b).is_le()) {
        claims.sort_unstable_by(lock_order);
    }
}

#[inline]
fn lock_order<C: Borrow<Counter>>(a: &Claim<C>, b: &Claim<C>) -> Ordering {
    let table = |claim: &Claim<C>| (claim.found.is_shared, claim.counter().id());
    table(a).cmp(&table(b)).then_with(|| shard_of(a).cmp(&shard_of(b)))
}

#[cold]
fn shard_of<C: Borrow<Counter>>(claim: &Claim<C>) -> usize {
    let table = claim.counter().table();
    table.shard_index(table.spot(&claim.key))
}

impl Core {
    /// The time of a decision, which first does its share of the sweeping.
    #[inline(always)]
    pub(super) fn begin(&self, is_coarse: bool) -> Nanos {
        let now = if is_coarse {
            self.clock.coarse()
        } else {
            cold_path();
            self.clock.fine()
        };
        self.sweeper.sweep_if_due(now);
        now
    }

    /// Whether the sorted claims were all charged, which they never are unless `commit` is set.
    #[inline(always)]
    pub(crate) fn decide_in_memory<C: Borrow<Counter>>(
        &self,
        claims: &mut [Claim<C>],
        place: Place,
        commit: bool,
    ) -> bool {
        let is_coarse = !claims.iter().any(|it| it.counter().needs_fine_clock());
        let is_newcomer = place == Place::Newcomer;
        let now = self.begin(is_coarse);
        let now = if is_newcomer { now } else { self.clock.precise() };
        let is_admitted = match claims {
            [only] => decide_last(only, None, now, place, commit),
            _ => decide_chain(claims, None, now, place, commit),
        };
        if is_admitted || !is_newcomer {
            return is_admitted;
        }
        let lag = if is_coarse { COARSE_LAG } else { FINE_LAG };
        claims.iter().any(|claim| claim.reading.availability.is_due_within(lag))
            && decide_chain(claims, None, self.clock.precise(), place, commit)
    }
}

/// Checks each claim on the way down, holding its lock, and charges on the way back up, so no other
/// thread sees a part of the chain charged. `locked` is the first claim's shard, if the claim
/// before it has that one too.
#[inline(never)]
fn decide_chain<C: Borrow<Counter>>(
    claims: &mut [Claim<C>],
    locked: Option<&mut Shard>,
    now: Nanos,
    place: Place,
    commit: bool,
) -> bool {
    let (first, rest) = match claims {
        [] => return commit,
        [last] => return decide_last(last, locked, now, place, commit),
        [first, rest @ ..] => (first, rest),
    };
    let shares_shard = lock_order(first, &rest[0]).is_eq();
    first.with_shard(locked, |shard, mut claim| {
        let fits = claim.decide(shard, now, place, false);
        let is_admitted =
            decide_chain(rest, shares_shard.then_some(&mut *shard), now, place, commit && fits);
        if is_admitted {
            claim.decide(shard, now, place, true);
        }
        is_admitted
    })
}

#[inline(always)]
fn decide_last<C: Borrow<Counter>>(
    claim: &mut Claim<C>,
    locked: Option<&mut Shard>,
    now: Nanos,
    place: Place,
    commit: bool,
) -> bool {
    claim.with_shard(
        locked,
        #[inline(always)]
        |shard, mut claim| claim.decide(shard, now, place, commit) && commit,
    )
}

/// A claim whose key has been placed in its table.
struct Placed<'a> {
    spot: Spot<'a>,
    key: &'a Key,
    cost: u64,
    reading: &'a mut LimitStatus,
    found: &'a mut Found,
}

impl<C: Borrow<Counter>> Claim<C> {
    #[inline(always)]
    fn with_shard<T>(
        &mut self,
        locked: Option<&mut Shard>,
        act: impl FnOnce(&mut Shard, Placed<'_>) -> T,
    ) -> T {
        let Self { counter, key, cost, reading, found, .. } = self;
        let table = (*counter).borrow().table();
        let spot = table.spot(key);
        let mut guard;
        let shard = match locked {
            Some(shard) => shard,
            None => {
                guard = table.lock(spot);
                &mut *guard
            }
        };
        act(shard, Placed { spot, key, cost: *cost, reading, found })
    }
}

impl Placed<'_> {
    /// Whether this limit lets the request through. With `commit`, it is then charged and counted.
    #[inline(always)]
    fn decide(&mut self, shard: &mut Shard, now: Nanos, place: Place, commit: bool) -> bool {
        self.found.observe(shard, self.key, self.cost, place);
        let commit = commit && !self.found.is_behind;
        let (reading, home) = shard.decide(self.spot, now, self.cost, |_| commit);
        *self.reading = reading;
        shard.complete_stamp(self.key, &mut self.reading.stamp);
        let has_room = matches!(reading.availability, Availability::Now);
        self.found.charged = if commit && has_room { home.into() } else { Charged::Nowhere };
        if commit {
            shard.count(has_room);
        }
        self.found.is_shadow || (has_room && !self.found.is_behind)
    }
}
