//! The states of one shard's keys, and the overflow cells for the keys that do not fit.

use std::{array, mem};

use hashbrown::HashTable;

use super::{HashedKey, layout::Layout};
use crate::{
    algorithm::{Rule, State},
    clock::Nanos,
    key::Key,
};

/// A table is shrunk when at most one in this many of its slots is in use.
const SPARSE: usize = 8;

/// A key keeps its entry this long after a charge, idle or not: a fast bucket is full between most
/// requests, and dropping and making its entry would cost more than its decisions.
const SHORTEST_STAY: Nanos = 1_000_000_000;

/// Where a key's state is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EntryKind {
    /// The key has an entry to itself, or needs none.
    Own,
    /// The table is full, so the key shares an overflow cell with others.
    Overflow,
}

/// The states of one shard's keys. Short keys, such as addresses, have a table of their own with
/// smaller entries.
#[derive(Default)]
#[repr(C)]
pub(super) struct Entries<S> {
    narrow: KeyMap<2, S>,
    wide: KeyMap<4, S>,
    /// The overflow cells, of which there are none until the table is full.
    cells: Box<[S]>,
}

/// A hash table that holds each key as its first `WORDS` words, since 128-bit halves would pad
/// every entry.
#[derive(Default)]
struct KeyMap<const WORDS: usize, S>(HashTable<([u64; WORDS], S)>);

impl<const WORDS: usize, S: State> KeyMap<WORDS, S> {
    #[inline]
    fn key(words: &[u64; WORDS]) -> Key {
        let word = |index: usize| u128::from(words.get(index).copied().unwrap_or(0));
        Key(word(0) | word(1) << 64, word(2) | word(3) << 64)
    }

    #[inline]
    fn get(&mut self, key: HashedKey<'_>) -> Option<&mut S> {
        self.0
            .find_mut(key.hash, move |(words, _)| Self::key(words) == key.key)
            .map(|(_, state)| state)
    }

    fn rehash(layout: &Layout) -> impl Fn(&([u64; WORDS], S)) -> u64 + Copy {
        |(words, _)| layout.hash(Self::key(words)).hash
    }

    fn insert(&mut self, key: HashedKey<'_>, state: S) {
        let Key(head, tail) = key.key;
        let words = array::from_fn(|index| [head, head >> 64, tail, tail >> 64][index] as u64);
        self.0.insert_unique(key.hash, (words, state), Self::rehash(key.layout));
    }

    fn iter_mut(&mut self) -> impl Iterator<Item = (Key, &mut S)> {
        self.0.iter_mut().map(|(words, state)| (Self::key(words), state))
    }

    fn sweep(&mut self, layout: &Layout, mut is_idle: impl FnMut(&mut S) -> bool) {
        let rehash = Self::rehash(layout);
        // The size is judged before the sweep, so that keys which come back every window keep their
        // room.
        let needed = self.0.len().max(SPARSE);
        if self.0.capacity() > needed * SPARSE {
            self.0.shrink_to(needed * 2, rehash);
        }
        let capacity = self.0.capacity();
        self.0.retain(|(_, state)| !is_idle(state));
        // Dropped keys leave tombstones, and a table whose room they use up would double.
        if self.0.capacity() < capacity.min(needed + needed / 16) {
            for entry in mem::replace(&mut self.0, HashTable::with_capacity(needed)) {
                self.0.insert_unique(rehash(&entry), entry, rehash);
            }
        }
    }
}

impl<S: State> Entries<S> {
    #[inline(always)]
    pub(super) fn get(&mut self, key: HashedKey<'_>) -> Option<&mut S> {
        if key.key.is_narrow() { self.narrow.get(key) } else { self.wide.get(key) }
    }

    /// The state of a key without an entry. It is a copy of the key's overflow cell, where the key
    /// may have been counted.
    pub(super) fn inherited(&self, key: HashedKey<'_>) -> S {
        if self.cells.is_empty() { S::default() } else { self.cells[key.cell()].clone() }
    }

    /// Keeps the state of a key without an entry, in a new entry if there is room for one.
    pub(super) fn insert(
        &mut self,
        key: HashedKey<'_>,
        mut state: S,
        rule: &Rule,
        now: Nanos,
    ) -> EntryKind {
        if key.layout.reserve_entry() {
            self.add_entry(key, state);
            return EntryKind::Own;
        }
        if self.cells.is_empty() {
            self.cells = vec![S::default(); key.layout.cells_per_shard].into();
        }
        let cell = &mut self.cells[key.cell()];
        state.share_cell(cell, rule, now);
        *cell = state;
        EntryKind::Overflow
    }

    fn add_entry(&mut self, key: HashedKey<'_>, state: S) {
        if key.key.is_narrow() {
            self.narrow.insert(key, state)
        } else {
            self.wide.insert(key, state)
        }
    }

    /// Drops idle entries and cells, and returns the number of states that it visited.
    pub(super) fn sweep(&mut self, layout: &Layout, rule: &Rule, now: Nanos) -> usize {
        let idle_since = now.saturating_sub(SHORTEST_STAY.saturating_sub(rule.life_of_a_permit()));
        let is_idle = |state: &mut S| state.is_idle(rule, idle_since);
        let (entries, cells) = (self.len(), self.cells.len());
        self.narrow.sweep(layout, is_idle);
        self.wide.sweep(layout, is_idle);
        if self.len() < entries {
            layout.free_entries(entries - self.len());
        }
        if self.cells.iter().all(|cell| cell.is_idle(rule, now)) {
            self.cells = Box::default();
        }
        entries + cells
    }

    pub(super) fn convert(&mut self, from: &Rule, to: &Rule, now: Nanos) {
        self.iter_mut().for_each(|(_, state)| state.convert(from, to, now));
        self.cells.iter_mut().for_each(|cell| cell.convert(from, to, now));
    }

    /// The same keys and cells, with each state replaced by `change` of it.
    pub(super) fn map<T: State>(
        &mut self,
        layout: &Layout,
        change: impl Fn(&S) -> T,
    ) -> Entries<T> {
        let mut changed =
            Entries { cells: self.cells.iter().map(&change).collect(), ..Entries::default() };
        self.iter_mut().for_each(|(key, state)| changed.add_entry(layout.hash(key), change(state)));
        changed
    }

    /// The keys that have an entry, and their states.
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (Key, &mut S)> {
        self.narrow.iter_mut().chain(self.wide.iter_mut())
    }

    pub(super) fn len(&self) -> usize {
        self.narrow.0.len() + self.wide.0.len()
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;
    use crate::{
        Limit, MINUTE, algorithm::Fixed, config::LimitConfig, key::KeyMaker,
        memory::layout::KEYS_PER_SHARD,
    };

    #[test]
    fn a_full_shard_whose_keys_turn_over_keeps_its_size_and_its_keys() {
        const STEP: Nanos = 15_000_000_000;
        let rule = LimitConfig::of(&Limit::fixed(1, MINUTE)).unwrap().unwrap().rule;
        let (layout, keys) = (Layout::new(usize::MAX), KeyMaker::new(false));
        let batch = |step: u64| {
            let each = KEYS_PER_SHARD as u32 / 4;
            let address = move |index| Ipv4Addr::from_bits(step as u32 * each + index).into();
            (0..each).map(address).map(|address| layout.hash(keys.address(address)))
        };
        let (mut entries, mut sizes) = (Entries::<Fixed>::default(), Vec::new());
        for step in 0..40 {
            entries.sweep(&layout, &rule, step * STEP);
            for key in batch(step) {
                let mut state = Fixed::default();
                state.decide(&rule, step * STEP, 1, true);
                entries.insert(key, state, &rule, step * STEP);
            }
            sizes.push(entries.narrow.0.allocation_size());
        }
        assert_eq!(entries.len(), KEYS_PER_SHARD);
        assert!((36..40).flat_map(batch).all(|key| entries.get(key).is_some()));
        assert_eq!(sizes[39], sizes[3]);
    }
}
