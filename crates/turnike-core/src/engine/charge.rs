//! What a request asks of one limit, and what the decision found there.

use std::time::Duration;

use smallvec::SmallVec;

use super::Counter;
use crate::{
    Limit, Order, Quota, Usage,
    algorithm::{Availability, LimitStatus, Rule, Stamp},
    key::Key,
    memory::{EntryKind, Shard, Table},
    queue::WaitState,
};

/// A cost against one key of one counter.
#[derive(Clone, Copy, Debug)]
pub struct Charge<'a> {
    /// The counter to charge.
    pub counter: &'a Counter,
    /// Whose budget it is.
    pub key: Key,
    /// The permits to take. A cost of 0 only checks whether any are left.
    pub cost: u64,
    /// This charge's own numbers, in place of the counter's. The key keeps its usage when they
    /// change. The rule must have the counter's algorithm and period.
    pub rule: Option<&'a Rule>,
    /// A number by which the caller identifies the charge, since the engine may reorder charges.
    pub tag: usize,
    /// Whether the cost is the request's own, so that [`Grant::settle`](super::Grant::settle)
    /// corrects it.
    pub is_weighted: bool,
    /// Whether the [`Grant`](super::Grant) must keep a receipt, for settling or refunding.
    pub is_refundable: bool,
    /// The counter's table and kind are copied here, since a decision reads them many times.
    pub(super) table: &'a Table,
    pub(super) is_concurrency: bool,
    pub(crate) status: LimitStatus,
    pub(super) findings: Findings,
}

/// A request's charges, of which there are seldom more than four.
pub type Charges<'a> = SmallVec<[Charge<'a>; 4]>;

/// What a decision learns about a charge besides its status.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Findings {
    /// The most permits that the key can have, or 0 if the store could not tell its usage.
    pub(super) capacity: u64,
    /// The permits that this key's waiters are queued for, or 0 if they do not affect this request.
    pub(super) queued: u64,
    /// Whether the request must yield to this key's waiters.
    pub(super) is_behind: bool,
    pub(super) has_queue: bool,
    /// Whether the queue has room for a new request. Knowing it spares a refusal the queue's lock.
    pub(super) has_room_in_queue: bool,
    pub(super) is_shadow: bool,
    /// Whether the charge goes to the shared store.
    pub(super) is_shared: bool,
    /// Whether memory holds usage that the store may lack, so that both must have room.
    pub(super) is_unsynced: bool,
    /// Where the charge was made, if it was.
    pub(super) charged: Option<ChargedIn>,
    /// The store's stamp. The one in the status is for the copy in memory.
    pub(super) store_stamp: Stamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ChargedIn {
    Memory(EntryKind),
    Store,
}

impl<'a> Charge<'a> {
    /// A charge of `cost` permits by the counter's own numbers, which cannot be refunded.
    #[inline]
    pub fn new(counter: &'a Counter, key: Key, cost: u64) -> Self {
        Self {
            counter,
            key,
            cost,
            rule: None,
            tag: 0,
            is_weighted: false,
            is_refundable: false,
            table: &counter.handle().table,
            is_concurrency: counter.is_concurrency(),
            status: LimitStatus::default(),
            findings: Findings::default(),
        }
    }

    /// Whether this limit stood in the request's way.
    #[inline]
    pub fn is_blocking(&self) -> bool {
        self.findings.is_behind || !(self.findings.is_shadow || self.has_room())
    }

    /// Whether this is a shadow limit that had no room.
    #[inline]
    pub fn would_block(&self) -> bool {
        self.findings.is_shadow && !self.has_room()
    }

    /// The key's usage, unless the store could not tell it.
    pub fn usage(&self) -> Option<Usage> {
        let Findings { capacity: limit, queued, .. } = self.findings;
        let reset_after = Duration::from_nanos(self.status.reset_in);
        (limit > 0).then_some(Usage {
            limit,
            remaining: self.status.remaining,
            reset_after,
            queued,
        })
    }

    /// The key's quota, if this is an enforced rate limit.
    #[inline]
    pub(super) fn quota(&self) -> Option<Quota> {
        let Findings { capacity: limit, is_shadow, .. } = self.findings;
        let LimitStatus { remaining, reset_in, .. } = self.status;
        let has_quota = limit > 0 && !is_shadow && !self.is_concurrency;
        has_quota.then_some(Quota { limit, remaining, reset_in })
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        matches!(self.status.availability, Availability::Now)
    }

    #[inline]
    pub(super) fn needs_fine_clock(&self) -> bool {
        self.rule.map_or_else(|| self.table.needs_fine_clock(), Rule::needs_fine_clock)
    }

    /// Notes the limit's config and the key's waiters, for a request in the given `state`.
    #[inline]
    pub(super) fn observe(&mut self, shard: &Shard, state: WaitState) {
        let Self { key, cost, rule, ref mut findings, .. } = *self;
        let config = &shard.config;
        (findings.capacity, findings.is_shadow) =
            (rule.unwrap_or(&config.rule).capacity, config.shadow);
        (findings.queued, findings.is_behind) = (0, false);
        (findings.has_queue, findings.has_room_in_queue) = (config.queue > 0, config.queue > 0);
        let Some(backlog) = shard.backlog(key) else { return };
        let is_oldest_first = config.order == Order::OldestFirst;
        let yields = match state {
            WaitState::New => is_oldest_first,
            WaitState::Waiting(ticket) | WaitState::Expired(ticket) => {
                is_oldest_first && backlog.oldest < ticket
            }
            WaitState::Evicted => true,
        };
        // A limit that a reload has turned to shadow may still have waiters, and must block nobody.
        findings.is_behind = yields && cost > 0 && !config.shadow;
        if yields || state == WaitState::New {
            findings.queued = backlog.permits;
        }
        findings.has_room_in_queue = config.has_room_in_queue(cost, findings.queued);
    }
}

/// Tells for each limit whether a limiter charges it a call's cost instead of 1. The weighted ones
/// take it. If no enforced limit is weighted they all do, so that a cost is never ignored.
pub fn takes_cost<'a>(
    limits: impl Iterator<Item = &'a Limit> + Clone,
) -> impl Iterator<Item = bool> {
    let is_any_weighted = limits.clone().any(|limit| limit.weighted && !limit.shadow);
    limits.map(move |limit| limit.weighted || !is_any_weighted)
}
