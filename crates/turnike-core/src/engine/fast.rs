//! The fast path, for one or two enforced limits in memory whose keys have entries and whose shards
//! have no waiters. It takes the same step on a shard as the general routine, and fills in the same
//! status. It returns `None` for what it cannot finish, and leaves that uncharged and uncounted.

use std::{hint::cold_path, ops::DerefMut};

use super::{Charge, Grant, blocked, charge::ChargedIn, environment::Environment};
use crate::{
    Refusal,
    algorithm::{Availability, LimitStatus, Stamp},
    clock::{COARSE_LAG, FINE_LAG},
    memory::{EntryKind, HashedKey, Shard},
    queue::WaitState,
};

/// Decides a request that has one charge.
#[inline(always)]
pub(super) fn decide_one(
    env: &Environment,
    charge: &mut Charge<'_>,
    may_wait: bool,
) -> Option<Result<Grant, Refusal>> {
    let (Charge { cost, rule, .. }, is_fine) = (*charge, charge.needs_fine_clock());
    // A concurrency limit has no use for the time.
    let now = if charge.is_concurrency { 0 } else { env.start_decision(is_fine) };
    let (key, mut shard) = lock(charge)?;
    let mut status = shard.decide_known(key, rule, now, cost, true)?;
    if !is_fine && status.availability.is_due_within(COARSE_LAG) {
        cold_path();
        let mut again = LimitStatus::default();
        shard.decide(charge.table.hash(charge.key), rule, env.clock.fine(), cost, true, &mut again);
        status = again;
    }
    let retry_in = match status.availability {
        Availability::Now => None,
        _ if may_wait && shard.config.queue > 0 => return None,
        Availability::After(wait) if wait > FINE_LAG => Some(wait),
        Availability::OnRelease => Some(blocked::SUGGESTED_RETRY),
        _ => return None,
    };
    record(charge, &mut shard, status);
    drop(shard);
    if let Some(retry_in) = retry_in {
        return Some(Err(blocked::refusal(charge, retry_in, WaitState::New)));
    }
    let mut grant = Grant::default();
    grant.add(charge, false);
    Some(Ok(grant))
}

/// Admits a request that has two charges, if both have room.
#[inline(always)]
pub(super) fn admit_two<'a>(
    env: &Environment,
    a: &mut Charge<'a>,
    b: &mut Charge<'a>,
) -> Option<Grant> {
    let now = env.start_decision(a.needs_fine_clock() || b.needs_fine_clock());
    // Tables are locked in the order of their ids, as in the general routine.
    if a.table.id >= b.table.id {
        cold_path();
        (*a, *b) = (a.table.id != b.table.id).then_some((*b, *a))?;
    }
    let ((a_key, mut a_shard), (b_key, mut b_shard)) = (lock(a)?, lock(b)?);
    let with_room = |status: &LimitStatus| matches!(status.availability, Availability::Now);
    a_shard.decide_known(a_key, a.rule, now, a.cost, false).filter(with_room)?;
    let b_status = b_shard.decide_known(b_key, b.rule, now, b.cost, true).filter(with_room)?;
    let a_status = a_shard.decide_known(a_key, a.rule, now, a.cost, true)?;
    record(a, &mut a_shard, a_status);
    record(b, &mut b_shard, b_status);
    drop((a_shard, b_shard));
    let mut grant = Grant::default();
    grant.add(a, false);
    grant.add(b, false);
    Some(grant)
}

/// Locks the charge's shard. Returns `None` if the shard has waiters, or if the limit is a shadow
/// limit or counts in a shared store.
#[inline(always)]
fn lock<'a>(
    charge: &Charge<'a>,
) -> Option<(HashedKey<'a>, impl DerefMut<Target = Shard> + use<'a>)> {
    let table = charge.table;
    let key = table.hash(charge.key);
    let shard = table.lock(key);
    shard.is_plain().then_some((key, shard))
}

/// Counts a final result, and leaves it in the charge.
#[inline(always)]
fn record(charge: &mut Charge<'_>, shard: &mut Shard, status: LimitStatus) {
    charge.status = LimitStatus { stamp: Stamp::default(), ..status };
    charge.findings.capacity = charge.rule.unwrap_or(&shard.config.rule).capacity;
    if !charge.has_room() {
        shard.refused += 1;
        return;
    }
    shard.admitted += 1;
    charge.findings.charged = Some(ChargedIn::Memory(EntryKind::Own));
    if charge.is_refundable {
        charge.status.stamp = Stamp { generation: shard.generation(charge.key), ..status.stamp };
    }
}
