//! One lock's worth of a limit's keys.

use std::{collections::BTreeMap, hint::cold_path};

use super::{KEYS_PER_SHARD, Layout, Spot, entries::Entries, holders::Holders};
use crate::{
    Algorithm, Stats,
    algorithm::{
        Availability, Bucket, Fixed, Held, LimitStatus, Refunds, Rule, Sliding, Stamp, State,
    },
    clock::{COARSE_LAG, Clock, Nanos},
    config::LimitConfig,
    key::Key,
    queue::Ticket,
    store::Adjustment,
};

/// Where a key's state is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    Entry,
    Cell,
}

/// What decisions need to know of a key's queue, kept here so that they need no other lock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backlog {
    pub(crate) requests: u64,
    pub(crate) permits: u64,
    pub(crate) oldest: Ticket,
}

/// A change to a key's state that is not a decision.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    Amend(Adjustment, u64),
    /// Follow a shared store, to go on from there if it fails.
    Adopt {
        used: u64,
        reset_in: Nanos,
        only_if_more: bool,
    },
}

impl Change {
    fn apply<S: State>(self, state: &mut S, rule: &Rule, now: Nanos) {
        state.expire(rule, now);
        match self {
            Self::Amend(Adjustment::Add, 0) => {}
            Self::Amend(Adjustment::Add, cost) => state.charge(rule, now, cost),
            Self::Amend(Adjustment::Refund { stamp }, cost) => {
                state.refund(rule, now, cost, stamp.time)
            }
            Self::Amend(Adjustment::Reset, _) => *state = S::default(),
            Self::Adopt { used, only_if_more: true, .. } if used <= state.used(rule, now) => {}
            Self::Adopt { used, reset_in, .. } => state.adopt(rule, now, used, reset_in),
        }
    }
}

#[repr(u8)]
enum Book {
    Fixed(Entries<Fixed>),
    Sliding(Entries<Sliding>),
    Bucket(Entries<Bucket>),
    Held(Holders),
}

macro_rules! with_entries {
    ($book:expr, |$entries:ident| $body:expr, |$holders:pat_param| $held:expr) => {
        match $book {
            Book::Fixed($entries) => $body,
            Book::Sliding($entries) => $body,
            Book::Bucket($entries) => $body,
            Book::Held($holders) => $held,
        }
    };
}

// In this order, an admission touches two of a shard's cache lines.
#[repr(C)]
pub(crate) struct Shard {
    /// Threads read the clock before they lock, and coarse and precise readings mix, so times can
    /// arrive out of order.
    latest: Nanos,
    pub(crate) admitted: u64,
    /// That of `terms`.
    pub(crate) rule: Rule,
    is_plain: bool,
    book: Book,
    pub(crate) refused: u64,
    /// Kept with the states, so that a change reaches both at once.
    pub(crate) terms: LimitConfig,
    shadow_refused: u64,
    overflowed: u64,
    backlogs: BTreeMap<Key, Backlog>,
    /// The keys that were decided without the shared store, and until when their state holds usage
    /// that it may lack. For concurrency, that is until their last permit returns.
    alone: BTreeMap<Key, Nanos>,
    /// Kept apart from the buckets, so that the keys without any stay small.
    refunds: BTreeMap<Key, Refunds>,
}

impl Shard {
    pub(super) fn new(terms: LimitConfig) -> Self {
        let book = match terms.rule.algorithm {
            Algorithm::Fixed => Book::Fixed(Entries::default()),
            Algorithm::Sliding => Book::Sliding(Entries::default()),
            Algorithm::Bucket => Book::Bucket(Entries::default()),
            Algorithm::Concurrency => Book::Held(Holders::new()),
        };
        Self {
            latest: 0,
            admitted: 0,
            refused: 0,
            is_plain: !terms.shadow,
            rule: terms.rule,
            terms,
            book,
            shadow_refused: 0,
            overflowed: 0,
            backlogs: BTreeMap::new(),
            alone: BTreeMap::new(),
            refunds: BTreeMap::new(),
        }
    }

    /// Whether a key's state alone decides: the limit is enforced, and nobody waits here.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.is_plain
    }

    fn review_plainness(&mut self) {
        self.is_plain = !self.terms.shadow && self.backlogs.is_empty();
    }

    #[inline]
    fn time(&mut self, now: Nanos) -> Nanos {
        self.latest = self.latest.max(now);
        self.latest
    }

    /// Completes the stamp of a charge that was just made.
    #[inline(always)]
    pub(crate) fn complete_stamp(&self, key: &Key, stamp: &mut Stamp) {
        if !self.refunds.is_empty() {
            stamp.generation = self.refunds.get(key).map_or(0, Refunds::generation);
        }
    }

    /// See [`State::decide`]. A charge that may be refunded needs [`Self::complete_stamp`] too.
    #[inline(always)]
    pub(crate) fn decide(
        &mut self,
        spot: Spot<'_>,
        now: Nanos,
        cost: u64,
        commit: impl FnOnce(bool) -> bool,
    ) -> (LimitStatus, Home) {
        let now = self.time(now);
        let rule = &self.rule;
        with_entries!(
            &mut self.book,
            |entries| match entries.get(spot) {
                Some(state) => (state.decide(rule, now, cost, commit), Home::Entry),
                None => {
                    let decided = decide_new(entries, spot, rule, now, cost, commit);
                    self.overflowed += u64::from(decided.1 == Home::Cell);
                    decided
                }
            },
            |holders| (
                holders.update(spot, |held| held.decide(rule, now, cost, commit)),
                Home::Entry
            )
        )
    }

    /// [`decide`](Self::decide) for a rate limit's key with an entry. The reading
    /// goes to `conclude` in each algorithm's own code, where it never leaves the registers. If the key
    /// is nearly due at `now`, it is decided at the fine time of `clock`.
    #[inline(always)]
    pub(crate) fn decide_known<T>(
        &mut self,
        spot: Spot<'_>,
        now: Nanos,
        clock: Option<&Clock>,
        cost: u64,
        commit: impl FnOnce(bool) -> bool,
        conclude: impl FnOnce(&mut Self, LimitStatus) -> Option<T>,
    ) -> Option<T> {
        let mut now = self.time(now);
        let rule = self.rule;
        with_entries!(
            &mut self.book,
            |entries| {
                let Some(state) = entries.get(spot) else {
                    cold_path();
                    return None;
                };
                let mut room = state.room_for(&rule, now, cost);
                if let Some(clock) = clock.filter(|_| room.is_due_within(COARSE_LAG)) {
                    cold_path();
                    now = now.max(clock.fine());
                    self.latest = now;
                    room = state.room_for(&rule, now, cost);
                }
                let reading = state.decide_with(room, &rule, now, cost, commit);
                conclude(self, reading)
            },
            |_| {
                cold_path();
                None
            }
        )
    }

    /// Counts a request that no other limit refused.
    #[inline]
    pub(crate) fn count(&mut self, has_room: bool) {
        if has_room {
            self.admitted += 1;
        } else if self.terms.shadow {
            self.shadow_refused += 1;
        }
    }

    pub(crate) fn change(&mut self, spot: Spot<'_>, now: Nanos, change: Change) {
        let now = self.time(now);
        match (change, self.rule.algorithm) {
            (Change::Amend(Adjustment::Refund { stamp }, cost), Algorithm::Bucket) => {
                return self.refund_bucket(spot, now, cost, stamp);
            }
            (Change::Amend(Adjustment::Reset, _), _) => drop(self.refunds.remove(&spot.key)),
            _ => {}
        }
        let rule = &self.rule;
        let home = with_entries!(
            &mut self.book,
            |entries| change_state(entries, spot, rule, now, change),
            |holders| {
                holders.update(spot, |held| change.apply(held, rule, now));
                Home::Entry
            }
        );
        self.overflowed += u64::from(home == Home::Cell);
    }

    fn refund_bucket(&mut self, spot: Spot<'_>, now: Nanos, cost: u64, stamp: Stamp) {
        let Book::Bucket(entries) = &mut self.book else { return };
        let Some(bucket) = entries.get(spot) else { return };
        if let Some(refunds) = self.refunds.get_mut(&spot.key) {
            return refunds.refund(bucket, &self.rule, now, cost, stamp);
        }
        let (mut refunds, mut refunded) = (Refunds::default(), *bucket);
        refunds.refund(&mut refunded, &self.rule, now, cost, stamp);
        if refunds.is_needed(now) {
            // A record can outlive its key's entry, so records need a bound of their own.
            if self.refunds.len() >= spot.layout.cells_per_shard.max(KEYS_PER_SHARD) {
                return;
            }
            self.refunds.insert(spot.key, refunds);
        }
        *bucket = refunded;
    }

    /// Takes concurrency permits, if there is room for them.
    #[inline(always)]
    pub(crate) fn hold(&mut self, spot: Spot<'_>, permits: u64) -> Option<Availability> {
        self.update_held(spot, move |held, rule| {
            held.decide(rule, 0, permits, |_| true).availability
        })
    }

    #[inline(always)]
    pub(crate) fn release(&mut self, spot: Spot<'_>, permits: u64) {
        self.update_held(spot, move |held, rule| held.refund(rule, 0, permits, 0));
    }

    #[inline(always)]
    fn update_held<T>(
        &mut self,
        spot: Spot<'_>,
        change: impl FnOnce(&mut Held, &Rule) -> T,
    ) -> Option<T> {
        let (Book::Held(holders), rule) = (&mut self.book, &self.rule) else { return None };
        Some(holders.update(spot, move |held| change(held, rule)))
    }

    #[inline]
    pub(crate) fn backlog(&self, key: &Key) -> Option<Backlog> {
        if self.is_plain { None } else { self.backlogs.get(key).copied() }
    }

    pub(crate) fn set_backlog(&mut self, key: Key, backlog: Option<Backlog>) {
        match backlog {
            Some(backlog) => self.backlogs.insert(key, backlog),
            None => self.backlogs.remove(&key),
        };
        self.review_plainness();
    }

    pub(crate) fn note_decided_alone(&mut self, spot: Spot<'_>, until: Nanos) {
        if self.alone.len() < 2 * spot.layout.cells_per_shard || self.alone.contains_key(&spot.key)
        {
            self.alone.insert(spot.key, until);
        }
    }

    /// The key's reading in memory, while that knows of usage from an outage.
    pub(crate) fn reading_from_outage(
        &mut self,
        spot: Spot<'_>,
        now: impl FnOnce() -> Nanos,
        cost: u64,
    ) -> Option<LimitStatus> {
        let (until, now) = (*self.alone.get(&spot.key)?, now());
        let is_in_force = match &mut self.book {
            Book::Held(holders) => holders.contains(spot),
            _ => now < until,
        };
        if !is_in_force {
            self.alone.remove(&spot.key);
        }
        is_in_force.then(|| self.decide(spot, now, cost, |_| false).0)
    }

    pub(super) fn set_terms(&mut self, terms: LimitConfig, now: Nanos) {
        let now = self.time(now);
        if terms.rule != self.rule {
            let from = &self.rule;
            with_entries!(
                &mut self.book,
                |entries| entries.convert(from, &terms.rule, now),
                |_| ()
            );
        }
        if self.terms.local && !terms.local {
            with_entries!(
                &mut self.book,
                |entries| {
                    entries.for_each(|key, state| {
                        state.expire(&terms.rule, now);
                        self.alone.insert(key, now + state.reset_in(&terms.rule, now));
                    });
                },
                |holders| self.alone.extend(holders.iter().map(|(key, _)| (*key, now)))
            );
        }
        (self.terms, self.rule) = (terms, terms.rule);
        self.review_plainness();
    }

    pub(super) fn sweep(&mut self, layout: &Layout, now: Nanos) -> usize {
        let now = self.time(now);
        self.alone.retain(|key, until| match &mut self.book {
            Book::Held(holders) => holders.contains(layout.spot(key)),
            _ => now < *until,
        });
        self.refunds.retain(|_, refunds| refunds.is_needed(now));
        self.alone.len()
            + self.refunds.len()
            + with_entries!(&mut self.book, |entries| entries.sweep(layout, &self.rule, now), |_| 0)
    }

    pub(super) fn add_to(&self, stats: &mut Stats) {
        stats.admitted += self.admitted;
        stats.refused += self.refused;
        stats.shadow_refused += self.shadow_refused;
        stats.overflowed += self.overflowed;
        stats.tracked_keys += with_entries!(&self.book, |entries| entries.len(), |holders| holders
            .iter()
            .count()) as u64;
        for backlog in self.backlogs.values() {
            stats.waiting += backlog.requests;
            stats.queued += backlog.permits;
        }
        if let Book::Held(holders) = &self.book {
            let held = holders.iter().map(|(_, held)| held.used(&self.rule, self.latest));
            stats.in_use = held.fold(stats.in_use, u64::saturating_add);
        }
    }
}

/// Decides for a key without an entry. Only a charge gives it one.
#[cold]
#[inline(never)]
fn decide_new<S: State>(
    entries: &mut Entries<S>,
    spot: Spot<'_>,
    rule: &Rule,
    now: Nanos,
    cost: u64,
    commit: impl FnOnce(bool) -> bool,
) -> (LimitStatus, Home) {
    let mut state = entries.inherited(spot);
    let mut is_charged = false;
    let reading = state.decide(rule, now, cost, |fits| {
        is_charged = commit(fits) && fits && cost > 0;
        is_charged
    });
    (reading, if is_charged { entries.insert(spot, state) } else { Home::Entry })
}

fn change_state<S: State>(
    entries: &mut Entries<S>,
    spot: Spot<'_>,
    rule: &Rule,
    now: Nanos,
    change: Change,
) -> Home {
    if let Some(state) = entries.get(spot) {
        change.apply(state, rule, now);
        return Home::Entry;
    }
    // A cell holds other keys' usage too, so nothing may be taken out of one.
    let mut state = entries.inherited(spot);
    state.expire(rule, now);
    let before = state.used(rule, now);
    change.apply(&mut state, rule, now);
    if state.used(rule, now) > before { entries.insert(spot, state) } else { Home::Entry }
}
