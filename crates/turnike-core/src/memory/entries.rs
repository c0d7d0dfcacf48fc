//! The states of one shard's keys, and the overflow cells for the keys that do not fit.

use std::mem;

use hashbrown::HashTable;

use super::{Home, Layout, Spot};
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

/// Short keys, addresses among them, have a table of their own with smaller entries.
#[derive(Default)]
#[repr(C)]
pub(super) struct Entries<S> {
    narrow: Keyed<2, S>,
    wide: Keyed<4, S>,
    /// Empty until the table first overflows.
    cells: Box<[S]>,
}

#[derive(Default)]
struct Keyed<const WORDS: usize, S>(HashTable<([u64; WORDS], S)>);

impl<const WORDS: usize, S: State> Keyed<WORDS, S> {
    #[inline(always)]
    fn words(spot: Spot<'_>) -> [u64; WORDS] {
        std::array::from_fn(|index| spot.key.0[index])
    }

    /// Compares word by word: a wider load of a key that was just written would stall.
    #[inline(always)]
    fn is(spot: Spot<'_>) -> impl Fn(&([u64; WORDS], S)) -> bool {
        let words = Self::words(spot);
        move |(other, _)| (0..WORDS).all(|index| other[index] == words[index])
    }

    #[inline(always)]
    fn get(&mut self, spot: Spot<'_>) -> Option<&mut S> {
        self.0.find_mut(spot.hash, Self::is(spot)).map(|(_, state)| state)
    }

    fn rehash(layout: &Layout) -> impl Fn(&([u64; WORDS], S)) -> u64 + Copy {
        |(words, _)| layout.placer.hash(words)
    }

    fn insert(&mut self, spot: Spot<'_>, state: S) {
        self.0.insert_unique(spot.hash, (Self::words(spot), state), Self::rehash(spot.layout));
    }

    fn sweep(&mut self, layout: &Layout, mut is_idle: impl FnMut(&mut S) -> bool) {
        let rehash = Self::rehash(layout);
        // Judged before the sweep, so that keys which come back every window keep their room.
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
    pub(super) fn get(&mut self, spot: Spot<'_>) -> Option<&mut S> {
        if spot.key.is_narrow() { self.narrow.get(spot) } else { self.wide.get(spot) }
    }

    /// The state of a key without an entry. It may have been counted in a cell, so it has the
    /// cell's.
    pub(super) fn inherited(&self, spot: Spot<'_>) -> S {
        if self.cells.is_empty() {
            S::default()
        } else {
            self.cells[spot.layout.cell(&spot.key)].clone()
        }
    }

    /// Keeps the state of a key without an entry, in a new entry if there is room for one.
    pub(super) fn insert(&mut self, spot: Spot<'_>, state: S) -> Home {
        if spot.layout.reserve_entry() {
            if spot.key.is_narrow() {
                self.narrow.insert(spot, state)
            } else {
                self.wide.insert(spot, state)
            }
            return Home::Entry;
        }
        if self.cells.is_empty() {
            self.cells = vec![S::default(); spot.layout.cells_per_shard].into();
        }
        self.cells[spot.layout.cell(&spot.key)] = state;
        Home::Cell
    }

    /// Drops what equals a new key's state, and returns the number of states looked at.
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
        self.states().for_each(|state| state.convert(from, to, now));
    }

    fn states(&mut self) -> impl Iterator<Item = &mut S> {
        let narrow = self.narrow.0.iter_mut().map(|(_, state)| state);
        narrow.chain(self.wide.0.iter_mut().map(|(_, state)| state)).chain(&mut self.cells)
    }

    pub(super) fn for_each(&mut self, mut visit: impl FnMut(Key, &mut S)) {
        self.narrow.0.iter_mut().for_each(|([a, b], state)| visit(Key([*a, *b, 0, 0]), state));
        self.wide.0.iter_mut().for_each(|(words, state)| visit(Key(*words), state));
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
        Limit, MINUTE,
        algorithm::Fixed,
        config::LimitConfig,
        key::KeyMaker,
        memory::{KEYS_PER_SHARD, Placer, Table},
    };

    #[test]
    fn a_full_shard_whose_keys_turn_over_keeps_its_size_and_its_keys() {
        const STEP: Nanos = 15_000_000_000;
        let terms = LimitConfig::of(&Limit::fixed(1, MINUTE)).unwrap().unwrap();
        let (table, keys) = (Table::new(terms, usize::MAX, Placer::new()), KeyMaker::new(false));
        let batch = |step: u64| {
            let each = KEYS_PER_SHARD as u32 / 4;
            let address = move |index| Ipv4Addr::from_bits(step as u32 * each + index).into();
            (0..each).map(address).map(|address| table.spot(&keys.address(address)))
        };
        let (mut entries, mut sizes) = (Entries::<Fixed>::default(), Vec::new());
        for step in 0..40 {
            entries.sweep(&table.layout, &terms.rule, step * STEP);
            for spot in batch(step) {
                let mut state = Fixed::default();
                state.decide(&terms.rule, step * STEP, 1, |_| true);
                entries.insert(spot, state);
            }
            sizes.push(entries.narrow.0.allocation_size());
        }
        assert_eq!(entries.len(), KEYS_PER_SHARD);
        assert!((36..40).flat_map(batch).all(|spot| entries.get(spot).is_some()));
        assert_eq!(sizes[39], sizes[3]);
    }
}
