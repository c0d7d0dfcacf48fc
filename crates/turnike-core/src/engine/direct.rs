//! A short cut for the usual request: in memory, with no waiters near its keys and no shadow limit.
//!
//! It locks and charges as [`in_memory`](super::in_memory) does, and leaves out the claims, which
//! cost more than the decision. Whatever it cannot finish it leaves untouched for the full path.

use std::{cell::Cell, hint::cold_path};

use super::{Counter, Engine};
use crate::{
    Quota, Reason, Refusal,
    algorithm::{Availability, LimitStatus},
    clock::{COARSE_LAG, FINE_LAG, Nanos},
    key::{Halves, Key},
    memory::{Guard, Shard, Spot, Table},
};

/// `None` leaves the request to the full path.
type Direct = Option<Result<Quota, Refusal>>;

impl Engine {
    /// Decides for a lone rate limit and a key that it knows.
    #[inline(always)]
    pub(crate) fn decide_known(&self, counter: &Counter, key: Key, cost: u64) -> Direct {
        let is_coarse = !counter.needs_fine_clock();
        let now = self.0.begin(is_coarse);
        let Locked { mut shard, spot, .. } = Locked::new(Want { counter, key, cost })?;
        shard.decide_known(
            spot,
            now,
            is_coarse.then_some(&self.0.clock),
            cost,
            |_| true,
            #[inline(always)]
            |shard, reading| conclude(shard, &reading),
        )
    }

    /// Decides for a lone rate limit and a key that it may not know.
    #[inline(always)]
    pub(crate) fn decide_directly(&self, counter: &Counter, key: Key, cost: u64) -> Direct {
        let is_coarse = !counter.needs_fine_clock();
        let now = self.0.begin(is_coarse);
        let Locked { mut shard, spot, .. } = Locked::new(Want { counter, key, cost })?;
        let (reading, _) = shard.decide(spot, now, cost, |_| true);
        if is_coarse && reading.availability.is_due_within(COARSE_LAG) {
            return None;
        }
        conclude(&mut shard, &reading)
    }

    /// Decides for a lone concurrency limit: whether the permits were taken.
    pub(crate) fn hold_directly(counter: &Counter, key: Halves, cost: u64) -> Option<bool> {
        let key = Key::from_halves(key);
        let Locked { mut shard, spot, .. } = Locked::new(Want { counter, key, cost })?;
        let room = shard.hold(spot, cost).filter(|room| *room != Availability::Never)?;
        *if room == Availability::Now { &mut shard.admitted } else { &mut shard.refused } += 1;
        Some(room == Availability::Now)
    }

    /// Admits a request that all of its rate limits have room for, and returns the tightest quota.
    /// After `None`, nothing has been charged or counted: ask [`decide`](Self::decide).
    #[inline(always)]
    pub fn admit_directly(&self, wants: &[Want<'_>]) -> Option<Quota> {
        let is_in_lock_order = wants.is_sorted_by(|a, b| a.counter.id() < b.counter.id());
        if !is_in_lock_order || !wants.iter().all(|want| want.counter.is_rate_in_memory()) {
            return None;
        }
        let now = self.0.begin(!wants.iter().any(|want| want.counter.needs_fine_clock()));
        let known = match *wants {
            [only] => admit_known(Locked::new(only)?, now, || Some(Quota::AMPLE)),
            _ => None,
        };
        match known {
            Some(quota) => quota,
            None => admit_all(wants, now).map(Quota::moved),
        }
    }

    /// [`admit_directly`](Self::admit_directly) for two rate limits in memory, in locking order,
    /// that know their keys.
    #[inline(always)]
    pub(crate) fn admit_known_pair(&self, first: Want<'_>, second: Want<'_>) -> Option<Quota> {
        let now =
            self.0.begin(!(first.counter.needs_fine_clock() | second.counter.needs_fine_clock()));
        // Both first: a lock between the two look-ups would keep their cache misses from overlapping.
        let (one, other) = (first.counter.table(), second.counter.table());
        let spot = one.spot(&first.key);
        let is_same_key = first.key.into_halves() == second.key.into_halves();
        let other_spot = if is_same_key { other.same_spot(spot) } else { other.spot(&second.key) };
        let first = Locked::at(one, spot, first.cost)?;
        let second = Locked::at(other, other_spot, second.cost)?;
        admit_known(
            first,
            now,
            #[inline(always)]
            move || admit_known(second, now, || Some(Quota::AMPLE))?,
        )?
    }
}

/// A cost against one key of one counter: a [`Claim`](super::Claim) without room for the details
/// of a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Want<'a> {
    /// The counter.
    pub counter: &'a Counter,
    /// Whose budget it is.
    pub key: Key,
    /// Permits.
    pub cost: u64,
}

/// A want whose shard is locked, and is plain.
struct Locked<'a> {
    shard: Guard<'a, Shard>,
    spot: Spot<'a>,
    cost: u64,
}

impl<'a> Locked<'a> {
    #[inline(always)]
    fn new(Want { counter, key, cost }: Want<'a>) -> Option<Self> {
        let table = counter.table();
        Self::at(table, table.spot(&key), cost)
    }

    #[inline(always)]
    fn at(table: &'a Table, spot: Spot<'a>, cost: u64) -> Option<Self> {
        let shard = table.lock(spot);
        if shard.is_plain() {
            return Some(Self { shard, spot, cost });
        }
        cold_path();
        None
    }
}

#[inline(always)]
fn conclude(shard: &mut Shard, reading: &LimitStatus) -> Direct {
    let quota = Quota::of(shard.rule.capacity, reading);
    let refusal = match reading.availability {
        Availability::Now => {
            shard.admitted += 1;
            return Some(Ok(quota));
        }
        Availability::After(wait) if wait > FINE_LAG => Refusal {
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

/// Charges each want if it has room and then, with its shard still locked, the rest are admitted.
#[inline(never)]
fn admit_all(wants: &[Want<'_>], now: Nanos) -> Option<Quota> {
    let (want, rest) = wants.split_first()?;
    let Locked { mut shard, spot, cost } = Locked::new(*want)?;
    let mut others = None;
    let (reading, _) = shard.decide(spot, now, cost, |fits| {
        if fits {
            others = if rest.is_empty() { Some(Quota::AMPLE) } else { admit_all(rest, now) };
        }
        others.is_some()
    });
    count(&mut shard, &reading, others)
}

/// One step of [`admit_all`] for a key with an entry, which needs no call and so stays in registers.
/// The outer `None` is for a key without one.
#[inline(always)]
fn admit_known(
    Locked { mut shard, spot, cost }: Locked<'_>,
    now: Nanos,
    admit_others: impl FnOnce() -> Option<Quota>,
) -> Option<Option<Quota>> {
    let others = Cell::new(None);
    shard.decide_known(
        spot,
        now,
        None,
        cost,
        #[inline(always)]
        |fits| {
            if fits {
                others.set(admit_others());
            }
            others.get().is_some()
        },
        #[inline(always)]
        |shard, reading| Some(count(shard, &reading, others.get())),
    )
}

#[inline(always)]
fn count(shard: &mut Shard, reading: &LimitStatus, others: Option<Quota>) -> Option<Quota> {
    let others = others?;
    shard.admitted += 1;
    Some(Quota::of(shard.rule.capacity, reading).tighter(others))
}
