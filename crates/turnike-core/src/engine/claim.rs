//! A request's claim on one limit, and what the decision found.

use std::{borrow::Borrow, time::Duration};

use super::Counter;
use crate::{
    Order, Quota, Usage,
    algorithm::{Availability, LimitStatus, Stamp},
    key::Key,
    memory::{Home, Shard},
    queue::Ticket,
};

/// A request's standing towards those who wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Newcomer,
    /// At its turn.
    Waiter(Ticket),
    /// At its deadline, for its last turn.
    Expired(Ticket),
    /// Pushed out of its queue, for a last turn behind everyone.
    Evicted,
}

/// Where a claim was charged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Charged {
    Nowhere,
    Entry,
    /// In an overflow cell, which gives no refunds.
    Cell,
    Store,
}

impl From<Home> for Charged {
    #[inline(always)]
    fn from(home: Home) -> Self {
        match home {
            Home::Entry => Self::Entry,
            Home::Cell => Self::Cell,
        }
    }
}

/// A cost against one key of one counter. `C` is a [`Counter`] or a reference to one.
#[derive(Clone, Debug)]
pub struct Claim<C = Counter> {
    pub(super) counter: C,
    pub(super) key: Key,
    pub(super) cost: u64,
    pub(super) tag: usize,
    pub(super) is_refundable: bool,
    pub(crate) reading: LimitStatus,
    pub(super) found: Found,
}

/// What the engine knows of a claim beside the store's reading.
#[derive(Clone, Copy, Debug)]
pub(super) struct Found {
    /// The limit's capacity; 0 if it could not be read.
    pub(super) limit: u64,
    /// The permits that waiters on this key want, if they bear on this request.
    pub(super) queued: u64,
    /// Whether those waiters go first.
    pub(super) is_behind: bool,
    pub(super) has_queue: bool,
    /// Whether the queue has room for a newcomer, so that a full one refuses without its lock.
    pub(super) has_seat: bool,
    pub(super) is_shadow: bool,
    pub(super) is_shared: bool,
    /// Whether memory holds usage that the store may lack, so that both must have room.
    pub(super) is_checked_twice: bool,
    pub(super) charged: Charged,
    /// The store's stamp. The reading's own is for the copy in memory.
    pub(super) store_stamp: Stamp,
}

impl<C: Borrow<Counter>> Claim<C> {
    /// A claim for `cost` permits. A cost of 0 only asks whether any are left.
    #[inline]
    pub fn new(counter: C, key: Key, cost: u64) -> Self {
        let found = Found {
            limit: 0,
            queued: 0,
            is_behind: false,
            has_queue: false,
            has_seat: false,
            is_shadow: false,
            is_shared: false,
            is_checked_twice: false,
            charged: Charged::Nowhere,
            store_stamp: Stamp::default(),
        };
        Self {
            counter,
            key,
            cost,
            tag: 0,
            is_refundable: false,
            reading: LimitStatus::default(),
            found,
        }
    }

    /// Marks the claim with a number by which its maker knows it again.
    #[inline]
    #[must_use]
    pub fn tagged(self, tag: usize) -> Self {
        Self { tag, ..self }
    }

    /// Whether the [`Grant`](super::Grant) keeps a receipt, so that the cost can be settled.
    #[inline]
    #[must_use]
    pub fn refundable(self, is_refundable: bool) -> Self {
        Self { is_refundable, ..self }
    }

    /// The number given to [`tagged`](Self::tagged).
    #[inline]
    pub fn tag(&self) -> usize {
        self.tag
    }

    /// The counter that is claimed.
    #[inline]
    pub fn counter(&self) -> &Counter {
        self.counter.borrow()
    }

    /// What is claimed.
    pub fn want(&self) -> super::Want<'_> {
        super::Want { counter: self.counter(), key: self.key, cost: self.cost }
    }

    /// After a refusal: the claim that the refusal's retry time and quota come from.
    pub fn longest_blocker(claims: &[Self]) -> Option<&Self> {
        super::blocker::longest(claims).map(|(claim, _)| claim)
    }

    /// After a decision: whether this limit stood in the request's way.
    #[inline]
    pub fn is_blocking(&self) -> bool {
        !self.found.is_shadow
            && (self.found.is_behind || !matches!(self.reading.availability, Availability::Now))
    }

    /// After a decision: whether this is a shadow limit that had no room.
    #[inline]
    pub fn would_block(&self) -> bool {
        self.found.is_shadow && !matches!(self.reading.availability, Availability::Now)
    }

    /// After a decision or a look: the key's standing, unless the store could not tell.
    pub fn usage(&self) -> Option<Usage> {
        let (Found { limit, queued, .. }, LimitStatus { remaining, reset_in, .. }) =
            (self.found, self.reading);
        (limit > 0).then(|| Usage {
            limit,
            remaining,
            reset_after: Duration::from_nanos(reset_in),
            queued,
        })
    }

    /// After a decision: what is left, if this is an enforced rate limit.
    #[inline]
    pub fn quota(&self) -> Option<Quota> {
        let is_told =
            self.found.limit > 0 && !self.found.is_shadow && !self.counter().is_concurrency();
        is_told.then_some(Quota::of(self.found.limit, &self.reading))
    }

    /// The [`quota`](Self::quota) with the fewest permits left, then with the latest reset.
    #[inline]
    pub fn tightest(claims: &[Self]) -> Option<Quota> {
        claims.iter().filter_map(Self::quota).reduce(Quota::tighter)
    }

    pub(super) fn to_owned(&self) -> Claim {
        let Self { key, cost, tag, is_refundable, reading, found, .. } = *self;
        Claim { counter: self.counter().clone(), key, cost, tag, is_refundable, reading, found }
    }
}

impl Found {
    /// Notes the limit's terms and the key's waiters.
    #[inline(always)]
    pub(super) fn observe(&mut self, shard: &Shard, key: &Key, cost: u64, place: Place) {
        let terms = &shard.terms;
        (self.limit, self.is_shadow) = (terms.rule.capacity, terms.shadow);
        (self.queued, self.is_behind) = (0, false);
        (self.has_queue, self.has_seat) = (terms.queue > 0, terms.queue > 0);
        if let Some(backlog) = shard.backlog(key) {
            let in_order = terms.order == Order::OldestFirst;
            let yields = match place {
                Place::Newcomer => in_order,
                Place::Waiter(ticket) | Place::Expired(ticket) => {
                    in_order && backlog.oldest < ticket
                }
                Place::Evicted => true,
            };
            self.is_behind = yields && cost > 0;
            if yields || place == Place::Newcomer {
                self.queued = backlog.permits;
            }
            self.has_seat = terms.can_seat(cost, self.queued);
        }
    }
}
