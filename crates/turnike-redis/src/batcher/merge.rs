//! Turns a batch into a script call, and the reply into statuses. Equal requests are merged, so
//! that a hot key costs Redis one step however many callers it has.

use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;
use turnike_core::store::{Adjustment, LimitStatus, StoreCharge, StoreRequest};

use super::job::Operation;
use crate::script::{CallHeader, Reply, ScriptCall};

/// The distinct operations of a batch, each with the indices that its copies have in the batch.
pub(crate) struct MergedOperations<'a>(Vec<(&'a Operation, SmallVec<[usize; 2]>)>);

impl<'a> MergedOperations<'a> {
    pub(crate) fn new(operations: &'a [Operation]) -> Self {
        let mut groups = Vec::with_capacity(operations.len());
        let mut open_groups = HashMap::with_capacity(operations.len());
        for (index, operation) in operations.iter().enumerate() {
            let mut group = groups.len();
            match operation.request() {
                Some(request) => group = *open_groups.entry(request).or_insert(group),
                // A request must see an earlier adjustment, so it cannot join one from before that.
                None => open_groups.clear(),
            }
            if group == groups.len() {
                groups.push((operation, SmallVec::new()));
            }
            groups[group].1.push(index);
        }
        Self(groups)
    }

    /// Each distinct request, with the indices of its copies.
    pub(crate) fn requests(&self) -> impl Iterator<Item = (&'a StoreRequest, &[usize])> {
        self.0.iter().filter_map(|(operation, copies)| Some((operation.request()?, &copies[..])))
    }

    /// The script call. Any step on a concurrency key drops this process's earlier lease on it, so
    /// totals go before the requests that must count them, and a total of 0 may need no step.
    pub(crate) fn encode(
        &self,
        header: CallHeader,
        lease_totals: &'a [StoreCharge],
    ) -> ScriptCall<'a> {
        let mut call = ScriptCall::new(header, lease_totals.len() + self.0.len());
        for total in lease_totals.iter().filter(|total| total.cost > 0) {
            call.adjust(total, Adjustment::Add);
        }
        for (operation, copies) in &self.0 {
            match operation {
                Operation::Decide(request) => call.decide(request, copies.len() as u16),
                Operation::Adjust(adjust) => call.adjust(&adjust.0, adjust.1),
            }
        }
        for total in lease_totals {
            if !call.touches(total) {
                call.adjust(total, Adjustment::Add);
            }
        }
        call
    }

    /// The statuses for each operation of the batch, or `None` if the reply is too short. An
    /// adjustment gets no statuses.
    pub(crate) fn decode(&self, mut reply: Reply<'_>) -> Option<Vec<Vec<LimitStatus>>> {
        let mut results = vec![Vec::new(); self.0.iter().map(|(_, copies)| copies.len()).sum()];
        for (request, copies) in self.requests() {
            for (&index, statuses) in copies.iter().zip(reply.next(request, copies.len() as u16)?) {
                results[index] = statuses;
            }
        }
        Some(results)
    }
}
