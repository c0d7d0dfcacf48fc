//! The memory store: one sharded table of keys for each limit.

mod entries;
mod holders;
mod lock;
mod shard;
mod sweep;

use std::{
    fmt,
    hash::Hasher,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use foldhash::{SharedSeed, fast::FoldHasher};
pub(crate) use lock::Guard;
use lock::Lock;
use parking_lot::Mutex;
use siphasher::sip::SipHasher13;

pub(crate) use shard::{Backlog, Change, Home, Shard};
pub(crate) use sweep::Sweeper;

use crate::{
    Stats,
    clock::Nanos,
    config::LimitConfig,
    key::{Key, secret},
};

/// A shard's share of `max_keys`. Growing or sweeping a shard holds its lock, so it stays small. Its
/// table would double at 3,584 keys, which chance rarely takes a share to, so a full one has little
/// room to spare.
const KEYS_PER_SHARD: usize = 3400;

pub(crate) struct Table {
    /// The list and each shard are made on first use, so that thousands of limits cost little.
    shards: OnceLock<Box<[Slot]>>,
    shard_count: usize,
    layout: Layout,
    /// Held while a shard is made. A thread may hold another shard's lock then, so none is ever
    /// taken under this one.
    terms: Mutex<LimitConfig>,
}

type Slot = OnceLock<Box<Stripe>>;

/// A shard, on cache lines of its own.
#[repr(align(64))]
struct Stripe {
    shard: Lock<Shard>,
}

/// What the shards of a table have in common: where keys go, and how many may be kept.
pub(crate) struct Layout {
    placer: Placer,
    cell_hasher: SipHasher13,
    cells_per_shard: usize,
    max_keys: AtomicUsize,
    tracked: Box<Tracked>,
}

/// Written on every insertion, so kept off the cache lines that every decision reads.
#[repr(align(128))]
struct Tracked(AtomicUsize);

/// A key with its hash in one table.
#[derive(Clone, Copy)]
pub(crate) struct Spot<'a> {
    key: Key,
    hash: u64,
    layout: &'a Layout,
}

/// Hashes keys to place their entries. Identity is always decided by comparing whole keys.
///
/// An engine's tables all have the same one, so that a chain hashes its key once.
#[derive(Clone)]
pub(crate) struct Placer {
    seed: u64,
    shared_seed: SharedSeed,
}

impl Placer {
    pub(crate) fn new() -> Self {
        Self { seed: secret(), shared_seed: SharedSeed::from_u64(secret()) }
    }

    #[inline(always)]
    fn hash(&self, words: &[u64]) -> u64 {
        let mut hasher = FoldHasher::with_seed(self.seed, &self.shared_seed);
        for pair in words.chunks_exact(2) {
            hasher.write_u128(u128::from(pair[0]) | u128::from(pair[1]) << 64);
        }
        hasher.finish()
    }
}

impl Layout {
    #[inline(always)]
    fn spot(&self, key: &Key) -> Spot<'_> {
        let placer = &self.placer;
        let hash = if key.is_narrow() { placer.hash(&key.0[..2]) } else { placer.hash(&key.0) };
        Spot { key: *key, hash, layout: self }
    }

    /// Keys in one cell share a budget, so the choice must be one that no client can predict.
    fn cell(&self, key: &Key) -> usize {
        self.cell_hasher.hash(&key.to_bytes()) as usize % self.cells_per_shard
    }

    fn reserve_entry(&self) -> bool {
        let max_keys = self.max_keys.load(Relaxed);
        self.tracked.0.fetch_update(Relaxed, Relaxed, |n| (n < max_keys).then_some(n + 1)).is_ok()
    }

    fn free_entries(&self, count: usize) {
        self.tracked.0.fetch_sub(count, Relaxed);
    }
}

impl Table {
    pub(crate) fn new(terms: LimitConfig, max_keys: usize, placer: Placer) -> Self {
        let shards = max_keys.div_ceil(KEYS_PER_SHARD).clamp(64, 1 << 14);

        Self {
            shards: OnceLock::new(),
            shard_count: shards,
            terms: Mutex::new(terms),
            layout: Layout {
                placer,
                cell_hasher: SipHasher13::new_with_keys(secret(), secret()),
                cells_per_shard: max_keys.div_ceil(shards),
                max_keys: AtomicUsize::new(max_keys),
                tracked: Box::new(Tracked(AtomicUsize::new(0))),
            },
        }
    }

    #[inline(always)]
    pub(crate) fn spot(&self, key: &Key) -> Spot<'_> {
        self.layout.spot(key)
    }

    /// The same key's spot in this table, from that in another of the engine's.
    #[inline(always)]
    pub(crate) fn same_spot(&self, other: Spot<'_>) -> Spot<'_> {
        Spot { key: other.key, hash: other.hash, layout: &self.layout }
    }

    /// Uses bits of the hash that the shard's own table does not.
    #[inline]
    pub(crate) fn shard_index(&self, spot: Spot<'_>) -> usize {
        ((u64::from((spot.hash >> 24) as u32) * self.shard_count as u64) >> 32) as usize
    }

    #[inline(always)]
    pub(crate) fn lock(&self, spot: Spot<'_>) -> Guard<'_, Shard> {
        let index = self.shard_index(spot);
        let made = self.shards.get().and_then(|slots| slots[index].get());
        made.map_or_else(|| self.make_shard(index), |stripe| &**stripe).shard.lock()
    }

    #[cold]
    fn make_shard(&self, index: usize) -> &Stripe {
        let terms = self.terms.lock();
        let slots =
            self.shards.get_or_init(|| (0..self.shard_count).map(|_| Slot::new()).collect());
        slots[index].get_or_init(|| Box::new(Stripe { shard: Lock::new(Shard::new(*terms)) }))
    }

    /// None before the first use.
    fn slots(&self) -> &[Slot] {
        self.shards.get().map_or(&[], |slots| slots)
    }

    fn stripes(&self) -> impl Iterator<Item = &Stripe> {
        self.slots().iter().filter_map(|slot| slot.get().map(|stripe| &**stripe))
    }

    /// Whether its keys are too few to be worth a pass over all shards, or to crowd out any.
    fn is_sparse(&self) -> bool {
        self.layout.tracked.0.load(Relaxed) < self.layout.max_keys.load(Relaxed) / 1000
    }

    pub(crate) fn terms(&self) -> LimitConfig {
        *self.terms.lock()
    }

    #[inline]
    pub(crate) fn count_refusal(&self, key: &Key) {
        self.lock(self.spot(key)).refused += 1;
    }

    pub(crate) fn set_terms(&self, terms: LimitConfig, now: Nanos) {
        let previous = std::mem::replace(&mut *self.terms.lock(), terms);
        if previous != terms {
            for stripe in self.stripes() {
                // Read again, so that the later of two changes at once reaches every shard.
                let mut shard = stripe.shard.lock();
                shard.set_terms(self.terms(), now);
            }
        }
    }

    pub(crate) fn set_max_keys(&self, max_keys: usize) {
        self.layout.max_keys.store(max_keys, Relaxed);
    }

    pub(crate) fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        for stripe in self.stripes() {
            stripe.shard.lock().add_to(&mut stats);
        }
        stats
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("tracked", &self.layout.tracked.0).finish_non_exhaustive()
    }
}
