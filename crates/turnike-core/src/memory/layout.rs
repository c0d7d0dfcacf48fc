//! Where a table's keys go, and how many of them it may keep.

use std::{
    hash::Hasher,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use foldhash::{SharedSeed, fast::FoldHasher};
use siphasher::sip::SipHasher13;

use crate::key::{Key, secret};

/// A shard's share of `max_keys`. It is small because growing or sweeping a shard holds its lock. A
/// shard's hash table doubles at 3,584 keys, and a shard that expects 3,400 rarely gets that many.
pub(super) const KEYS_PER_SHARD: usize = 3400;

/// What the shards of one table have in common.
pub(super) struct Layout {
    seed: u64,
    shared_seed: SharedSeed,
    pub(super) shards: usize,
    pub(super) cells_per_shard: usize,
    pub(super) max_keys: AtomicUsize,
    cell_hasher: SipHasher13,
    tracked_keys: Box<TrackedKeys>,
}

/// Every insertion writes this count, so it stays off the cache lines that every decision reads.
#[repr(align(128))]
struct TrackedKeys(AtomicUsize);

/// A key with its hash in one table.
#[derive(Clone, Copy)]
pub(crate) struct HashedKey<'a> {
    pub(super) key: Key,
    pub(super) hash: u64,
    pub(super) layout: &'a Layout,
}

impl HashedKey<'_> {
    /// The number of the key's shard. It uses bits of the hash that the shard's own table does not.
    #[inline]
    pub(crate) fn shard(&self) -> usize {
        ((u64::from((self.hash >> 24) as u32) * self.layout.shards as u64) >> 32) as usize
    }

    /// The key's overflow cell. Keys in one cell share a budget, so no client may predict it.
    pub(super) fn cell(&self) -> usize {
        self.layout.cell_hasher.hash(&self.key.to_bytes()) as usize % self.layout.cells_per_shard
    }
}

impl Layout {
    pub(super) fn new(max_keys: usize) -> Self {
        let shards = max_keys.div_ceil(KEYS_PER_SHARD).clamp(64, 1 << 14);
        Self {
            seed: secret(),
            shared_seed: SharedSeed::from_u64(secret()),
            shards,
            cells_per_shard: max_keys.div_ceil(shards),
            max_keys: AtomicUsize::new(max_keys),
            cell_hasher: SipHasher13::new_with_keys(secret(), secret()),
            tracked_keys: Box::new(TrackedKeys(AtomicUsize::new(0))),
        }
    }

    /// The hash only places a key. Two keys are the same only if all their bytes are equal.
    #[inline]
    pub(super) fn hash(&self, key: Key) -> HashedKey<'_> {
        let mut hasher = FoldHasher::with_seed(self.seed, &self.shared_seed);
        hasher.write_u128(key.0);
        if !key.is_narrow() {
            hasher.write_u128(key.1);
        }
        HashedKey { key, hash: hasher.finish(), layout: self }
    }

    /// Counts one more tracked key, unless `max_keys` are tracked already.
    pub(super) fn reserve_entry(&self) -> bool {
        let max_keys = self.max_keys.load(Relaxed);
        let add_one = |tracked| (tracked < max_keys).then_some(tracked + 1);
        self.tracked_keys.0.fetch_update(Relaxed, Relaxed, add_one).is_ok()
    }

    pub(super) fn free_entries(&self, count: usize) {
        self.tracked_keys.0.fetch_sub(count, Relaxed);
    }

    /// Whether the table is nearly empty, so that frequent sweeps would not pay.
    pub(super) fn is_sparse(&self) -> bool {
        self.tracked_keys.0.load(Relaxed) < self.max_keys.load(Relaxed) / 1000
    }
}
