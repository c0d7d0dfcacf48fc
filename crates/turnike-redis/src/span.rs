//! A question that no one script call can decide. Its parts are taken in order, and given back if a
//! later one refuses, so it may hold permits for a moment but never admits too much.

use std::sync::Arc;

use turnike_core::{
    clock::Nanos,
    key::Key,
    store::{
        Adjustment, Availability, LimitStatus, Responder, StoreCharge, StoreRequest, StoreResponse,
    },
};

use crate::{
    lane::{Item, Waiter, Work},
    refusals::Version,
    script::{MAX_CHARGES, is_granted},
    store::Shared,
};

/// The indices of some of a question's charges.
type Part = Vec<usize>;

pub(crate) struct Span {
    shared: Arc<Shared>,
    question: StoreRequest,
    waiter: Waiter,
    /// Those yet to be asked, the next one last.
    parts: Vec<Part>,
    readings: Vec<LimitStatus>,
    charged: Vec<usize>,
    /// After a refusal the remaining parts only look, since they bear on the retry time.
    commits: bool,
    version: Option<Version>,
    asked_at: Nanos,
}

impl Span {
    fn new(
        shared: &Arc<Shared>,
        question: StoreRequest,
        waiter: Waiter,
        mut parts: Vec<Part>,
    ) -> Self {
        // A client that its own limits refuse then never holds what belongs to everyone.
        let rank = |charge: &StoreCharge| (charge.shadow, charge.key == Key::EVERYONE);
        parts.sort_by_key(|part| part.iter().map(|&index| rank(&question.charges[index])).min());
        parts.reverse();
        Self {
            shared: Arc::clone(shared),
            waiter,
            parts,
            readings: vec![LimitStatus::default(); question.charges.len()],
            charged: Vec::new(),
            commits: question.commit,
            version: shared.refusals.version(&question),
            asked_at: shared.refusals.now(),
            question,
        }
    }

    /// Asks a question whose keys are in several lanes, or too many for one call.
    pub(crate) fn lane_by_lane(shared: &Arc<Shared>, question: StoreRequest, waiter: Waiter) {
        let lane = |(index, charge): (usize, &StoreCharge)| (shared.names.lane(charge.key), index);
        let mut places: Vec<_> = question.charges.iter().enumerate().map(lane).collect();
        places.sort_unstable();
        let parts = places.chunk_by(|a, b| a.0 == b.0).flat_map(|lane| lane.chunks(MAX_CHARGES));
        let parts = parts.map(|part| part.iter().map(|(_, index)| *index).collect()).collect();
        let mut span = Self::new(shared, question, waiter, parts);
        // A refusal that is known beforehand spares the other parts a charge and a refund.
        for part in std::mem::take(&mut span.parts) {
            let question = span.question_for(&part, span.question.commit);
            match shared.refusals.recall(&question) {
                Some(readings) => span.record(&part, &question, &readings),
                None => span.parts.push(part),
            }
        }
        span.proceed();
    }

    /// The first step of asking about a question's keys one at a time. It takes no lock.
    pub(crate) fn key_by_key(shared: &Arc<Shared>, question: StoreRequest, waiter: Waiter) -> Item {
        let parts = (0..question.charges.len()).map(|index| vec![index]).collect();
        let mut span = Self::new(shared, question, waiter, parts);
        let first = span.parts.pop().unwrap_or_default();
        span.item(first)
    }

    fn question_for(&self, part: &Part, commit: bool) -> StoreRequest {
        StoreRequest::new(
            part.iter().map(|&index| self.question.charges[index].clone()).collect(),
            commit,
        )
    }

    fn item(self, part: Part) -> Item {
        let (question, deadline) = (self.question_for(&part, self.commits), self.waiter.deadline);
        let work = Work::Ask(question.clone());
        let reply = Responder::new(move |answer| self.receive(&part, &question, answer));
        Item { work, waiter: Some(Waiter { reply, deadline }) }
    }

    fn proceed(mut self) {
        if let Some(part) = self.parts.pop() {
            let shared = Arc::clone(&self.shared);
            let lane = shared.lane_of(&self.question.charges[part[0]]);
            return lane.push(&shared, self.item(part));
        }
        if let (false, Some(version)) = (self.commits, self.version) {
            self.shared.refusals.note(&self.question, &self.readings, version, self.asked_at);
        }
        self.waiter.reply.send(Ok(self.readings));
    }

    fn receive(mut self, part: &Part, question: &StoreRequest, answer: StoreResponse) {
        match answer {
            Ok(readings) => {
                self.record(part, question, &readings);
                self.proceed();
            }
            // A shadow limit never fails a request: it goes uncounted.
            Err(_) if self.has_enforced_part() && question.charges.iter().all(|it| it.shadow) => {
                for (&index, charge) in part.iter().zip(&question.charges) {
                    self.readings[index].remaining = charge.rule.capacity;
                }
                self.proceed();
            }
            Err(error) => {
                self.give_back();
                self.waiter.reply.send(Err(error));
            }
        }
    }

    fn has_enforced_part(&self) -> bool {
        self.question.charges.iter().any(|charge| !charge.shadow)
    }

    fn record(&mut self, part: &Part, question: &StoreRequest, readings: &[LimitStatus]) {
        part.iter().zip(readings).for_each(|(&index, reading)| self.readings[index] = *reading);
        if is_granted(question, readings) {
            self.charged.extend(
                part.iter()
                    .filter(|&&index| self.readings[index].availability == Availability::Now),
            );
        } else {
            self.commits = false;
            self.give_back();
        }
    }

    fn give_back(&mut self) {
        for index in self.charged.drain(..) {
            let (charge, reading) = (&self.question.charges[index], &mut self.readings[index]);
            reading.remaining += charge.cost;
            self.shared.adjust(charge.clone(), Adjustment::Refund { stamp: reading.stamp });
        }
    }
}
