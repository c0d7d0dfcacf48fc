//! A request that no one script call can decide.
//!
//! Its parts are charged in order, and refunded if a later one is refused. So it may hold permits
//! for a moment, but it never admits too much.

use std::collections::BTreeMap;

use turnike_core::{
    key::Key,
    store::{
        Adjustment, Availability, LimitStatus, StoreCharge, StoreError, StoreRequest, StoreResponse,
    },
};

use crate::{
    refusal_cache::{CacheTicket, RefusalCache},
    script::{MAX_CHARGES, is_granted},
};

pub(super) struct SplitRequest {
    request: StoreRequest,
    /// The parts that are still to be sent, with the next one last. Each has indices of charges.
    parts: Vec<Vec<usize>>,
    statuses: Vec<LimitStatus>,
    /// The indices of the charges that have been made.
    charged: Vec<usize>,
    /// After a refusal the other parts only check, because they still bear on the retry time.
    commit: bool,
    error: Option<StoreError>,
    ticket: CacheTicket,
}

impl SplitRequest {
    /// Splits a request. Charges share a part only if `group`, which is given each charge's index
    /// and key, gives them the same number.
    pub(super) fn new(
        request: StoreRequest,
        cache: &RefusalCache,
        group: impl Fn(usize, Key) -> usize,
    ) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (index, charge) in request.charges.iter().enumerate() {
            groups.entry(group(index, charge.key)).or_default().push(index);
        }
        let mut parts: Vec<_> = groups.values().flat_map(|it| it.chunks(MAX_CHARGES)).collect();
        // A client's own limits go first, so that a refused client never holds what is everyone's.
        let rank = |charge: &StoreCharge| (charge.shadow, charge.key == Key::EVERYONE);
        parts.sort_by_key(|part| part.iter().map(|&index| rank(&request.charges[index])).min());
        let mut split = Self {
            parts: Vec::new(),
            statuses: vec![LimitStatus::default(); request.charges.len()],
            charged: Vec::new(),
            commit: request.commit,
            error: None,
            ticket: cache.tickets([&request])[0],
            request,
        };
        for part in parts.into_iter().rev() {
            // A refusal that is known beforehand spares the other parts a charge and a refund.
            match cache.get(&split.request_for(part, split.request.commit)) {
                Some(statuses) => split.record(part, statuses),
                None => split.parts.push(part.to_vec()),
            }
        }
        split
    }

    /// The part to send next, or `None` when the request is decided or has failed.
    pub(super) fn next_part(&self) -> Option<StoreRequest> {
        let part = self.parts.last().filter(|_| self.error.is_none())?;
        Some(self.request_for(part, self.commit))
    }

    /// Takes the response to the part that was sent, and returns the refunds that are now due.
    pub(super) fn receive(&mut self, response: StoreResponse) -> Vec<(StoreCharge, Adjustment)> {
        let (part, charges) = (self.parts.pop().unwrap_or_default(), &self.request.charges);
        let is_shadow_part = part.iter().all(|&index| charges[index].shadow);
        match response {
            Ok(statuses) => self.record(&part, statuses),
            // A shadow limit never fails a request that has other limits. It goes uncounted.
            Err(_) if is_shadow_part && charges.iter().any(|charge| !charge.shadow) => {
                part.iter().for_each(|&it| self.statuses[it].remaining = charges[it].rule.capacity);
            }
            Err(error) => (self.commit, self.error) = (false, Some(error)),
        }
        if self.commit {
            return Vec::new();
        }
        let refund = |index: usize| {
            let (charge, status) = (&self.request.charges[index], &mut self.statuses[index]);
            status.remaining += charge.cost;
            (charge.clone(), Adjustment::Refund { stamp: status.stamp })
        };
        self.charged.drain(..).map(refund).collect()
    }

    /// The response to the whole request.
    pub(super) fn finish(self, cache: &RefusalCache) -> StoreResponse {
        if let Some(error) = self.error {
            return Err(error);
        }
        cache.record(&self.request, &self.statuses, self.ticket);
        Ok(self.statuses)
    }

    fn request_for(&self, part: &[usize], commit: bool) -> StoreRequest {
        let charges = part.iter().map(|&index| self.request.charges[index].clone());
        StoreRequest::new(charges.collect(), commit)
    }

    fn record(&mut self, part: &[usize], statuses: Vec<LimitStatus>) {
        self.commit = is_granted(&self.request_for(part, self.commit), &statuses);
        for (&index, status) in part.iter().zip(statuses) {
            self.statuses[index] = status;
            if self.commit && status.availability == Availability::Now {
                self.charged.push(index);
            }
        }
    }
}
