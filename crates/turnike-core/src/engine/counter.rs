//! One limit's state, for all of its keys.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;

use super::Core;
use crate::{
    Algorithm, Stats, WaitTimes,
    config::LimitConfig,
    key::{Halves, Key},
    memory::{Backlog, Change, Shard, Spot, Table},
    store::{Adjustment, StoreCharge},
};

/// The usage of one limit. It outlives changes to the limit's numbers. Clones share it.
#[derive(Clone, Debug)]
pub struct Counter(Arc<Inner>);

#[derive(Debug)]
// Keeps the reference count off the cache lines that every decision reads.
#[repr(align(64))]
struct Inner {
    /// Also the order in which a decision takes its locks.
    id: u64,
    /// Under a shared store it follows the store, to go on from there in an outage.
    table: Arc<Table>,
    is_concurrency: bool,

    needs_fine_clock: AtomicBool,
    is_shared: AtomicBool,

    identity: Arc<str>,
    waits: Mutex<WaitTimes>,
    core: Arc<Core>,
}

impl Counter {
    pub(super) fn new(core: Arc<Core>, identity: Arc<str>, terms: LimitConfig) -> Self {
        let table = Arc::new(Table::new(terms, core.settings.lock().max_keys, core.placer.clone()));
        core.sweeper.watch(&table, &terms.rule);
        let is_concurrency = terms.rule.algorithm == Algorithm::Concurrency;
        Self(Arc::new(Inner {
            id: core.next_number(),
            table,
            is_concurrency,

            needs_fine_clock: AtomicBool::new(terms.rule.needs_fine_clock()),
            is_shared: AtomicBool::new(core.store.is_some() && !terms.local),

            identity,
            waits: Mutex::default(),
            core,
        }))
    }

    /// The terms in force.
    pub fn terms(&self) -> LimitConfig {
        self.0.table.terms()
    }

    /// Whether `terms` have this counter's algorithm and period, and so can replace its own.
    pub(crate) fn accepts(&self, terms: &LimitConfig) -> bool {
        let current = self.terms().rule;
        (current.algorithm, current.period) == (terms.rule.algorithm, terms.rule.period)
    }

    /// Applies new terms and keeps the usage. LimitConfig of another algorithm or period are
    /// ignored. Waiters follow at the next [`Engine::review`](super::Engine::review).
    pub fn set_terms(&self, terms: LimitConfig) {
        if !self.accepts(&terms) {
            return;
        }
        self.0.table.set_terms(terms, self.core().clock.precise());

        self.0.needs_fine_clock.store(terms.rule.needs_fine_clock(), Relaxed);
        self.0.is_shared.store(self.core().store.is_some() && !terms.local, Relaxed);
    }

    /// Forgets what `key` has used. Concurrency permits stay with their holders.
    pub fn reset(&self, key: Key) {
        if !self.is_concurrency() {
            if self.is_shared() {
                self.amend_in_store(key, Adjustment::Reset, 0);
            }
            self.change(&key, Change::Amend(Adjustment::Reset, 0));
        }
    }

    /// The totals and the present load. It visits every shard, so keep it off the request path.
    pub fn stats(&self) -> Stats {
        let waits = self.0.waits.lock().clone();
        Stats { waits, ..self.0.table.stats() }
    }

    /// Whether its permits return when they are dropped rather than with time.
    #[inline]
    pub fn is_concurrency(&self) -> bool {
        self.0.is_concurrency
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    #[inline]
    pub(super) fn table(&self) -> &Table {
        &self.0.table
    }

    pub(super) fn core(&self) -> &Core {
        &self.0.core
    }

    #[inline]
    pub(super) fn needs_fine_clock(&self) -> bool {
        self.0.needs_fine_clock.load(Relaxed)
    }

    /// Whether it is a rate limit that counts in memory, as [`Engine::admit_directly`] needs.
    ///
    /// [`Engine::admit_directly`]: super::Engine::admit_directly
    #[inline(always)]
    pub fn is_rate_in_memory(&self) -> bool {
        !self.is_concurrency() && !self.is_shared()
    }

    #[inline]
    pub(super) fn is_shared(&self) -> bool {
        self.0.is_shared.load(Relaxed)
    }

    pub(super) fn charge(&self, terms: &LimitConfig, key: Key, cost: u64) -> StoreCharge {
        StoreCharge {
            limit: Arc::clone(&self.0.identity),
            rule: terms.rule,
            key,
            cost,
            shadow: terms.shadow,
        }
    }

    /// Changes the state in memory, and gives the key's waiters a turn.
    pub(crate) fn change(&self, key: &Key, change: Change) {
        if let (true, Change::Amend(Adjustment::Refund { .. }, permits)) =
            (self.is_concurrency(), change)
        {
            return self.release(key.into_halves(), permits);
        }
        let now = self.core().clock.precise();
        self.alter(key, |shard, spot| shard.change(spot, now, change));
    }

    /// Returns concurrency permits in memory, and gives the key's waiters a turn.
    #[inline]
    pub(super) fn release(&self, key: Halves, permits: u64) {
        self.alter(&Key::from_halves(key), |shard, spot| shard.release(spot, permits));
    }

    #[inline(always)]
    fn alter(&self, key: &Key, alter: impl FnOnce(&mut Shard, Spot<'_>)) {
        let spot = self.table().spot(key);
        let mut shard = self.table().lock(spot);
        alter(&mut shard, spot);
        let has_waiters = shard.backlog(key).is_some();
        drop(shard);
        if has_waiters {
            self.core().poke(self, key.into_halves());
        }
    }

    pub(super) fn amend_in_store(&self, key: Key, adjustment: Adjustment, cost: u64) {
        if let Some(store) = &self.core().store {
            store.adjust(self.charge(&self.terms(), key, cost), adjustment);
        }
    }

    /// Takes back the count of an admission that did not happen after all.
    pub(super) fn uncount_admission(&self, key: &Key) {
        let mut shard = self.table().lock(self.table().spot(key));
        shard.admitted = shard.admitted.saturating_sub(1);
    }

    pub(crate) fn set_backlog(&self, key: Key, backlog: Option<Backlog>) {
        self.table().lock(self.table().spot(&key)).set_backlog(key, backlog);
    }

    pub(crate) fn record_wait(&self, wait: Duration) {
        self.0.waits.lock().record(wait);
    }
}

/// Two handles are equal if they share their usage.
impl PartialEq for Counter {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Counter {}

/// The order in which a decision locks the counters of one engine.
impl PartialOrd for Counter {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Arc::ptr_eq(&self.0.core, &other.0.core).then(|| self.id().cmp(&other.id()))
    }
}
