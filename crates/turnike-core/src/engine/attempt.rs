//! One attempt at a request, with or without a shared store. The charges in memory are made first,
//! and are given back if the store refuses the others.

use std::{
    cmp::Reverse,
    slice,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use super::{
    Charge, Grant, OwnedCharges, charge::ChargedIn, environment::Environment, grant::Deferred,
    local, oneshot,
};
use crate::{
    algorithm::{Adjustment, Availability, LimitStatus},
    clock::Nanos,
    memory::Change,
    queue::WaitState,
    store_api::{OnError, Responder, Store, StoreError, StoreRequest, StoreResponse},
};

/// How an attempt ended.
pub(super) enum AttemptResult {
    /// The request may go ahead, though shadow charges may still be on their way to the store.
    Admitted(Option<Arc<Deferred>>),
    /// A limit has no room for it, or earlier requests wait for that room.
    Blocked,
    /// The store is unavailable, and `on_error` denies the request.
    Unavailable,
}

/// An attempt, as far as it gets without waiting.
pub(super) enum Attempt<'a> {
    Done(AttemptResult),
    /// The caller must submit this request to the store, and give the response to [`complete`].
    NeedsStore(&'a dyn Store, StoreRequest),
}

/// Decides the charges, or returns the request that the store must respond to first.
pub(super) fn start<'a>(
    env: &'a Arc<Environment>,
    charges: &mut [Charge<'_>],
    state: WaitState,
) -> Attempt<'a> {
    let done = |is_admitted, deferred| {
        Attempt::Done(if is_admitted {
            AttemptResult::Admitted(deferred)
        } else {
            AttemptResult::Blocked
        })
    };
    let (local, shared) = split(charges);
    let Some(store) = env.store.as_deref().filter(|_| !shared.is_empty()) else {
        return done(local::decide(env, local, state, true), None);
    };
    let mut request = store_request(env, shared, state);
    let mut commit = !shared.iter().any(Charge::is_blocking);
    for unsynced in shared.iter_mut().filter(|charge| charge.findings.is_unsynced) {
        commit = commit && local::decide(env, slice::from_mut(unsynced), state, true);
    }
    request.commit = local::decide(env, local, state, commit);
    if !request.commit {
        give_back(shared);
    }
    if request.charges.iter().all(|charge| charge.shadow) {
        return done(request.commit, request.commit.then(|| defer(env, store, shared, request)));
    }
    // Even a request that is already blocked asks the store, or its retry time could be too short.
    match store.try_respond(&request) {
        Some(response) => Attempt::Done(complete(env, charges, state, request.commit, response)),
        None => Attempt::NeedsStore(store, request),
    }
}

/// Finishes an attempt with the store's response to a request that had this `commit`.
pub(super) fn complete(
    env: &Environment,
    charges: &mut [Charge<'_>],
    state: WaitState,
    commit: bool,
    response: StoreResponse,
) -> AttemptResult {
    let (local, shared) =
        charges.split_at_mut(charges.partition_point(|it| !it.findings.is_shared));
    let is_admitted = match response {
        Ok(statuses) if statuses.len() == shared.len() => {
            Some(follow_store(env, shared, &statuses, commit))
        }
        _ => {
            give_back(shared);
            fall_back(env, shared, state, commit)
        }
    };
    if is_admitted == Some(true) {
        return AttemptResult::Admitted(None);
    }
    give_back(local);
    if is_admitted.is_none() && commit {
        AttemptResult::Unavailable
    } else {
        AttemptResult::Blocked
    }
}

/// Copies the store's statuses into the charges and into memory. Returns whether the store made the
/// charges.
fn follow_store(
    env: &Environment,
    charges: &mut [Charge<'_>],
    statuses: &[LimitStatus],
    commit: bool,
) -> bool {
    let passes = |(charge, status): (&Charge<'_>, &LimitStatus)| {
        charge.findings.is_shadow || status.availability == Availability::Now
    };
    let is_admitted = commit && charges.iter().zip(statuses).all(passes);
    if !is_admitted {
        give_back(charges);
    }
    let now = env.clock.precise();
    for (charge, in_store) in charges.iter_mut().zip(statuses) {
        take_status(charge, *in_store);
        let is_charged = is_admitted && charge.has_room();
        let Charge { counter, key, cost, rule, ref mut status, ref mut findings, .. } = *charge;
        counter.handle().table.with_shard(key, |shard, hashed| {
            let knows_more = shard.is_unsynced(hashed, || now);
            // An unsynced charge was already made and counted in memory, by `start`.
            if is_admitted && !findings.is_unsynced {
                shard.count(is_charged);
                if is_charged && (knows_more || counter.is_concurrency()) {
                    shard.change(hashed, rule, now, Change::Adjust(Adjustment::Add, cost));
                }
            }
            if !counter.is_concurrency() {
                let (used, reset_in) =
                    (findings.capacity.saturating_sub(status.remaining), status.reset_in);
                shard.change(
                    hashed,
                    rule,
                    now,
                    Change::Adopt { used, reset_in, only_if_more: knows_more },
                );
            }
            if is_charged {
                (findings.charged, findings.store_stamp) = (Some(ChargedIn::Store), in_store.stamp);
                status.stamp = shard.status(hashed, rule, now, 0).stamp;
                status.stamp.generation = shard.generation(key);
            }
        });
    }
    is_admitted
}

/// Decides the shared charges while the store is unavailable. Returns whether they pass, or `None`
/// if `on_error` denies them.
fn fall_back(
    env: &Environment,
    charges: &mut [Charge<'_>],
    state: WaitState,
    commit: bool,
) -> Option<bool> {
    env.store_errors.fetch_add(1, Relaxed);
    let on_error = *env.on_error.lock();
    if on_error != OnError::Local {
        for charge in charges {
            (charge.findings.capacity, charge.status) = (0, LimitStatus::default());
        }
        return (on_error == OnError::Allow).then_some(commit);
    }
    let (is_admitted, now) = (local::decide(env, charges, state, commit), env.clock.precise());
    for charge in charges.iter().filter(|it| it.status.remaining < it.findings.capacity) {
        let until = now + charge.status.reset_in;
        charge.table.with_shard(charge.key, |shard, key| shard.mark_unsynced(key, until));
    }
    Some(is_admitted)
}

/// Sends shadow charges to the store without waiting for its response.
fn defer(
    env: &Arc<Environment>,
    store: &dyn Store,
    charges: &[Charge<'_>],
    request: StoreRequest,
) -> Arc<Deferred> {
    let deferred = Deferred::new(charges);
    let owned = OwnedCharges::new(charges);
    let (env, receiver) = (Arc::clone(env), Arc::clone(&deferred));
    submit(store, request, move |response| {
        let mut charges = owned.get();
        complete(&env, &mut charges, WaitState::New, true, response);
        receiver.complete(Grant::new(&charges, true));
    });
    deferred
}

/// Fills in the status of each charge, and charges nothing.
pub(super) async fn inspect(
    env: &Environment,
    charges: &mut [Charge<'_>],
) -> Result<(), StoreError> {
    let (local, shared) = split(charges);
    // The charges are checked one at a time, so that a long list holds no more than one lock.
    for charge in local {
        local::decide(env, slice::from_mut(charge), WaitState::New, false);
    }
    if let Some(store) = env.store.as_deref().filter(|_| !shared.is_empty()) {
        let (sender, receiver) = oneshot::channel();
        submit(store, store_request(env, shared, WaitState::New), |response| {
            drop(sender.send(response))
        });
        shared
            .iter_mut()
            .zip(receiver.await?)
            .for_each(|(charge, status)| take_status(charge, status));
    }
    Ok(())
}

/// Gives a charge the store's status, unless its key is unsynced and the status in memory is
/// stricter.
fn take_status(charge: &mut Charge<'_>, in_store: LimitStatus) {
    let strictness = |status: &LimitStatus| {
        let wait = match status.availability {
            Availability::Now => 0,
            Availability::After(wait) => wait,
            Availability::OnRelease | Availability::Never => Nanos::MAX,
        };
        (wait, Reverse(status.remaining))
    };
    if !charge.findings.is_unsynced || strictness(&charge.status) <= strictness(&in_store) {
        charge.status = in_store;
    }
}

/// Undoes the charges that were made in memory for a request that is not admitted after all.
fn give_back(charges: &mut [Charge<'_>]) {
    Grant::new(charges, true).cancel();
    for charge in charges.iter_mut().filter(|charge| charge.findings.charged.is_some()) {
        charge.status.remaining += charge.cost;
        charge.findings.charged = None;
    }
}

fn submit(
    store: &dyn Store,
    request: StoreRequest,
    receive: impl FnOnce(StoreResponse) + Send + 'static,
) {
    match store.try_respond(&request) {
        Some(response) => receive(response),
        None => store.submit(request, Responder::new(receive)),
    }
}

/// Sorts the charges, and returns those for memory and those for the store.
fn split<'c, 'a>(charges: &'c mut [Charge<'a>]) -> (&'c mut [Charge<'a>], &'c mut [Charge<'a>]) {
    charges.iter_mut().for_each(|it| it.findings.is_shared = !it.table.is_local());
    local::sort_for_locking(charges);
    charges.split_at_mut(charges.partition_point(|charge| !charge.findings.is_shared))
}

/// Makes a request that only checks the charges, and notes in each what this process knows of its
/// key: the waiters, and any usage that the store may lack.
fn store_request(env: &Environment, charges: &mut [Charge<'_>], state: WaitState) -> StoreRequest {
    let now = || env.clock.precise();
    let store_charge = |charge: &mut Charge<'_>| {
        let Charge { counter, key, cost, rule, .. } = *charge;
        charge.table.with_shard(key, |shard, hashed| {
            charge.observe(shard, state);
            let Charge { status, findings, .. } = charge;
            findings.is_unsynced = shard.is_unsynced(hashed, now) && !findings.is_shadow;
            (*status, findings.charged) = (LimitStatus::default(), None);
            if findings.is_unsynced {
                *status = shard.status(hashed, rule, now(), cost);
            }
            counter.handle().store_charge(
                key,
                *rule.unwrap_or(&shard.config.rule),
                cost,
                findings.is_shadow,
            )
        })
    };
    StoreRequest::new(charges.iter_mut().map(store_charge).collect(), false)
}
