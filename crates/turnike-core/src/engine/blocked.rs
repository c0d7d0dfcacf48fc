//! The handling of a blocked request: which queue it may wait in, or how it is refused.

use super::Charge;
use crate::{
    Algorithm, Quota, Reason, Refusal,
    algorithm::{Availability, LimitStatus, Rule},
    clock::Nanos,
    queue::{QueueEntry, QueueId, WaitState},
};

/// Nobody knows when a permit or a store comes back, so a refusal suggests this wait.
pub(super) const SUGGESTED_RETRY: Nanos = 1_000_000_000;

/// How often the first waiter asks a shared store whether another process released a permit.
const STORE_POLL: Nanos = 25_000_000;

pub(super) const UNAVAILABLE: Refusal =
    Refusal { reason: Reason::StoreUnavailable, retry_in: SUGGESTED_RETRY, quota: None };

impl Charge<'_> {
    /// The charge that blocks a refused request longest, and from which its refusal is made.
    pub fn longest_blocker(charges: &[Self]) -> Option<&Self> {
        charges.iter().filter(|charge| charge.is_blocking()).max_by_key(|charge| retry_in(charge))
    }
}

/// Whether every limit that blocks a new request has a queue, and the longest blocker's queue has
/// room.
pub(super) fn may_wait(charges: &[Charge<'_>]) -> bool {
    all_blockers_queue(charges)
        && Charge::longest_blocker(charges).is_some_and(|it| it.findings.has_room_in_queue)
}

fn all_blockers_queue(charges: &[Charge<'_>]) -> bool {
    let queues = |charge: &Charge<'_>| {
        charge.status.availability != Availability::Never && charge.findings.has_queue
    };
    charges.iter().filter(|charge| charge.is_blocking()).all(queues)
}

/// The entry with which a blocked request asks to wait in its longest blocker's queue.
///
/// The statuses were read between `started_at` and `now`. Waits count from `started_at`, so that
/// none is overstated. The next attempt in a store counts from `now`, because an early one would
/// waste a call.
///
/// A waiter is also decided when it comes to the head of its `current` queue. While that limit has
/// no room, the waiter stays, since a blocking limit without a queue may be free by then.
pub(super) fn queue_entry(
    charges: &[Charge<'_>],
    current: Option<QueueId>,
    started_at: Nanos,
    now: Nanos,
) -> Option<QueueEntry> {
    let blockers = charges.iter().filter(|charge| charge.is_blocking());
    let charge = if all_blockers_queue(charges) {
        Charge::longest_blocker(charges)?
    } else {
        let own = blockers.clone().find(|it| current == Some((it.table.id, it.key)))?;
        let outlasts =
            |other: &Charge<'_>| match (other.status.availability, own.status.availability) {
                (Availability::After(wait), Availability::After(own)) => {
                    !other.findings.has_queue && wait > own
                }
                (availability, _) => availability == Availability::Never,
            };
        (!blockers.clone().any(outlasts)).then_some(own)?
    };
    let is_shared = charge.findings.is_shared;
    let attempt_in = match charge.status.availability {
        Availability::OnRelease => is_shared.then_some(STORE_POLL),
        _ => Some(own_wait(&charge.status)),
    };
    Some(QueueEntry {
        table: charge.counter.handle().table.clone(),
        key: charge.key,
        config: charge.counter.config(),
        permits: charge.cost,
        attempt_at: attempt_in.map(|wait| wait + if is_shared { now } else { started_at }),
        earliest: started_at + blockers.map(|charge| own_wait(&charge.status)).max()?,
    })
}

/// Makes the refusal final, and counts it against each limit that blocked.
pub(super) fn refuse(charges: &[Charge<'_>], state: WaitState) -> Refusal {
    let Some(longest) = Charge::longest_blocker(charges) else { return UNAVAILABLE };
    if longest.status.availability == Availability::Never {
        return Refusal { reason: Reason::TooLarge, retry_in: 0, quota: longest.quota() };
    }
    for blocker in charges.iter().filter(|charge| charge.is_blocking()) {
        blocker.table.with_shard(blocker.key, |shard, _| shard.refused += 1);
    }
    refusal(longest, retry_in(longest), state)
}

/// The refusal of a request that `blocker` keeps out for `retry_in`.
#[inline(always)]
pub(super) fn refusal(blocker: &Charge<'_>, retry_in: Nanos, state: WaitState) -> Refusal {
    let reason = match state {
        WaitState::Evicted => Reason::Evicted,
        WaitState::Expired(_) => Reason::TimedOut,
        _ if blocker.is_concurrency => Reason::Concurrency,
        _ => Reason::Rate,
    };
    // Report 0 remaining while earlier requests are queued for this key, because they get those
    // permits first.
    let remaining = if blocker.findings.is_behind { 0 } else { blocker.status.remaining };
    let quota = blocker.quota().map(|quota| Quota { reset_in: retry_in, remaining, ..quota });
    Refusal { reason, retry_in, quota }
}

fn retry_in(charge: &Charge<'_>) -> Nanos {
    match charge.status.availability {
        Availability::Never => Nanos::MAX,
        _ if charge.is_concurrency => SUGGESTED_RETRY,
        Availability::After(wait) if charge.findings.queued == 0 => wait,
        _ => {
            let rule = charge.rule.copied().unwrap_or_else(|| charge.counter.config().rule);
            estimate(&rule, &charge.status, charge.cost, charge.findings.queued)
        }
    }
}

/// How long the cost would take to fit if nobody else were waiting.
fn own_wait(status: &LimitStatus) -> Nanos {
    if let Availability::After(wait) = status.availability { wait } else { 0 }
}

/// Estimates when `cost` permits are free after `queued` others have been served. It needs only the
/// status, so that stores need know nothing of queues.
fn estimate(rule: &Rule, status: &LimitStatus, cost: u64, queued: u64) -> Nanos {
    let scale = |span: Nanos, by: u64, over: u64| {
        let scaled = (u128::from(span) * u128::from(by)).div_ceil(over.max(1).into());
        Nanos::try_from(scaled).unwrap_or(Nanos::MAX)
    };
    let wanted = cost.max(1) + queued;
    let beyond_capacity = wanted.saturating_sub(rule.capacity);
    // `free` permits are available after `first`, and the whole capacity after the reset.
    let (first, free) = (own_wait(status), status.remaining.max(cost).max(1));
    let wait = match rule.algorithm {
        _ if wanted <= free => first,
        Algorithm::Bucket if beyond_capacity > 0 => {
            status.reset_in.saturating_add(scale(rule.period, beyond_capacity, rule.count))
        }
        _ if beyond_capacity > 0 => status.reset_in.saturating_add(scale(
            rule.period,
            beyond_capacity.div_ceil(rule.capacity),
            1,
        )),
        Algorithm::Fixed => status.reset_in,
        _ => {
            first
                + scale(status.reset_in.saturating_sub(first), wanted - free, rule.capacity - free)
        }
    };
    wait.min(Nanos::MAX - 1)
}
