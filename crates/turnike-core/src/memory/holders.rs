//! The keys of one shard that hold concurrency permits. A key is here from its first permit to its
//! last, so these need no sweep and no overflow cells.

use hashbrown::HashTable;

use super::Spot;
use crate::{algorithm::Held, key::Key};

/// An empty table with room for more keys than this is freed.
const KEPT_CAPACITY: usize = 64;

#[repr(C)]
pub(super) struct Holders {
    /// Few requests run at once, so most shards need only this. It is free while it holds nothing.
    first: (Key, Held),
    others: HashTable<(Key, Held)>,
}

impl Holders {
    pub(super) fn new() -> Self {
        Self { first: (Key::EVERYONE, Held::default()), others: HashTable::new() }
    }

    #[inline(always)]
    pub(super) fn update<T>(&mut self, spot: Spot<'_>, change: impl FnOnce(&mut Held) -> T) -> T {
        let (key, held) = &mut self.first;
        if held.is_empty() && self.others.is_empty() {
            // Word by word: a wider load of a key that was just written would stall.
            (0..4).for_each(|word| key.0[word] = spot.key.0[word]);
        } else if held.is_empty() || (0..4).any(|word| key.0[word] != spot.key.0[word]) {
            return self.update_other(spot, change);
        }
        change(held)
    }

    #[cold]
    #[inline(never)]
    fn update_other<T>(&mut self, spot: Spot<'_>, change: impl FnOnce(&mut Held) -> T) -> T {
        let rehash = |(key, _): &(Key, Held)| spot.layout.spot(key).hash;
        let mut entry = match self.others.find_entry(spot.hash, |(key, _)| *key == spot.key) {
            Ok(entry) => entry,
            Err(_) if self.first.1.is_empty() => {
                self.first.0 = spot.key;
                return change(&mut self.first.1);
            }
            Err(absent) => {
                absent.into_table().insert_unique(spot.hash, (spot.key, Held::default()), rehash)
            }
        };
        let result = change(&mut entry.get_mut().1);
        if entry.get().1.is_empty() {
            entry.remove();
            if self.others.is_empty() && self.others.capacity() > KEPT_CAPACITY {
                self.others = HashTable::new();
            }
        }
        result
    }

    pub(super) fn contains(&mut self, spot: Spot<'_>) -> bool {
        self.update(spot, |held| !held.is_empty())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &(Key, Held)> {
        [&self.first].into_iter().filter(|(_, held)| !held.is_empty()).chain(&self.others)
    }
}
