//! How the places in the queues are shared among clients.

use std::collections::BTreeSet;

use hashbrown::HashMap;

use crate::key::Key;

/// The tickets that each client holds.
#[derive(Default)]
pub(super) struct Shares {
    tickets: HashMap<Key, BTreeSet<u64>>,
    by_size: BTreeSet<(usize, Key)>,
    total: usize,
}

impl Shares {
    pub(super) fn total(&self) -> usize {
        self.total
    }

    pub(super) fn insert(&mut self, client: Key, ticket: u64) {
        self.change(client, |tickets| tickets.insert(ticket));
    }

    pub(super) fn remove(&mut self, client: Key, ticket: u64) {
        self.change(client, |tickets| tickets.remove(&ticket));
    }

    /// The tickets of the client that holds most, unless giving one to `newcomer` would only swap
    /// their roles.
    pub(super) fn giving_way_to(&self, newcomer: Key) -> Option<&BTreeSet<u64>> {
        let held = self.tickets.get(&newcomer).map_or(0, BTreeSet::len);
        let (_, largest) = self.by_size.last().filter(|(size, _)| *size > held + 1)?;
        self.tickets.get(largest)
    }

    fn change(&mut self, client: Key, change: impl FnOnce(&mut BTreeSet<u64>) -> bool) {
        let tickets = self.tickets.entry(client).or_default();
        let before = tickets.len();
        if change(tickets) {
            self.total = self.total + tickets.len() - before;
            self.by_size.remove(&(before, client));
            self.by_size.extend((!tickets.is_empty()).then_some((tickets.len(), client)));
        }
        if tickets.is_empty() {
            self.tickets.remove(&client);
        }
    }
}
