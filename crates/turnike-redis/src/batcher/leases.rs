//! The concurrency permits that this process holds.
//!
//! Redis is sent totals and never differences, so the next call corrects whatever a lost call or a
//! restart has left there. A total is exact because only one batch with leases is out at a time.

use std::{collections::VecDeque, mem, sync::Arc};

use foldhash::HashMap;
use turnike_core::{
    key::Key,
    store::{Availability, LimitStatus, StoreCharge, StoreRequest},
};

use super::job::is_leased;
use crate::script::is_granted;

/// A limit's identity and a key.
type LeaseId = (Arc<str>, Key);

#[derive(Debug, Default)]
pub(super) struct Leases {
    entries: HashMap<LeaseId, LeaseEntry>,
    /// The keys whose totals must be sent to Redis, oldest first.
    due: VecDeque<LeaseId>,
}

#[derive(Debug)]
struct LeaseEntry {
    /// A charge whose cost is all that is held on the key.
    total: StoreCharge,
    is_due: bool,
}

impl Leases {
    /// Notes the permits that a request was granted. If its caller has timed out, they are not
    /// held, so Redis must be sent a total without them.
    pub(super) fn record(
        &mut self,
        request: &StoreRequest,
        statuses: &[LimitStatus],
        is_awaited: bool,
    ) {
        if !is_granted(request, statuses) {
            return;
        }
        for (charge, status) in request.charges.iter().zip(statuses) {
            match is_leased(charge) && charge.cost > 0 && status.availability == Availability::Now {
                true if is_awaited => self.entry(charge).total.cost += charge.cost,
                true => self.mark_due(charge),
                false => {}
            }
        }
    }

    pub(super) fn release(&mut self, charge: &StoreCharge) {
        let total = &mut self.entry(charge).total;
        total.cost = total.cost.saturating_sub(charge.cost);
        self.mark_due(charge);
    }

    /// Has a key's total sent again, because Redis may have a different one.
    pub(super) fn mark_due(&mut self, charge: &StoreCharge) {
        if !mem::replace(&mut self.entry(charge).is_due, true) {
            self.due.push_back(id(charge));
        }
    }

    pub(super) fn mark_all_due(&mut self) {
        for (id, entry) in self.entries.iter_mut().filter(|(_, entry)| !entry.is_due) {
            entry.is_due = true;
            self.due.push_back(id.clone());
        }
    }

    pub(super) fn is_any_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// Takes the total that has been due the longest. A key with nothing held is then forgotten.
    pub(super) fn pop_due(&mut self) -> Option<StoreCharge> {
        let id = self.due.pop_front()?;
        let entry = self.entries.get_mut(&id)?;
        entry.is_due = false;
        let total = entry.total.clone();
        if total.cost == 0 {
            self.entries.remove(&id);
        }
        Some(total)
    }

    /// A charge of all that is held on the key of `charge`.
    pub(super) fn total(&self, charge: &StoreCharge) -> StoreCharge {
        with_cost(charge, self.entries.get(&id(charge)).map_or(0, |entry| entry.total.cost))
    }

    fn entry(&mut self, charge: &StoreCharge) -> &mut LeaseEntry {
        let new = || LeaseEntry { total: with_cost(charge, 0), is_due: false };
        self.entries.entry(id(charge)).or_insert_with(new)
    }
}

pub(super) fn id(charge: &StoreCharge) -> LeaseId {
    (Arc::clone(&charge.limit), charge.key)
}

fn with_cost(charge: &StoreCharge, cost: u64) -> StoreCharge {
    StoreCharge::new(Arc::clone(&charge.limit), charge.rule, charge.key, cost)
}
