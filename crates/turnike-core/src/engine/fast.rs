//! The fast path, for one or two enforced limits in memory whose keys have entries and whose shards
//! have no waiters. It takes the same step on a shard as the general routine, and fills in the same
//! status. What it cannot finish it leaves uncharged and uncounted.

use std::{hint::cold_path, ops::DerefMut};

use super::{Charge, Grant, blocked, charge::ChargedIn, environment::Environment};
use crate::{
    Refusal,
    algorithm::{Availability, LimitStatus, Stamp},
    clock::{COARSE_LAG, FINE_LAG},
    memory::{EntryKind, HashedKey, Shard},
    queue::WaitState,
};

/// Decides a request whose charges are `last` and perhaps `first`, unless it returns `None`.
#[inline(always)]
pub(super) fn decide<'a>(
    env: &Environment,
    first: Option<&mut Charge<'a>>,
    last: &mut Charge<'a>,
    may_wait: bool,
) -> Option<Result<Grant, Refusal>> {
    let is_fine = last.needs_fine_clock() || first.as_ref().is_some_and(|it| it.needs_fine_clock());
    // A concurrency limit has no use for the time.
    let now = if last.is_concurrency && first.is_none() { 0 } else { env.start_decision(is_fine) };
    let mut grant = Grant::default();
    let Some(first) = first else {
        let (key, mut shard) = lock(env, last)?;
        let mut status = shard.decide_known(key, last.rule, now, last.cost, true)?;
        if !is_fine && status.availability.is_due_within(COARSE_LAG) {
            cold_path();
            let mut again = LimitStatus::default();
            shard.decide(
                last.table.hash(last.key),
                last.rule,
                env.clock.fine(),
                last.cost,
                true,
                &mut again,
            );
            status = again;
        }
        let retry_in = match status.availability {
            Availability::Now => None,
            _ if may_wait && shard.config.queue > 0 => return None,
            Availability::After(wait) if wait > FINE_LAG => Some(wait),
            Availability::OnRelease => Some(blocked::SUGGESTED_RETRY),
            _ => return None,
        };
        record(last, &mut shard, status);
        if let Some(retry_in) = retry_in {
            return Some(Err(blocked::refusal(last, retry_in, WaitState::New)));
        }
        drop(shard);
        grant.add(last, false);
        return Some(Ok(grant));
    };
    if first.table.id >= last.table.id {
        return None;
    }
    let ((first_key, mut first_shard), (key, mut shard)) = (lock(env, first)?, lock(env, last)?);
    let checked = first_shard.decide_known(first_key, first.rule, now, first.cost, false)?;
    let status = shard.decide_known(
        key,
        last.rule,
        now,
        last.cost,
        checked.availability == Availability::Now,
    )?;
    if checked.availability != Availability::Now || status.availability != Availability::Now {
        return None;
    }
    let first_status = first_shard.decide_known(first_key, first.rule, now, first.cost, true)?;
    record(first, &mut first_shard, first_status);
    record(last, &mut shard, status);
    drop((shard, first_shard));
    grant.add(first, false);
    grant.add(last, false);
    Some(Ok(grant))
}

/// Locks the charge's shard, if nothing but the key's state there decides.
#[inline(always)]
fn lock<'a>(
    env: &Environment,
    charge: &Charge<'a>,
) -> Option<(HashedKey<'a>, impl DerefMut<Target = Shard> + use<'a>)> {
    let table = charge.table;
    let key = table.hash(charge.key);
    let shard = table.lock(key);
    (shard.is_plain() && (env.store.is_none() || table.is_local())).then_some((key, shard))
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
