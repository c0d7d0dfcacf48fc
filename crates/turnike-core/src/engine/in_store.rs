//! Deciding with a shared store: the claims in memory are taken first, and given back if the store
//! refuses.

use std::{
    borrow::Borrow,
    cmp::Reverse,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use super::{
    Claim, Core, Counter, Grant, Outcome, Patience, Pending, Place, blocker, claim::Charged,
    grant::Trailing, sort_for_locking,
};
use crate::{
    algorithm::{Availability, LimitStatus},
    clock::Nanos,
    memory::Change,
    store::{Adjustment, OnError, Responder, Store, StoreError, StoreRequest, StoreResponse},
};

/// The result of one attempt at a request.
pub(super) enum Verdict {
    Admitted(Option<Arc<Trailing>>),
    Blocked,
    Unavailable,
}

/// An attempt, as far as it gets without waiting.
pub(super) enum Attempt<'a> {
    Done(Verdict),
    /// The store's answer goes to [`Core::absorb`].
    Ask(&'a dyn Store, StoreRequest),
}

impl Core {
    pub(super) fn decide_with_store<C: Borrow<Counter>>(
        &self,
        claims: &mut [Claim<C>],
        patience: Patience,
    ) -> Outcome {
        match self.attempt(claims, Place::Newcomer) {
            Attempt::Done(Verdict::Admitted(trailing)) => {
                Outcome::Admitted(Grant::of(claims).trailed_by(trailing))
            }
            Attempt::Done(Verdict::Blocked) => self.refuse_or_enqueue(claims, patience),
            Attempt::Done(Verdict::Unavailable) => Outcome::Refused(blocker::UNAVAILABLE),
            Attempt::Ask(store, question) => {
                let (request, pending) = self.request(claims, patience);
                self.ask(store, question, request, Place::Newcomer);
                Outcome::Pending(pending)
            }
        }
    }

    pub(super) fn attempt<C: Borrow<Counter>>(
        &self,
        claims: &mut [Claim<C>],
        place: Place,
    ) -> Attempt<'_> {
        let (local, shared) = split(claims);
        let mut question = question_for(shared, place);
        let is_first = !shared.iter().any(Claim::is_blocking) && self.charge_twice_checked(shared);
        question.commit = self.decide_in_memory(local, place, is_first);
        if !question.commit {
            take_back(shared);
        }
        let Some(store) = self.store.as_deref().filter(|_| !shared.is_empty()) else {
            return Attempt::Done(if question.commit {
                Verdict::Admitted(None)
            } else {
                Verdict::Blocked
            });
        };
        if question.charges.iter().all(|charge| charge.shadow) {
            let admit = |question| Verdict::Admitted(Some(self.trail(store, shared, question)));
            return Attempt::Done(if question.commit { admit(question) } else { Verdict::Blocked });
        }
        // Even a request that is already blocked asks, or its retry time could be too short.
        match store.try_respond(&question) {
            Some(answer) => Attempt::Done(self.absorb(claims, place, question.commit, answer)),
            None => Attempt::Ask(store, question),
        }
    }

    /// Charges in memory, before the store is asked, the claims that both must have room for.
    /// Returns whether they all had.
    fn charge_twice_checked<C: Borrow<Counter>>(&self, claims: &mut [Claim<C>]) -> bool {
        claims.iter_mut().filter(|claim| claim.found.is_checked_twice).all(|claim| {
            let table = claim.counter().table();
            let (spot, now) = (table.spot(&claim.key), self.clock.precise());
            let mut shard = table.lock(spot);
            let (mut reading, home) = shard.decide(spot, now, claim.cost, |_| true);
            shard.complete_stamp(&claim.key, &mut reading.stamp);
            drop(shard);
            claim.reading = reading;
            if reading.availability == Availability::Now {
                claim.found.charged = home.into();
            }
            reading.availability == Availability::Now
        })
    }

    /// Finishes an attempt with the store's answer to a question with this `commit`.
    pub(super) fn absorb<C: Borrow<Counter>>(
        &self,
        claims: &mut [Claim<C>],
        place: Place,
        commit: bool,
        answer: StoreResponse,
    ) -> Verdict {
        let (local, shared) =
            claims.split_at_mut(claims.partition_point(|claim| !claim.found.is_shared));
        let is_admitted = match answer {
            Ok(readings) if readings.len() == shared.len() => {
                Some(self.follow(shared, &readings, commit))
            }
            _ => {
                take_back(shared);
                self.decide_in_outage(shared, place, commit)
            }
        };
        if is_admitted == Some(true) {
            return Verdict::Admitted(None);
        }
        Grant::keeping(local, |_| true).give_back();
        mark_uncharged(local);
        if is_admitted.is_none() && commit { Verdict::Unavailable } else { Verdict::Blocked }
    }

    /// Copies the store's readings into the claims and into memory. Returns whether it charged.
    fn follow<C: Borrow<Counter>>(
        &self,
        claims: &mut [Claim<C>],
        readings: &[LimitStatus],
        commit: bool,
    ) -> bool {
        let passes = |(claim, reading): (&Claim<C>, &LimitStatus)| {
            claim.found.is_shadow || reading.availability == Availability::Now
        };
        let is_admitted = commit && claims.iter().zip(readings).all(passes);
        if !is_admitted {
            take_back(claims);
        }
        let now = self.clock.precise();
        for (claim, reading) in claims.iter_mut().zip(readings) {
            claim.found.store_stamp = reading.stamp;
            claim.take_reading(*reading);
            let Claim { counter, key, cost, reading, found, .. } = claim;
            let counter: &Counter = (*counter).borrow();
            let is_charged = is_admitted && reading.availability == Availability::Now;
            let spot = counter.table().spot(key);
            let mut shard = counter.table().lock(spot);
            let knows_more = shard.reading_from_outage(spot, || now, 0).is_some();
            if is_charged && !found.is_checked_twice && (knows_more || counter.is_concurrency()) {
                shard.change(spot, now, Change::Amend(Adjustment::Add, *cost));
            }
            if !counter.is_concurrency() {
                let (used, reset_in) =
                    (found.limit.saturating_sub(reading.remaining), reading.reset_in);
                shard.change(spot, now, Change::Adopt { used, reset_in, only_if_more: knows_more });
            }
            if is_admitted {
                shard.count(is_charged);
            }
            if is_charged {
                found.charged = Charged::Store;
                reading.stamp = shard.decide(spot, now, 0, |_| false).0.stamp;
                shard.complete_stamp(key, &mut reading.stamp);
            }
        }
        is_admitted
    }

    /// Whether the shared claims pass while the store is unavailable; `None` if that denies them.
    fn decide_in_outage<C: Borrow<Counter>>(
        &self,
        claims: &mut [Claim<C>],
        place: Place,
        commit: bool,
    ) -> Option<bool> {
        self.waiting.store_errors.fetch_add(1, Relaxed);
        let on_error = self.settings.lock().on_error;
        if on_error == OnError::Local {
            let is_admitted = self.decide_in_memory(claims, place, commit);
            let now = self.clock.precise();
            for claim in claims.iter().filter(|claim| claim.reading.remaining < claim.found.limit) {
                let table = claim.counter().table();
                let spot = table.spot(&claim.key);
                table.lock(spot).note_decided_alone(spot, now + claim.reading.reset_in);
            }
            return Some(is_admitted);
        }
        claims
            .iter_mut()
            .for_each(|claim| (claim.found.limit, claim.reading) = (0, LimitStatus::default()));
        (on_error == OnError::Allow).then_some(commit)
    }

    /// Sends shadow charges without waiting for the answer.
    fn trail<C: Borrow<Counter>>(
        &self,
        store: &dyn Store,
        claims: &[Claim<C>],
        question: StoreRequest,
    ) -> Arc<Trailing> {
        let trailing = Trailing::new(claims.iter().map(Claim::tag).collect());
        let mut claims: Vec<_> = claims.iter().map(Claim::to_owned).collect();
        let (me, receiver) = (self.me.clone(), Arc::clone(&trailing));
        submit(store, question, move |answer| {
            if let Some(core) = me.upgrade() {
                core.absorb(&mut claims, Place::Newcomer, true, answer);
                receiver.answer(Grant::keeping(&claims, |_| true));
            }
        });
        trailing
    }

    pub(super) fn look(&self, mut claims: Vec<Claim>) -> Pending<Result<Vec<Claim>, StoreError>> {
        let (pending, slot) = Pending::new();
        let (local, shared) = split(&mut claims);
        for claim in local {
            // One at a time, so that a long list holds no more than one lock.
            self.decide_in_memory(std::slice::from_mut(claim), Place::Newcomer, false);
        }
        let question = question_for(shared, Place::Newcomer);
        let finish = move |answer: StoreResponse| {
            drop(slot.fill(answer.map(|readings| {
                let shared = claims.iter_mut().filter(|claim| claim.found.is_shared);
                shared.zip(readings).for_each(|(claim, reading)| claim.take_reading(reading));
                claims
            })));
        };
        match self.store.as_deref().filter(|_| !question.charges.is_empty()) {
            Some(store) => submit(store, question, finish),
            None => finish(Ok(Vec::new())),
        }
        pending
    }
}

impl<C> Claim<C> {
    /// Takes the store's reading, unless that of memory counts too and is stricter.
    fn take_reading(&mut self, in_store: LimitStatus) {
        let strictness = |reading: &LimitStatus| {
            let wait = match reading.availability {
                Availability::Now => 0,
                Availability::After(wait) => wait,
                Availability::OnRelease | Availability::Never => Nanos::MAX,
            };
            (wait, Reverse(reading.remaining))
        };
        if !self.found.is_checked_twice || strictness(&self.reading) <= strictness(&in_store) {
            self.reading = in_store;
        }
    }
}

/// Undoes [`Core::charge_twice_checked`].
fn take_back<C: Borrow<Counter>>(claims: &mut [Claim<C>]) {
    Grant::keeping(claims, |_| true).settle(|_| Some(0));
    mark_uncharged(claims);
}

fn mark_uncharged<C>(claims: &mut [Claim<C>]) {
    for claim in claims.iter_mut().filter(|claim| claim.found.charged != Charged::Nowhere) {
        claim.reading.remaining += claim.cost;
        claim.found.charged = Charged::Nowhere;
    }
}

fn submit(
    store: &dyn Store,
    question: StoreRequest,
    receive: impl FnOnce(StoreResponse) + Send + 'static,
) {
    match store.try_respond(&question) {
        Some(answer) => receive(answer),
        None => store.submit(question, Responder::new(receive)),
    }
}

/// Sorts the claims, and returns those for memory and those for the store.
fn split<C: Borrow<Counter>>(claims: &mut [Claim<C>]) -> (&mut [Claim<C>], &mut [Claim<C>]) {
    claims.iter_mut().for_each(|claim| claim.found.is_shared = claim.counter().is_shared());
    sort_for_locking(claims);
    claims.split_at_mut(claims.partition_point(|claim| !claim.found.is_shared))
}

/// A question that only looks, and the claims' standing towards this process's waiters.
fn question_for<C: Borrow<Counter>>(claims: &mut [Claim<C>], place: Place) -> StoreRequest {
    let charge = |claim: &mut Claim<C>| {
        let Claim { counter, key, cost, reading, found, .. } = claim;
        let counter: &Counter = (*counter).borrow();
        let spot = counter.table().spot(key);
        let mut shard = counter.table().lock(spot);
        found.observe(&shard, key, *cost, place);
        let own = shard.reading_from_outage(spot, || counter.core().clock.precise(), *cost);
        let own = own.filter(|_| !found.is_shadow);
        (*reading, found.charged) = (own.unwrap_or_default(), Charged::Nowhere);
        found.is_checked_twice = own.is_some();
        counter.charge(&shard.terms, *key, *cost)
    };
    StoreRequest { charges: claims.iter_mut().map(charge).collect(), commit: false }
}
