//! The one handle for what an admitted request holds or can get back.

use std::{cell::RefCell, mem::ManuallyDrop, sync::Arc};

use super::{
    Charge,
    charge::{ChargedIn, Findings},
    counter::CounterHandle,
};
use crate::{
    Quota,
    algorithm::{Adjustment, Rule, Stamp},
    key::Key,
    memory::EntryKind,
    sync::Mutex,
};

/// The most emptied [`Receipts`] that a thread keeps.
const SPARES: usize = 64;

thread_local! {
    /// A grant is moved often, so its receipts are boxed. Reusing the boxes keeps decisions from
    /// allocating.
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    static SPARE: RefCell<Vec<Box<Receipts>>> = const { RefCell::new(Vec::new()) };
}

/// An admitted request's concurrency permits, which return when this is dropped, and the receipts
/// of its [refundable](Charge::is_refundable) charges.
#[derive(Debug, Default)]
pub struct Grant {
    /// This is dropped by hand, so that dropping a grant without receipts is one inline test.
    receipts: ManuallyDrop<Option<Box<Receipts>>>,
    quota: Option<Quota>,
}

#[derive(Debug, Default)]
struct Receipts {
    made: Vec<Receipt>,
    /// The counter of each receipt. They are kept apart so that a receipt is plain data, which is
    /// cheap to write.
    counters: Vec<Arc<CounterHandle>>,
    deferred: Option<Arc<Deferred>>,
}

/// A charge that was made.
#[derive(Clone, Copy, Debug)]
struct Receipt {
    key: Key,
    cost: u64,
    rule: Option<Rule>,
    label: ReceiptLabel,
    stamp: Stamp,
    store_stamp: Stamp,
    charged: ChargedIn,
    is_shadow: bool,
    is_concurrency: bool,
    is_settled: bool,
}

/// The fields by which a caller picks the receipts to settle or refund.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct ReceiptLabel {
    tag: usize,
    is_weighted: bool,
}

/// Shadow charges that went to the store after the request was let through, so as not to delay it.
#[derive(Debug)]
pub(super) struct Deferred(Mutex<DeferredState>);

#[derive(Debug)]
enum DeferredState {
    /// The store has not responded yet. Each charge is listed with its true cost, if it has been
    /// settled meanwhile.
    Sent(Vec<(ReceiptLabel, Option<u64>)>),
    Made(Grant),
}

impl Grant {
    /// The grant for charges that were just made. With `keeps_all`, it can be
    /// [cancelled](Self::cancel) even if they are not refundable.
    pub(super) fn new(charges: &[Charge<'_>], keeps_all: bool) -> Self {
        let mut grant = Self::default();
        charges.iter().for_each(|charge| grant.add(charge, keeps_all));
        grant
    }

    /// Takes a charge's quota into account, and keeps its receipt if that may be needed.
    #[inline(always)]
    pub(super) fn add(&mut self, charge: &Charge<'_>, keeps_all: bool) {
        if let Some(quota) = charge.quota() {
            self.quota = Some(self.quota.map_or(quota, |tightest| tightest.tighter(quota)));
        }
        let Findings { charged: Some(charged), store_stamp, is_shadow, .. } = charge.findings
        else {
            return;
        };
        if keeps_all || charge.is_refundable || charge.is_concurrency {
            let mut receipts = self.receipts.take().unwrap_or_else(Receipts::take_spare);
            receipts.counters.push(charge.counter.handle_for_thread());
            receipts.made.push(Receipt {
                key: charge.key,
                cost: charge.cost,
                rule: charge.rule.copied(),
                label: ReceiptLabel::of(charge),
                stamp: charge.status.stamp,
                store_stamp,
                charged,
                is_shadow,
                is_concurrency: charge.is_concurrency,
                is_settled: false,
            });
            *self.receipts = Some(receipts);
        }
    }

    /// Adds the shadow charges that are still on their way to the store.
    pub(super) fn with_deferred(mut self, deferred: Option<Arc<Deferred>>) -> Self {
        if deferred.is_some() {
            self.receipts.get_or_insert_with(Receipts::take_spare).deferred = deferred;
        }
        self
    }

    fn made(&self) -> impl Iterator<Item = &Receipt> {
        self.receipts.iter().flat_map(|receipts| &receipts.made)
    }

    /// The enforced rate limit with the fewest permits left, then with the latest reset.
    #[inline]
    pub fn quota(&self) -> Option<Quota> {
        self.quota
    }

    /// Whether dropping the grant may release a concurrency permit.
    #[inline]
    pub fn holds_permits(&self) -> bool {
        self.receipts.as_ref().is_some_and(|receipts| receipts.deferred.is_some())
            || self.made().any(|receipt| receipt.is_concurrency)
    }

    /// Whether the grant holds a concurrency permit of an enforced limit.
    pub fn holds_enforced_permits(&self) -> bool {
        self.made().any(|receipt| receipt.is_concurrency && !receipt.is_shadow)
    }

    /// Replaces the cost of each [weighted](Charge::is_weighted) rate charge with the true one.
    /// Only the first settlement or refund of a charge counts.
    pub fn settle(&mut self, true_cost: u64) {
        self.settle_each(&|label| label.is_weighted.then_some(true_cost));
    }

    /// Refunds each rate charge for whose [tag](Charge::tag) `is_refunded` returns true.
    pub fn refund(&mut self, is_refunded: impl Fn(usize) -> bool) {
        self.settle_each(&|label| is_refunded(label.tag).then_some(0));
    }

    /// Undoes the admission of a request that did not run after all.
    pub fn cancel(mut self) {
        let counters = self.receipts.iter().flat_map(|receipts| &receipts.counters);
        for (counter, Receipt { key, .. }) in counters.zip(self.made()) {
            counter
                .table
                .with_shard(*key, |shard, _| shard.admitted = shard.admitted.saturating_sub(1));
        }
        self.refund(|_| true);
    }

    fn settle_each(&mut self, true_cost: &dyn Fn(ReceiptLabel) -> Option<u64>) {
        let Some(Receipts { made, counters, deferred }) = self.receipts.as_deref_mut() else {
            return;
        };
        for (receipt, counter) in made.iter_mut().zip(counters) {
            if !(receipt.is_concurrency || receipt.is_settled)
                && let Some(cost) = true_cost(receipt.label)
            {
                receipt.is_settled = true;
                receipt.settle(counter, cost);
            }
        }
        let Some(deferred) = deferred else { return };
        match &mut *deferred.0.lock() {
            DeferredState::Made(grant) => grant.settle_each(true_cost),
            DeferredState::Sent(charges) => {
                charges.iter_mut().for_each(|(label, cost)| *cost = cost.or(true_cost(*label)));
            }
        }
    }
}

impl Drop for Grant {
    #[inline]
    fn drop(&mut self) {
        if let Some(receipts) = self.receipts.take() {
            receipts.release();
        }
    }
}

impl Receipts {
    fn take_spare() -> Box<Self> {
        SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default()
    }

    /// Returns the concurrency permits, and keeps the box for another grant.
    fn release(mut self: Box<Self>) {
        let receipts = self.made.iter().zip(&self.counters);
        receipts
            .filter(|(it, _)| it.is_concurrency)
            .for_each(|(it, counter)| it.settle(counter, 0));
        self.made.clear();
        self.counters.clear();
        self.deferred = None;
        // While a thread ends it has no spares, and the box is freed.
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < SPARES {
                spare.push(self);
            }
        });
    }
}

impl ReceiptLabel {
    #[inline]
    fn of(charge: &Charge<'_>) -> Self {
        Self { tag: charge.tag, is_weighted: charge.is_weighted }
    }
}

impl Receipt {
    #[inline]
    fn settle(&self, counter: &CounterHandle, true_cost: u64) {
        let (is_refund, permits) = (true_cost < self.cost, true_cost.abs_diff(self.cost));
        // An overflow cell cannot tell this key's usage from that of the others in it.
        if permits == 0 || (is_refund && self.charged == ChargedIn::Memory(EntryKind::Overflow)) {
            return;
        }
        let rule = self.rule.as_ref();
        let adjustment =
            |stamp| if is_refund { Adjustment::Refund { stamp } } else { Adjustment::Add };
        if self.charged == ChargedIn::Store {
            counter.adjust_in_store(self.key, rule, adjustment(self.store_stamp), permits);
        }
        counter.adjust(self.key, rule, adjustment(self.stamp), permits);
    }
}

impl Deferred {
    pub(super) fn new(charges: &[Charge<'_>]) -> Arc<Self> {
        let unsettled = charges.iter().map(|charge| (ReceiptLabel::of(charge), None)).collect();
        Arc::new(Self(Mutex::new(DeferredState::Sent(unsettled))))
    }

    /// Keeps the grant for the charges that the store made, and applies any settlements made
    /// meanwhile.
    pub(super) fn complete(&self, mut grant: Grant) {
        let mut state = self.0.lock();
        if let DeferredState::Sent(charges) = &*state {
            grant.settle_each(&|label| charges.iter().find(|(other, _)| *other == label)?.1);
        }
        *state = DeferredState::Made(grant);
    }
}
