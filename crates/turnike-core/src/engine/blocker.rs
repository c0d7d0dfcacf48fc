//! What to make of a request that is blocked: where it may wait, or how it is refused.

use std::borrow::Borrow;

use super::{Claim, Counter, Place};
use crate::{
    Algorithm, Quota, Reason, Refusal,
    algorithm::{Availability, LimitStatus, Rule},
    clock::Nanos,
    queue::{LineId, Seat},
};

/// Nobody knows when a permit or a store comes back, so this is what a refusal suggests.
const SUGGESTED_RETRY: Nanos = 1_000_000_000;

/// How often the first waiter asks a shared store whether another process released a permit.
const STORE_POLL: Nanos = 25_000_000;

pub(super) const UNAVAILABLE: Refusal =
    Refusal { reason: Reason::StoreUnavailable, retry_in: SUGGESTED_RETRY, quota: None };

pub(crate) const BUSY: Refusal = Refusal { reason: Reason::Concurrency, ..UNAVAILABLE };

/// Whether every limit that blocks a newcomer has a queue, and the longest one's has room.
#[inline]
pub(super) fn may_wait<C: Borrow<Counter>>(claims: &[Claim<C>]) -> bool {
    longest(claims).is_some_and(|(claim, _)| claim.found.has_seat) && all_blockers_queue(claims)
}

fn all_blockers_queue<C: Borrow<Counter>>(claims: &[Claim<C>]) -> bool {
    let queues = |claim: &Claim<C>| {
        claim.reading.availability != Availability::Never && claim.found.has_queue
    };
    claims.iter().filter(|claim| claim.is_blocking()).all(queues)
}

/// The place in its longest blocker's queue that a request asks for.
///
/// The readings were taken between `asked_at` and `now`. Counting from the former neither delays a
/// turn nor overstates a wait; only a store's turn counts from the latter, to spare it a question.
///
/// A waiter is also decided when it comes to the head of its `line`. While that limit has no room
/// its turn has not come, and a limit without a queue may be free by then.
pub(super) fn seat(
    claims: &[Claim],
    line: Option<LineId>,
    asked_at: Nanos,
    now: Nanos,
) -> Option<Seat> {
    let claim = if all_blockers_queue(claims) {
        longest(claims)?.0
    } else {
        let own = claims.iter().find(|it| line == Some((it.counter().id(), it.key)))?;
        let outlasts = |other: &Claim| match (other.reading.availability, own.reading.availability)
        {
            (Availability::After(wait), Availability::After(own)) => {
                !other.found.has_queue && wait > own
            }
            (room, _) => room == Availability::Never,
        };
        let is_hopeless = claims.iter().any(|other| other.is_blocking() && outlasts(other));
        (own.is_blocking() && !is_hopeless).then_some(own)?
    };
    let turn_in = match claim.reading.availability {
        Availability::After(wait) => Some(wait),
        Availability::OnRelease => claim.found.is_shared.then_some(STORE_POLL),
        Availability::Now | Availability::Never => Some(0),
    };
    let blockers = claims.iter().filter(|claim| claim.is_blocking());
    let own_wait = blockers.map(|claim| own_wait(&claim.reading)).max()?;
    Some(Seat {
        counter: claim.counter().clone(),
        key: claim.key,
        terms: claim.counter().terms(),
        permits: claim.cost,
        turn_at: turn_in.map(|wait| wait + if claim.found.is_shared { now } else { asked_at }),
        earliest: asked_at + own_wait,
    })
}

/// Makes the refusal final, and counts it against each limit that blocked.
#[inline]
pub(super) fn refuse<C: Borrow<Counter>>(claims: &[Claim<C>], place: Place) -> Refusal {
    let Some((claim, retry_in)) = longest(claims) else { return UNAVAILABLE };
    if claim.reading.availability == Availability::Never {
        return Refusal { reason: Reason::TooLarge, retry_in: 0, quota: claim.quota() };
    }
    for blocker in claims.iter().filter(|claim| claim.is_blocking()) {
        blocker.counter().table().count_refusal(&blocker.key);
    }
    let reason = match place {
        Place::Evicted => Reason::Evicted,
        Place::Expired(_) => Reason::TimedOut,
        _ if claim.counter().is_concurrency() => Reason::Concurrency,
        _ => Reason::Rate,
    };
    // What is left is spoken for while others wait for it.
    let unclaimed = |quota: Quota| if claim.found.is_behind { 0 } else { quota.remaining };
    let quota = claim.quota().map(|quota| Quota {
        reset_in: retry_in,
        remaining: unclaimed(quota),
        ..quota
    });
    Refusal { reason, retry_in, quota }
}

#[inline]
pub(super) fn longest<C: Borrow<Counter>>(claims: &[Claim<C>]) -> Option<(&Claim<C>, Nanos)> {
    let blockers = claims.iter().filter(|claim| claim.is_blocking());
    blockers.map(|claim| (claim, retry_in(claim))).max_by_key(|(_, wait)| *wait)
}

#[inline]
fn retry_in<C: Borrow<Counter>>(claim: &Claim<C>) -> Nanos {
    match claim.reading.availability {
        Availability::Never => Nanos::MAX,
        _ if claim.counter().is_concurrency() => SUGGESTED_RETRY,
        Availability::After(wait) if claim.found.queued == 0 => wait,
        _ => {
            estimate(&claim.counter().terms().rule, &claim.reading, claim.cost, claim.found.queued)
        }
    }
}

fn own_wait(reading: &LimitStatus) -> Nanos {
    if let Availability::After(wait) = reading.availability { wait } else { 0 }
}

/// When `cost` permits are free after `queued` others have been served. It needs only the reading,
/// so that stores need know nothing of queues.
#[cold]
fn estimate(rule: &Rule, reading: &LimitStatus, cost: u64, queued: u64) -> Nanos {
    let scale = |span: Nanos, by: u64, over: u64| {
        let scaled = (u128::from(span) * u128::from(by)).div_ceil(over.max(1).into());
        Nanos::try_from(scaled).unwrap_or(Nanos::MAX)
    };
    let wanted = cost.max(1) + queued;
    let beyond_capacity = wanted.saturating_sub(rule.capacity);
    // `free` permits are there after `first`, and all of them after the reset.
    let (first, free) = (own_wait(reading), reading.remaining.max(cost).max(1));
    let wait = match rule.algorithm {
        _ if wanted <= free => first,
        Algorithm::Bucket if beyond_capacity > 0 => {
            reading.reset_in.saturating_add(scale(rule.period, beyond_capacity, rule.count))
        }
        _ if beyond_capacity > 0 => reading.reset_in.saturating_add(scale(
            rule.period,
            beyond_capacity.div_ceil(rule.capacity),
            1,
        )),
        Algorithm::Fixed => reading.reset_in,
        _ => {
            first
                + scale(reading.reset_in.saturating_sub(first), wanted - free, rule.capacity - free)
        }
    };
    wait.min(Nanos::MAX - 1)
}
