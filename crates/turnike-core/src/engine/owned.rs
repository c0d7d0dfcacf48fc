//! Charges that outlive the call that made them.

use super::{Charge, Charges, Counter, charge::Findings};
use crate::{
    algorithm::{LimitStatus, Rule},
    key::Key,
};

/// The charges of a request that waits. Each owns what a [`Charge`] borrows.
#[derive(Debug)]
pub struct OwnedCharges(Vec<OwnedCharge>);

#[derive(Debug)]
struct OwnedCharge {
    counter: Counter,
    key: Key,
    cost: u64,
    rule: Option<Rule>,
    tag: usize,
    is_weighted: bool,
    status: LimitStatus,
    findings: Findings,
}

impl OwnedCharges {
    pub(super) fn new(charges: &[Charge<'_>]) -> Self {
        let owned =
            |&Charge { counter, key, cost, rule, tag, is_weighted, status, findings, .. }| {
                let (counter, rule) = (Counter::clone(counter), rule.copied());
                OwnedCharge { counter, key, cost, rule, tag, is_weighted, status, findings }
            };
        Self(charges.iter().map(owned).collect())
    }

    /// The charges, with their last statuses.
    pub fn get(&self) -> Charges<'_> {
        let charges = self.0.iter().map(|owned| {
            let OwnedCharge { key, cost, tag, is_weighted, status, findings, .. } = *owned;
            let new = Charge::new(&owned.counter, key, cost);
            Charge {
                rule: owned.rule.as_ref(),
                tag,
                is_weighted,
                is_refundable: true,
                status,
                findings,
                ..new
            }
        });
        charges.collect()
    }

    /// Lets `decide` change and reorder the charges.
    pub(super) fn update<T>(&mut self, decide: impl FnOnce(&mut [Charge<'_>]) -> T) -> T {
        let mut charges = self.get();
        let (result, updated) = (decide(&mut charges), Self::new(&charges));
        drop(charges);
        *self = updated;
        result
    }
}
