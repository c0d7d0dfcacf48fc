//! A request that no one script call can decide.
//!
//! Its parts are charged in order, and refunded if a later one is refused. So it may hold permits for
//! a moment, but it never admits too much.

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
    ticket: Option<CacheTicket>,
}

impl SplitRequest {
    /// Splits a request so that charges share a part only if `group` gives their indices one number.
    pub(super) fn new(
        request: StoreRequest,
        cache: &RefusalCache,
        group: impl Fn(&StoreRequest, usize) -> usize,
    ) -> Self {
        let mut indices =
            Vec::from_iter((0..request.charges.len()).map(|it| (group(&request, it), it)));
        indices.sort_unstable();
        let parts = indices.chunk_by(|a, b| a.0 == b.0).flat_map(|group| group.chunks(MAX_CHARGES));
        let mut parts =
            Vec::from_iter(parts.map(|part| Vec::from_iter(part.iter().map(|it| it.1))));
        // A client's own limits go first, so that a refused client never holds what is everyone's.
        let rank = |charge: &StoreCharge| (charge.shadow, charge.key == Key::EVERYONE);
        parts.sort_by_key(|part| part.iter().map(|&index| rank(&request.charges[index])).min());
        let mut split = Self {
            parts: Vec::new(),
            statuses: vec![LimitStatus::default(); request.charges.len()],
            charged: Vec::new(),
            commit: request.commit,
            error: None,
            ticket: cache.ticket(&request),
            request,
        };
        for part in parts.into_iter().rev() {
            // A refusal that is known beforehand spares the other parts a charge and a refund.
            match cache.get(&split.request_for(&part, split.request.commit)) {
                Some(statuses) => split.record(&part, statuses),
                None => split.parts.push(part),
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
        let is_shadow = |charge: &StoreCharge| charge.shadow;
        match response {
            Ok(statuses) => self.record(&part, statuses),
            // A shadow limit never fails a request that has other limits. It goes uncounted.
            Err(_)
                if part.iter().all(|&it| charges[it].shadow) && !charges.iter().all(is_shadow) =>
            {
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
        self.error.map_or(Ok(()), Err)?;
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
