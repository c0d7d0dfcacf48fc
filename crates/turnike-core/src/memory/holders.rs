//! The keys of one shard that hold concurrency permits. A key is here from its first permit to its
//! last, so these need no sweep and no overflow cells.

use hashbrown::HashTable;

use super::{HashedKey, layout::Layout};
use crate::{algorithm::Held, key::Key};

/// An empty table with room for more keys than this is freed.
const KEPT_CAPACITY: usize = 64;

pub(super) struct Holders {
    /// An inline slot for one key, which is all that most shards need. It is free while it holds no
    /// permits.
    first: (PackedKey, Held),
    others: HashTable<(Key, Held)>,
}

/// A key without its alignment, which would pad every shard.
#[derive(Clone, Copy)]
#[repr(Rust, packed(8))]
struct PackedKey(Key);

impl Holders {
    pub(super) fn new() -> Self {
        Self { first: (PackedKey(Key::EVERYONE), Held::default()), others: HashTable::new() }
    }

    /// Runs `change` on the key's permits, and forgets the key if it is left with none.
    #[inline(always)]
    pub(super) fn update<T>(
        &mut self,
        key: HashedKey<'_>,
        change: impl FnOnce(&mut Held) -> T,
    ) -> T {
        if self.first.1.is_empty() && self.others.is_empty() {
            self.first.0 = PackedKey(key.key);
        }
        let is_first = !self.first.1.is_empty() || self.others.is_empty();
        let is_first = is_first && { self.first.0.0 } == key.key;
        let held = if is_first { &mut self.first.1 } else { self.other(key.key, key.layout) };
        let result = change(held);
        if !is_first && held.is_empty() {
            self.forget_other(key.key, key.hash);
        }
        result
    }

    /// The permits of a key that is not in the first slot. A new key gets that slot if it is free.
    #[cold]
    fn other(&mut self, key: Key, layout: &Layout) -> &mut Held {
        let key = layout.hash(key);
        let rehash = |(other, _): &(Key, Held)| layout.hash(*other).hash;
        match self.others.find_entry(key.hash, |(other, _)| *other == key.key) {
            Ok(entry) => &mut entry.into_mut().1,
            Err(_) if self.first.1.is_empty() => {
                self.first.0 = PackedKey(key.key);
                &mut self.first.1
            }
            Err(absent) => {
                let new = (key.key, Held::default());
                &mut absent.into_table().insert_unique(key.hash, new, rehash).into_mut().1
            }
        }
    }

    #[cold]
    fn forget_other(&mut self, key: Key, hash: u64) {
        if let Ok(entry) = self.others.find_entry(hash, |(other, _)| *other == key) {
            entry.remove();
        }
        if self.others.is_empty() && self.others.capacity() > KEPT_CAPACITY {
            self.others = HashTable::new();
        }
    }

    pub(super) fn contains(&mut self, key: HashedKey<'_>) -> bool {
        self.update(key, |held| !held.is_empty())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Key, &Held)> {
        let first = Some((self.first.0.0, &self.first.1)).filter(|(_, held)| !held.is_empty());
        first.into_iter().chain(self.others.iter().map(|(key, held)| (*key, held)))
    }
}
