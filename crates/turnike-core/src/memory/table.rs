//! All that one limit keeps in memory: its config, its keys in shards, and its statistics.

use std::{
    fmt, mem,
    ops::DerefMut,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use super::{HashedKey, Lock, Shard, layout::Layout};
use crate::{Stats, WaitTimes, clock::Nanos, config::LimitConfig, key::Key, sync::Mutex};

pub(crate) struct Table {
    /// The table's number in its engine. A decision locks tables in the order of their numbers.
    pub(crate) id: u64,
    pub(super) layout: Layout,
    /// A decision needs these two facts from the config before it takes any lock.
    needs_fine_clock: AtomicBool,
    is_local: AtomicBool,
    /// The list and each shard are made on first use, so that thousands of limits cost little.
    shards: OnceLock<Box<[ShardSlot]>>,
    /// This lock is held while a shard is made. The thread may hold another shard's lock then, so
    /// no shard may be locked under this one.
    config: Mutex<LimitConfig>,
    waits: Mutex<WaitTimes>,
}

type ShardSlot = OnceLock<Box<Lock<Shard>>>;

impl Table {
    pub(crate) fn new(id: u64, config: LimitConfig, max_keys: usize) -> Self {
        Self {
            id,
            layout: Layout::new(max_keys),
            needs_fine_clock: config.rule.needs_fine_clock().into(),
            is_local: config.local.into(),
            shards: OnceLock::new(),
            config: Mutex::new(config),
            waits: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn needs_fine_clock(&self) -> bool {
        self.needs_fine_clock.load(Relaxed)
    }

    #[inline]
    pub(crate) fn is_local(&self) -> bool {
        self.is_local.load(Relaxed)
    }

    #[inline]
    pub(crate) fn hash(&self, key: Key) -> HashedKey<'_> {
        self.layout.hash(key)
    }

    /// Locks the shard that holds `key`.
    #[inline]
    pub(crate) fn lock(&self, key: HashedKey<'_>) -> impl DerefMut<Target = Shard> + use<'_> {
        let index = key.shard();
        let made = self.shards.get().and_then(|slots| slots[index].get());
        made.map_or_else(|| self.make_shard(index), |shard| &**shard).lock()
    }

    /// Runs `act` on the key's shard, which is locked meanwhile.
    #[inline]
    pub(crate) fn with_shard<T>(
        &self,
        key: Key,
        act: impl FnOnce(&mut Shard, HashedKey<'_>) -> T,
    ) -> T {
        let key = self.hash(key);
        act(&mut self.lock(key), key)
    }

    #[cold]
    fn make_shard(&self, index: usize) -> &Lock<Shard> {
        let config = self.config.lock();
        let empty = || (0..self.layout.shards).map(|_| ShardSlot::new()).collect();
        self.shards.get_or_init(empty)[index].get_or_init(|| Lock::new(Shard::new(*config)).into())
    }

    /// A slot for each shard, or none at all before the table's first use.
    pub(super) fn slots(&self) -> &[ShardSlot] {
        self.shards.get().map_or(&[], |slots| slots)
    }

    pub(crate) fn config(&self) -> LimitConfig {
        *self.config.lock()
    }

    pub(crate) fn set_config(&self, config: LimitConfig, now: Nanos) {
        if mem::replace(&mut *self.config.lock(), config) == config {
            return;
        }
        for shard in self.slots().iter().filter_map(OnceLock::get) {
            // The config is read again, so that the later of two changes reaches every shard.
            let mut shard = shard.lock();
            shard.set_config(self.config(), now);
        }
        self.needs_fine_clock.store(config.rule.needs_fine_clock(), Relaxed);
        self.is_local.store(config.local, Relaxed);
    }

    pub(crate) fn set_max_keys(&self, max_keys: usize) {
        self.layout.max_keys.store(max_keys, Relaxed);
    }

    pub(crate) fn record_wait(&self, wait: Duration) {
        self.waits.lock().record(wait);
    }

    pub(crate) fn stats(&self) -> Stats {
        let mut stats = Stats { waits: self.waits.lock().clone(), ..Stats::default() };
        for shard in self.slots().iter().filter_map(OnceLock::get) {
            shard.lock().add_to(&mut stats);
        }
        stats
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("id", &self.id).finish_non_exhaustive()
    }
}
