//! Deciding any set of charges in memory, atomically.

use std::cmp::Ordering;

use super::{Charge, charge::ChargedIn, environment::Environment};
use crate::{
    algorithm::Availability,
    clock::{COARSE_LAG, FINE_LAG, Nanos},
    memory::Shard,
    queue::WaitState,
};

/// Puts charges in the one order in which every thread takes its locks, those for the store last.
pub(super) fn sort_for_locking(charges: &mut [Charge<'_>]) {
    if !charges.is_sorted_by(|a, b| lock_order(a, b).is_le()) {
        charges.sort_unstable_by(lock_order);
    }
}

#[inline]
fn lock_order(a: &Charge<'_>, b: &Charge<'_>) -> Ordering {
    let table = |charge: &Charge<'_>| (charge.findings.is_shared, charge.table.id);
    table(a).cmp(&table(b)).then_with(|| shard_of(a).cmp(&shard_of(b)))
}

#[cold]
fn shard_of(charge: &Charge<'_>) -> usize {
    charge.table.hash(charge.key).shard()
}

/// Checks sorted charges, and makes all of them if all pass and `commit` is set. Returns whether it
/// made them.
pub(super) fn decide(
    env: &Environment,
    charges: &mut [Charge<'_>],
    state: WaitState,
    commit: bool,
) -> bool {
    let needs_fine_clock = charges.iter().any(Charge::needs_fine_clock);
    let now = env.start_decision(needs_fine_clock);
    if state == WaitState::New {
        if decide_in_order(charges, None, now, state, commit) {
            return true;
        }
        // A client that has waited for its retry time must not be refused because the clock lags.
        let lag = if needs_fine_clock { FINE_LAG } else { COARSE_LAG };
        if !charges.iter().any(|charge| charge.status.availability.is_due_within(lag)) {
            return false;
        }
    }
    decide_in_order(charges, None, env.clock.precise(), state, commit)
}

/// Locks and checks each charge on the way down, and makes it on the way back up, so that no other
/// thread sees some of them made. `locked` is the first charge's shard, if the charge before it is
/// in that shard too.
fn decide_in_order(
    charges: &mut [Charge<'_>],
    locked: Option<&mut Shard>,
    now: Nanos,
    state: WaitState,
    commit: bool,
) -> bool {
    let Some((first, rest)) = charges.split_first_mut() else { return commit };
    let shares_shard = rest.first().is_some_and(|next| lock_order(first, next).is_eq());
    let (table, mut guard) = (first.table, None);
    let hashed = table.hash(first.key);
    let shard = locked.unwrap_or_else(|| &mut **guard.insert(table.lock(hashed)));
    first.observe(shard, state);
    let Charge { key, cost, rule, ref mut status, ref mut findings, .. } = *first;
    let mut commit = commit && !findings.is_behind;
    // The last charge is checked and made in one step, since nothing after it can fail.
    if !rest.is_empty() {
        commit &= findings.is_shadow
            || shard.status(hashed, rule, now, cost).availability == Availability::Now;
        commit = decide_in_order(rest, shares_shard.then_some(&mut *shard), now, state, commit);
    }
    let kind = shard.decide(hashed, rule, now, cost, commit, status);
    let has_room = matches!(status.availability, Availability::Now);
    findings.charged = (commit && has_room).then_some(ChargedIn::Memory(kind));
    if commit {
        shard.count(has_room);
        status.stamp.generation = shard.generation(key);
    }
    // Once the later charges are made, the request is admitted.
    commit && (has_room || findings.is_shadow || !rest.is_empty())
}
