//! One limit's usage, for all of its keys.

use std::{
    ptr,
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
};

use super::environment::Environment;
use crate::{
    Algorithm, Stats,
    algorithm::{Adjustment, Rule},
    config::LimitConfig,
    key::Key,
    memory::{Change, Table},
    store_api::StoreCharge,
};

const HANDLE_BITS: u32 = 5;

/// The usage of one limit. It outlives changes to the limit's numbers. Clones share it.
#[derive(Clone, Debug)]
pub struct Counter(Arc<CounterHandles>);

#[derive(Debug)]
struct CounterHandles {
    own: CounterHandle,
    /// Receipts hold one of these copies, chosen by thread. If all threads counted their references
    /// in one place, they would spend most of a decision passing its cache line around.
    by_thread: [OnceLock<Arc<CounterHandle>>; 1 << HANDLE_BITS],
}

/// What a receipt needs to reach a counter's usage. The alignment keeps it off the cache line of
/// its `Arc`'s reference count.
#[derive(Clone, Debug)]
#[repr(align(64))]
pub(super) struct CounterHandle {
    /// With a shared store, the table mirrors the store's usage, so that it can take over in an
    /// outage.
    pub(super) table: Arc<Table>,
    pub(super) is_concurrency: bool,
    identity: Arc<str>,
    env: Arc<Environment>,
}

impl Counter {
    pub(super) fn new(env: Arc<Environment>, identity: Arc<str>, config: LimitConfig) -> Self {
        let id = env.next_table_id.fetch_add(1, Relaxed);
        let table = Arc::new(Table::new(id, env.effective(config), env.max_keys.load(Relaxed)));
        env.sweeper.add(&table, &config.rule);
        let is_concurrency = config.rule.algorithm == Algorithm::Concurrency;
        let own = CounterHandle { table, is_concurrency, identity, env };
        Self(Arc::new(CounterHandles { own, by_thread: Default::default() }))
    }

    #[inline]
    pub(super) fn handle(&self) -> &CounterHandle {
        &self.0.own
    }

    /// The config in force.
    pub fn config(&self) -> LimitConfig {
        self.handle().table.config()
    }

    /// Whether `config` has this counter's algorithm and period, and so can replace its own.
    pub(crate) fn accepts(&self, config: &LimitConfig) -> bool {
        let current = self.config().rule;
        (current.algorithm, current.period) == (config.rule.algorithm, config.rule.period)
    }

    /// Applies a new config and keeps the usage. One with another algorithm or period is ignored.
    /// Waiters are decided again at the next [`Engine::review`](super::Engine::review).
    pub fn set_config(&self, config: LimitConfig) {
        let CounterHandle { table, env, .. } = self.handle();
        if self.accepts(&config) {
            table.set_config(env.effective(config), env.clock.precise());
        }
    }

    /// Forgets what `key` has used. Concurrency permits stay with their holders.
    pub fn reset(&self, key: Key) {
        if !self.is_concurrency() {
            if !self.handle().table.is_local() {
                self.handle().adjust_in_store(key, None, Adjustment::Reset, 0);
            }
            self.adjust(key, None, Adjustment::Reset, 0);
        }
    }

    /// Adjusts a key's usage in memory by `permits`.
    pub(crate) fn adjust(
        &self,
        key: Key,
        rule: Option<&Rule>,
        adjustment: Adjustment,
        permits: u64,
    ) {
        self.handle().adjust(key, rule, adjustment, permits);
    }

    /// The totals and the present load. It visits every shard, so keep it off the request path.
    pub fn stats(&self) -> Stats {
        self.handle().table.stats()
    }

    /// Whether its permits return when they are dropped rather than with time.
    #[inline]
    pub fn is_concurrency(&self) -> bool {
        self.handle().is_concurrency
    }

    /// A handle that keeps the counter alive, and that few other threads share.
    #[inline]
    pub(super) fn handle_for_thread(&self) -> Arc<CounterHandle> {
        thread_local!(static THREAD: u8 = const { 0 });
        let thread = THREAD.with(|local| ptr::from_ref(local).addr() as u64);
        let index = thread.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - HANDLE_BITS);
        let new = || Arc::new(self.handle().clone());
        Arc::clone(self.0.by_thread[index as usize].get_or_init(new))
    }
}

impl CounterHandle {
    pub(super) fn store_charge(
        &self,
        key: Key,
        rule: Rule,
        cost: u64,
        shadow: bool,
    ) -> StoreCharge {
        StoreCharge { limit: Arc::clone(&self.identity), rule, key, cost, shadow }
    }

    /// Adjusts a key's usage in memory, and has the key's waiters decided again.
    #[inline]
    pub(super) fn adjust(
        &self,
        key: Key,
        rule: Option<&Rule>,
        adjustment: Adjustment,
        permits: u64,
    ) {
        // A concurrency limit has no use for the time, and reading it costs more than a release.
        let now = if self.is_concurrency { 0 } else { self.env.clock.precise() };
        let has_waiters = self.table.with_shard(key, |shard, hashed| {
            shard.change(hashed, rule, now, Change::Adjust(adjustment, permits));
            shard.backlog(key).is_some()
        });
        if has_waiters && let Some(waiters) = self.env.waiters.upgrade() {
            waiters.notify((self.table.id, key));
        }
    }

    pub(super) fn adjust_in_store(
        &self,
        key: Key,
        rule: Option<&Rule>,
        adjustment: Adjustment,
        permits: u64,
    ) {
        if let Some(store) = &self.env.store {
            let config = self.table.config();
            let charge =
                self.store_charge(key, *rule.unwrap_or(&config.rule), permits, config.shadow);
            store.adjust(charge, adjustment);
        }
    }
}

/// Two counters are equal if they share their usage.
impl PartialEq for Counter {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
