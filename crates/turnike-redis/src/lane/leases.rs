//! The concurrency permits that this process holds.
//!
//! Redis is told totals, never differences, so whatever a lost call or a restart leaves there is put
//! right by the next call. A total is exact because only one call with leases is out at a time.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashMap;
use turnike_core::{
    Algorithm,
    key::Key,
    store::{Rule, StoreCharge},
};

type Id = (Arc<str>, Key);

#[derive(Debug, Default)]
pub(super) struct Leases {
    entries: HashMap<Id, Entry>,
    /// The keys whose totals Redis should hear.
    due: VecDeque<Id>,
}

#[derive(Debug)]
struct Entry {
    rule: Rule,
    held: u64,
    is_due: bool,
}

pub(crate) fn is_leased(charge: &StoreCharge) -> bool {
    charge.rule.algorithm == Algorithm::Concurrency
}

fn id(charge: &StoreCharge) -> Id {
    (Arc::clone(&charge.limit), charge.key)
}

impl Leases {
    fn entry(&mut self, charge: &StoreCharge) -> &mut Entry {
        self.entries.entry(id(charge)).or_insert(Entry {
            rule: charge.rule,
            held: 0,
            is_due: false,
        })
    }

    pub(super) fn acquired(&mut self, charge: &StoreCharge) {
        if charge.cost > 0 {
            self.entry(charge).held += charge.cost;
        }
    }

    pub(super) fn released(&mut self, charge: &StoreCharge) {
        let entry = self.entry(charge);
        entry.held = entry.held.saturating_sub(charge.cost);
        self.doubt(charge);
    }

    /// Notes that Redis may have another total for this key.
    pub(super) fn doubt(&mut self, charge: &StoreCharge) {
        if !std::mem::replace(&mut self.entry(charge).is_due, true) {
            self.due.push_back(id(charge));
        }
    }

    pub(super) fn renew_all(&mut self) {
        for (id, entry) in self.entries.iter_mut().filter(|(_, entry)| !entry.is_due) {
            entry.is_due = true;
            self.due.push_back(id.clone());
        }
    }

    pub(super) fn is_any_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// A charge of all that is held on the key of `charge`.
    pub(super) fn total(&self, charge: &StoreCharge) -> StoreCharge {
        let (limit, key) = id(charge);
        let held = self.entries.get(&(Arc::clone(&limit), key)).map_or(0, |entry| entry.held);
        StoreCharge::new(limit, charge.rule, key, held)
    }

    /// The total of a key that is due, which it then no longer is.
    pub(super) fn next_due(&mut self) -> Option<StoreCharge> {
        let id = self.due.pop_front()?;
        let entry = self.entries.get_mut(&id)?;
        entry.is_due = false;
        let total = StoreCharge::new(Arc::clone(&id.0), entry.rule, id.1, entry.held);
        if total.cost == 0 {
            self.entries.remove(&id);
        }
        Some(total)
    }
}
