//! The part of a limit's keys that one lock guards.

use std::collections::BTreeMap;

use super::{
    EntryKind, HashedKey,
    entries::Entries,
    holders::Holders,
    layout::{KEYS_PER_SHARD, Layout},
};
use crate::{
    Algorithm, Stats,
    algorithm::{
        Adjustment, Availability, Bucket, Fixed, LimitStatus, RatedBucket, Refunds, Rule, Sliding,
        Stamp, State,
    },
    clock::Nanos,
    config::LimitConfig,
    key::Key,
};

/// A summary of a key's queue. The shard keeps it so that decisions need no other lock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backlog {
    pub(crate) requests: u64,
    pub(crate) permits: u64,
    /// The ticket of the request that arrived first.
    pub(crate) oldest: u64,
}

/// A change to a key's state that is not a decision.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    /// Adjusts the usage by this many permits.
    Adjust(Adjustment, u64),
    /// Takes over a shared store's usage, to go on from there if the store fails.
    Adopt { used: u64, reset_in: Nanos, only_if_more: bool },
}

impl Change {
    #[inline]
    fn apply<S: State>(self, state: &mut S, rule: &Rule, now: Nanos) {
        state.expire(rule, now);
        match self {
            Self::Adjust(Adjustment::Add, 0) => {}
            Self::Adjust(Adjustment::Add, cost) => state.charge(rule, now, cost),
            Self::Adjust(Adjustment::Refund { stamp }, cost) => {
                state.refund(rule, now, cost, stamp.time)
            }
            Self::Adjust(Adjustment::Reset, _) => *state = S::default(),
            Self::Adopt { used, only_if_more: true, .. } if used <= state.used(rule, now) => {}
            // A store reports no more usage than the rule's capacity, and a window may hold more
            // from charges with a larger rule. A bucket's time to refill tells the whole of it.
            Self::Adopt { used, .. }
                if rule.algorithm != Algorithm::Bucket
                    && (rule.capacity..state.used(rule, now)).contains(&used) => {}
            Self::Adopt { used, reset_in, .. } => state.adopt(rule, now, used, reset_in),
        }
    }
}

/// The states of a shard's keys, in the form that the limit's algorithm needs.
#[repr(u8)]
enum ShardStates {
    Fixed(Entries<Fixed>),
    Sliding(Entries<Sliding>),
    Bucket(Entries<Bucket>),
    /// A bucket's shard changes to this larger form when a charge first brings its own rule.
    RatedBucket(Entries<RatedBucket>),
    Concurrency(Holders),
}

/// Evaluates the first body for a rate limit's entries, whatever their type, or the second for the
/// holders of a concurrency limit.
macro_rules! match_states {
    ($states:expr, |$entries:pat_param| $rate:expr, |$holders:pat_param| $concurrency:expr) => {
        match $states {
            ShardStates::Fixed($entries) => $rate,
            ShardStates::Sliding($entries) => $rate,
            ShardStates::Bucket($entries) => $rate,
            ShardStates::RatedBucket($entries) => $rate,
            ShardStates::Concurrency($holders) => $concurrency,
        }
    };
}

/// A part of one limit's keys, with their states. A method that takes an `own` rule uses the
/// limit's rule if that is `None`.
// The fields are in this order so that a decision writes one cache line and reads few.
#[repr(C)]
pub(crate) struct Shard {
    /// The latest time that the shard has seen. Threads read the clock before they lock, and coarse
    /// and precise clocks mix, so times can arrive out of order.
    latest: Nanos,
    pub(crate) admitted: u64,
    pub(crate) refused: u64,
    is_plain: bool,
    /// The shard has its own copy, so that a change reaches the config and the states at once.
    pub(crate) config: LimitConfig,
    states: ShardStates,
    shadow_refused: u64,
    overflowed: u64,
    backlogs: BTreeMap<Key, Backlog>,
    /// The keys that were decided without the shared store, and until when their state holds usage
    /// that the store may lack. For concurrency, that is until their last permit returns.
    unsynced: BTreeMap<Key, Nanos>,
    /// These records are kept apart from the buckets, so that the keys without any stay small.
    refunds: BTreeMap<Key, Refunds>,
}

impl Shard {
    pub(super) fn new(config: LimitConfig) -> Self {
        let states = match config.rule.algorithm {
            Algorithm::Fixed => ShardStates::Fixed(Entries::default()),
            Algorithm::Sliding => ShardStates::Sliding(Entries::default()),
            Algorithm::Bucket => ShardStates::Bucket(Entries::default()),
            Algorithm::Concurrency => ShardStates::Concurrency(Holders::new()),
        };
        Self {
            latest: 0,
            admitted: 0,
            refused: 0,
            is_plain: config.local && !config.shadow,
            config,
            states,
            shadow_refused: 0,
            overflowed: 0,
            backlogs: BTreeMap::new(),
            unsynced: BTreeMap::new(),
            refunds: BTreeMap::new(),
        }
    }

    /// Whether a key's state alone decides, because the limit is enforced in memory and nobody waits
    /// here.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.is_plain
    }

    fn update_is_plain(&mut self) {
        self.is_plain = self.config.local && !self.config.shadow && self.backlogs.is_empty();
    }

    /// Advances the shard's time to `now` unless it is later already, and returns that time.
    #[inline]
    fn advance_to(&mut self, now: Nanos) -> Nanos {
        self.latest = self.latest.max(now);
        self.latest
    }

    /// Prepares the states for charges that bring their own rule. Only buckets need converting.
    #[cold]
    fn allow_own_rules(&mut self, layout: &Layout) {
        if let ShardStates::Bucket(entries) = &mut self.states {
            let count = self.config.rule.count;
            let rated = entries.map(layout, |&bucket| RatedBucket { bucket, count });
            self.states = ShardStates::RatedBucket(rated);
        }
    }

    /// Checks `cost`, and charges it if it fits and `commit` is set. Every decision in memory
    /// starts with this step. It returns `None`, and does nothing, for a key that needs a new
    /// entry.
    #[inline(always)]
    pub(crate) fn decide_known(
        &mut self,
        key: HashedKey<'_>,
        own: Option<&Rule>,
        now: Nanos,
        cost: u64,
        commit: bool,
    ) -> Option<LimitStatus> {
        if own.is_some() {
            self.allow_own_rules(key.layout);
        }
        let (now, rule) = (self.advance_to(now), own.unwrap_or(&self.config.rule));
        Some(match_states!(
            &mut self.states,
            |entries| entries.get(key)?.decide(rule, now, cost, commit),
            |holders| holders.update(key, |held| held.decide(rule, now, cost, commit))
        ))
    }

    /// Does what [`decide_known`](Self::decide_known) does for any key, and leaves the result in
    /// `status`. Only a charge gives a key an entry.
    pub(crate) fn decide(
        &mut self,
        key: HashedKey<'_>,
        own: Option<&Rule>,
        now: Nanos,
        cost: u64,
        commit: bool,
        status: &mut LimitStatus,
    ) -> EntryKind {
        match self.decide_known(key, own, now, cost, commit) {
            Some(known) => *status = known,
            None => return self.decide_new(key, own, cost, commit, status),
        }
        EntryKind::Own
    }

    /// The key's status for `cost`, which is not charged.
    pub(crate) fn status(
        &mut self,
        key: HashedKey<'_>,
        own: Option<&Rule>,
        now: Nanos,
        cost: u64,
    ) -> LimitStatus {
        let mut status = LimitStatus::default();
        self.decide(key, own, now, cost, false, &mut status);
        status
    }

    fn decide_new(
        &mut self,
        key: HashedKey<'_>,
        own: Option<&Rule>,
        cost: u64,
        commit: bool,
        status: &mut LimitStatus,
    ) -> EntryKind {
        let (now, rule) = (self.latest, own.unwrap_or(&self.config.rule));
        let kind = match_states!(
            &mut self.states,
            |entries| {
                let mut state = entries.inherited(key);
                *status = state.decide(rule, now, cost, commit);
                let is_charged = commit && cost > 0 && status.availability == Availability::Now;
                if is_charged { entries.insert(key, state, rule, now) } else { EntryKind::Own }
            },
            |_| EntryKind::Own
        );
        self.overflowed += u64::from(kind == EntryKind::Overflow);
        kind
    }

    /// The [`Stamp::generation`] of a charge that was just made.
    #[inline]
    pub(crate) fn generation(&self, key: Key) -> u64 {
        self.refunds.get(&key).map_or(0, Refunds::generation)
    }

    /// Counts a request that no other limit refused.
    #[inline]
    pub(crate) fn count(&mut self, has_room: bool) {
        if has_room {
            self.admitted += 1;
        } else if self.config.shadow {
            self.shadow_refused += 1;
        }
    }

    #[inline]
    pub(crate) fn change(
        &mut self,
        key: HashedKey<'_>,
        own: Option<&Rule>,
        now: Nanos,
        change: Change,
    ) {
        if own.is_some() {
            self.allow_own_rules(key.layout);
        }
        let (now, rule) = (self.advance_to(now), own.unwrap_or(&self.config.rule));
        match (change, rule.algorithm) {
            (Change::Adjust(Adjustment::Refund { stamp }, cost), Algorithm::Bucket) => {
                return self.refund_bucket(key, own, cost, stamp);
            }
            (Change::Adjust(Adjustment::Reset, _), _) => drop(self.refunds.remove(&key.key)),
            _ => {}
        }
        match_states!(
            &mut self.states,
            |entries| {
                let kind = change_entry(entries, key, rule, now, change);
                self.overflowed += u64::from(kind == EntryKind::Overflow);
            },
            |holders| holders.update(key, |held| change.apply(held, rule, now))
        );
    }

    fn refund_bucket(&mut self, key: HashedKey<'_>, own: Option<&Rule>, cost: u64, stamp: Stamp) {
        let (now, rule) = (self.latest, own.unwrap_or(&self.config.rule));
        let bucket = match &mut self.states {
            ShardStates::Bucket(entries) => entries.get(key),
            ShardStates::RatedBucket(entries) => entries.get(key).map(|rated| {
                rated.expire(rule, now);
                &mut rated.bucket
            }),
            _ => None,
        };
        let Some(bucket) = bucket else { return };
        if let Some(refunds) = self.refunds.get_mut(&key.key) {
            return refunds.refund(bucket, rule, now, cost, stamp);
        }
        let (mut refunds, mut refunded) = (Refunds::default(), *bucket);
        refunds.refund(&mut refunded, rule, now, cost, stamp);
        if refunds.is_needed(now) {
            // A record can outlive its key's entry, so records need a bound of their own.
            if self.refunds.len() >= key.layout.cells_per_shard.max(KEYS_PER_SHARD) {
                return;
            }
            self.refunds.insert(key.key, refunds);
        }
        *bucket = refunded;
    }

    #[inline]
    pub(crate) fn backlog(&self, key: Key) -> Option<Backlog> {
        if self.is_plain { None } else { self.backlogs.get(&key).copied() }
    }

    pub(crate) fn set_backlog(&mut self, key: Key, backlog: Option<Backlog>) {
        match backlog {
            Some(backlog) => self.backlogs.insert(key, backlog),
            None => self.backlogs.remove(&key),
        };
        self.update_is_plain();
    }

    /// Notes that the key has usage which the shared store may lack, until it expires at `until`.
    pub(crate) fn mark_unsynced(&mut self, key: HashedKey<'_>, until: Nanos) {
        let has_space = self.unsynced.len() < 2 * key.layout.cells_per_shard;
        if has_space || self.unsynced.contains_key(&key.key) {
            self.unsynced.insert(key.key, until);
        }
    }

    /// Whether the key still has usage that the shared store may lack.
    pub(crate) fn is_unsynced(&mut self, key: HashedKey<'_>, now: impl FnOnce() -> Nanos) -> bool {
        let Some(&until) = self.unsynced.get(&key.key) else { return false };
        let is_unsynced =
            match_states!(&mut self.states, |_| now() < until, |holders| holders.contains(key));
        if !is_unsynced {
            self.unsynced.remove(&key.key);
        }
        is_unsynced
    }

    pub(super) fn set_config(&mut self, config: LimitConfig, now: Nanos) {
        let (now, from, rule) = (self.advance_to(now), self.config.rule, &config.rule);
        if from != *rule {
            match_states!(&mut self.states, |entries| entries.convert(&from, rule, now), |_| ());
        }
        // A limit that moves into the shared store has usage here that the store has never seen.
        if self.config.local && !config.local {
            match_states!(
                &mut self.states,
                |entries| self.unsynced.extend(entries.iter_mut().map(|(key, state)| {
                    (key, now + state.decide(rule, now, 0, false).reset_in)
                })),
                |holders| self.unsynced.extend(holders.iter().map(|(key, _)| (key, now)))
            );
        }
        self.config = config;
        self.update_is_plain();
    }

    /// Drops what is no longer needed, and returns the number of records that it looked at.
    pub(super) fn sweep(&mut self, layout: &Layout, now: Nanos) -> usize {
        let (now, rule) = (self.advance_to(now), &self.config.rule);
        self.unsynced.retain(|key, until| {
            match_states!(&mut self.states, |_| now < *until, |holders| holders
                .contains(layout.hash(*key)))
        });
        self.refunds.retain(|_, refunds| refunds.is_needed(now));
        let entries =
            match_states!(&mut self.states, |entries| entries.sweep(layout, rule, now), |_| 0);
        entries + self.unsynced.len() + self.refunds.len()
    }

    pub(super) fn add_to(&self, stats: &mut Stats) {
        stats.admitted += self.admitted;
        stats.refused += self.refused;
        stats.shadow_refused += self.shadow_refused;
        stats.overflowed += self.overflowed;
        for backlog in self.backlogs.values() {
            stats.waiting += backlog.requests;
            stats.queued += backlog.permits;
        }
        match_states!(
            &self.states,
            |entries| stats.tracked_keys += entries.len() as u64,
            |holders| {
                for (_, held) in holders.iter() {
                    stats.tracked_keys += 1;
                    stats.in_use =
                        stats.in_use.saturating_add(held.used(&self.config.rule, self.latest));
                }
            }
        );
    }
}

fn change_entry<S: State>(
    entries: &mut Entries<S>,
    key: HashedKey<'_>,
    rule: &Rule,
    now: Nanos,
    change: Change,
) -> EntryKind {
    if let Some(state) = entries.get(key) {
        change.apply(state, rule, now);
        return EntryKind::Own;
    }
    // An overflow cell holds other keys' usage too, so a change may only add to it.
    let mut state = entries.inherited(key);
    state.expire(rule, now);
    let before = state.used(rule, now);
    change.apply(&mut state, rule, now);
    if state.used(rule, now) > before {
        entries.insert(key, state, rule, now)
    } else {
        EntryKind::Own
    }
}
