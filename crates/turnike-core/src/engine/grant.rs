//! What an admitted request still holds or can get back.

use std::{borrow::Borrow, sync::Arc};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{
    Claim, Counter,
    claim::{Charged, Found},
};
use crate::{
    key::Key,
    memory::Change,
    store::{Adjustment, Stamp},
};

/// The receipts of an admitted request: its concurrency permits, which return when this is
/// dropped, and its [refundable](Claim::refundable) charges.
#[derive(Debug, Default)]
pub struct Grant {
    receipts: SmallVec<[Receipt; 1]>,
    trailing: Option<Arc<Trailing>>,
}

#[derive(Debug)]
struct Receipt {
    counter: Counter,
    key: Key,
    cost: u64,
    stamp: Stamp,
    store_stamp: Stamp,
    tag: usize,
    charged: Charged,
    is_shadow: bool,
}

/// Shadow charges that went to the store after the request was let through, so as not to delay it.
#[derive(Debug)]
pub(super) struct Trailing {
    tags: Vec<usize>,
    state: Mutex<TrailingState>,
}

#[derive(Debug)]
enum TrailingState {
    /// The costs that were settled meanwhile, by tag.
    Unanswered(Vec<(usize, u64)>),
    Answered(Grant),
}

impl Grant {
    /// The receipts that were asked for.
    #[inline]
    pub(super) fn of<C: Borrow<Counter>>(claims: &[Claim<C>]) -> Self {
        let is_kept = |claim: &Claim<C>| claim.is_refundable || claim.counter().is_concurrency();
        if claims.iter().any(is_kept) { Self::keeping(claims, is_kept) } else { Self::default() }
    }

    pub(super) fn keeping<C: Borrow<Counter>>(
        claims: &[Claim<C>],
        is_kept: impl Fn(&Claim<C>) -> bool,
    ) -> Self {
        let mut grant = Self::default();
        for claim in
            claims.iter().filter(|claim| claim.found.charged != Charged::Nowhere && is_kept(claim))
        {
            let Claim { key, cost, tag, .. } = *claim;
            let Found { charged, store_stamp, is_shadow, .. } = claim.found;
            let (counter, stamp) = (claim.counter().clone(), claim.reading.stamp);
            grant.receipts.push(Receipt {
                counter,
                key,
                cost,
                stamp,
                store_stamp,
                tag,
                charged,
                is_shadow,
            });
        }
        grant
    }

    pub(super) fn trailed_by(self, trailing: Option<Arc<Trailing>>) -> Self {
        Self { trailing, ..self }
    }

    /// Whether there is nothing to hold or to settle.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.receipts.is_empty() && self.trailing.is_none()
    }

    /// Whether dropping it may release a concurrency permit.
    pub fn holds_permits(&self) -> bool {
        self.trailing.is_some()
            || self.receipts.iter().any(|receipt| receipt.counter.is_concurrency())
    }

    /// Whether it holds a permit that others may be refused for.
    pub fn holds_enforced_permits(&self) -> bool {
        self.receipts.iter().any(|receipt| receipt.counter.is_concurrency() && !receipt.is_shadow)
    }

    /// Settles each rate charge for whose [tag](Claim::tag) `true_cost` gives a cost; 0 is a full
    /// refund. A charge is settled once, and later calls pass over it.
    pub fn settle(&mut self, true_cost: impl Fn(usize) -> Option<u64>) {
        self.settle_by(&true_cost);
    }

    fn settle_by(&mut self, true_cost: &dyn Fn(usize) -> Option<u64>) {
        self.receipts.retain(|receipt| {
            let cost = true_cost(receipt.tag).filter(|_| !receipt.counter.is_concurrency());
            cost.inspect(|&cost| receipt.settle(cost)).is_none()
        });
        if let Some(trailing) = &self.trailing {
            match &mut *trailing.state.lock() {
                TrailingState::Answered(grant) => grant.settle_by(true_cost),
                TrailingState::Unanswered(settled) => {
                    settled.extend(
                        trailing.tags.iter().filter_map(|&tag| Some((tag, true_cost(tag)?))),
                    );
                }
            }
        }
    }

    /// Undoes the admission of a request that did not run after all.
    pub fn give_back(mut self) {
        self.receipts.iter().for_each(|receipt| receipt.counter.uncount_admission(&receipt.key));
        self.settle(|_| Some(0));
    }
}

impl Receipt {
    fn settle(&self, true_cost: u64) {
        let is_refund = true_cost < self.cost;
        if true_cost == self.cost || (is_refund && self.charged == Charged::Cell) {
            return;
        }
        let difference = true_cost.abs_diff(self.cost);
        let adjustment =
            |stamp| if is_refund { Adjustment::Refund { stamp } } else { Adjustment::Add };
        if self.charged == Charged::Store {
            self.counter.amend_in_store(self.key, adjustment(self.store_stamp), difference);
        }
        self.counter.change(&self.key, Change::Amend(adjustment(self.stamp), difference));
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if self.counter.is_concurrency() {
            self.settle(0);
        }
    }
}

impl Trailing {
    pub(super) fn new(tags: Vec<usize>) -> Arc<Self> {
        Arc::new(Self { tags, state: Mutex::new(TrailingState::Unanswered(Vec::new())) })
    }

    pub(super) fn answer(&self, mut grant: Grant) {
        let mut state = self.state.lock();
        if let TrailingState::Unanswered(settled) = &*state {
            grant.settle(|tag| {
                settled.iter().find(|(other, _)| *other == tag).map(|(_, cost)| *cost)
            });
        }
        *state = TrailingState::Answered(grant);
    }
}
