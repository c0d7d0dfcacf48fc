//! The wait queue: one state machine for every algorithm and store.
//!
//! It decides nothing and reads no clock. It says which request is due, the engine runs that
//! request's whole decision again, and the request either leaves or is parked again.
//!
//! Each limit and key has a [`KeyQueue`], ordered by the arrival of its requests even if they have
//! moved there from another. A waiter yields only to older ones. The oldest therefore yields to
//! nobody, so two queues cannot hand their waiters back and forth for ever.

mod shares;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use hashbrown::HashMap;

use self::shares::Shares;
use crate::{
    Order,
    clock::Nanos,
    config::LimitConfig,
    key::Key,
    memory::{Backlog, Table},
};

/// A request's number. Earlier arrivals have lower ones.
pub(crate) type Ticket = u64;

/// Names a [`KeyQueue`] by its table's id and its key.
pub(crate) type QueueId = (u64, Key);

/// How far a request has come with its wait, which decides whom it must yield to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaitState {
    /// The request has not waited.
    New,
    /// The request is at the head of its queue.
    Waiting(Ticket),
    /// The request has reached its deadline, and this is its last attempt.
    Expired(Ticket),
    /// The request was pushed out of its queue, and makes a last attempt behind everyone.
    Evicted,
}

/// Where and for what a blocked request asks to wait.
pub(crate) struct QueueEntry {
    pub(crate) table: Arc<Table>,
    pub(crate) key: Key,
    pub(crate) config: LimitConfig,
    pub(crate) permits: u64,
    /// When to try again. With `None`, the request waits for [`WaitQueue::notify`].
    pub(crate) attempt_at: Option<Nanos>,
    /// The request cannot pass before this, even with nobody ahead of it.
    pub(crate) earliest: Nanos,
}

/// All the waiters of one engine. `R` is the request, which the queue only holds.
pub(crate) struct WaitQueue<R> {
    waiters: HashMap<Ticket, Waiter<R>>,
    queues: HashMap<QueueId, KeyQueue>,
    timers: BTreeSet<(Nanos, Event)>,
    /// Which client each place in the queues belongs to.
    shares: Shares,
    max_waiters: usize,
}

/// What a timer starts. At the same instant, attempts sort before deadlines.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Attempt(QueueId),
    Deadline(Ticket),
}

struct Waiter<R> {
    /// This is `None` while the engine has the request for an attempt.
    request: Option<R>,
    /// This is `None` once the waiter has lost its place and only its last attempt is left.
    queue: Option<QueueId>,
    /// The table of the limit that it last waited for.
    table: Arc<Table>,
    client: Key,
    since: Nanos,
    deadline: Nanos,
    is_evicted: bool,
}

/// The waiters of one limit and key.
struct KeyQueue {
    table: Arc<Table>,
    order: Order,
    /// The waiters by ticket, each with the permits that it is queued for.
    members: BTreeMap<Ticket, u64>,
    permits: u64,
    next: NextAttempt,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum NextAttempt {
    WhenNotified,
    At(Nanos),
    /// This member is being decided. If the queue is notified meanwhile, its refusal may be stale.
    Running {
        by: Ticket,
        is_notified: bool,
    },
}

impl KeyQueue {
    fn head(&self) -> Option<Ticket> {
        match self.order {
            Order::OldestFirst => self.members.keys().next().copied(),
            Order::NewestFirst => self.members.keys().next_back().copied(),
        }
    }

    /// The member that would be served last.
    fn tail(&self) -> Option<Ticket> {
        match self.order {
            Order::OldestFirst => self.members.keys().next_back().copied(),
            Order::NewestFirst => self.members.keys().next().copied(),
        }
    }

    /// Copies the queue's length into the key's shard, where decisions read it.
    fn publish(&self, key: Key) {
        let (requests, permits) = (self.members.len() as u64, self.permits);
        let backlog =
            self.members.keys().next().map(|&oldest| Backlog { requests, permits, oldest });
        self.table.with_shard(key, |shard, _| shard.set_backlog(key, backlog));
    }
}

impl<R> WaitQueue<R> {
    pub(crate) fn new(max_waiters: usize) -> Self {
        Self {
            waiters: HashMap::new(),
            queues: HashMap::new(),
            timers: BTreeSet::new(),
            shares: Shares::default(),
            max_waiters,
        }
    }

    /// Parks a new request, or a waiter whose attempt failed. Returns the request if it cannot
    /// wait.
    ///
    /// When `max_waiters` wait already, the client that holds most places gives one up.
    pub(crate) fn park(
        &mut self,
        ticket: Ticket,
        request: R,
        client: Key,
        entry: &QueueEntry,
        now: Nanos,
    ) -> Result<(), R> {
        let id = (entry.table.id, entry.key);
        let (current, deadline) = match self.waiters.get(&ticket) {
            Some(Waiter { queue: None, .. }) => return Err(request),
            Some(waiter) => (waiter.queue, waiter.deadline),
            None => (None, now + entry.config.max_wait),
        };
        if entry.earliest > deadline {
            return Err(request);
        }
        if current == Some(id) {
            self.end_attempt(id, ticket, entry, now);
        } else {
            let queued = self.queues.get(&id).map_or(0, |queue| queue.permits);
            if !entry.config.has_room_in_queue(entry.permits, queued) {
                return Err(request);
            }
            if current.is_none() && !self.take_place(client, ticket, now) {
                return Err(request);
            }
            self.dequeue(ticket, now);
        }
        let table = entry.table.clone();
        let since = self.waiters.get(&ticket).map_or(now, |waiter| waiter.since);
        let (request, queue) = (Some(request), Some(id));
        self.waiters.insert(
            ticket,
            Waiter { request, queue, table, client, since, deadline, is_evicted: false },
        );
        self.timers.insert((deadline, Event::Deadline(ticket)));
        if current != Some(id) {
            self.join(id, ticket, entry, now);
        }
        Ok(())
    }

    /// Gives a newcomer one of the `max_waiters` places, evicting another waiter if need be.
    /// Returns whether it got one.
    fn take_place(&mut self, client: Key, ticket: Ticket, now: Nanos) -> bool {
        if self.shares.total() >= self.max_waiters {
            let Some(loser) = self.giving_way_to(client) else { return false };
            self.evict(loser, now);
        }
        self.shares.insert(client, ticket);
        true
    }

    /// The waiter to evict for `newcomer`: the last to be served of the client that holds the most
    /// places.
    fn giving_way_to(&self, newcomer: Key) -> Option<Ticket> {
        let tickets = self.shares.giving_way_to(newcomer)?;
        let newest = tickets.last()?;
        match self.queues.get(&self.waiters.get(newest)?.queue?)?.order {
            Order::OldestFirst => Some(*newest),
            Order::NewestFirst => tickets.first().copied(),
        }
    }

    /// Removes a request that was decided or that left. Returns it, unless an attempt has it.
    pub(crate) fn remove(&mut self, ticket: Ticket, now: Nanos) -> Option<R> {
        self.lose_place(ticket, now);
        let waiter = self.waiters.remove(&ticket)?;
        self.timers.remove(&(waiter.deadline, Event::Deadline(ticket)));
        waiter.table.record_wait(Duration::from_nanos(now.saturating_sub(waiter.since)));
        waiter.request
    }

    /// Removes the waiting requests that `is_unwanted` picks, oldest first.
    pub(crate) fn remove_where(&mut self, now: Nanos, is_unwanted: impl Fn(&R) -> bool) -> Vec<R> {
        let unwanted =
            self.waiters.iter().filter(|(_, it)| it.request.as_ref().is_some_and(&is_unwanted));
        let tickets: BTreeSet<_> = unwanted.map(|(ticket, _)| *ticket).collect();
        tickets.into_iter().filter_map(|ticket| self.remove(ticket, now)).collect()
    }

    /// Applies a changed order or `max_wait` to every queue, and has each decided again.
    pub(crate) fn review(&mut self, now: Nanos) {
        for id in self.queues.keys().copied().collect::<Vec<_>>() {
            let Some(queue) = self.queues.get_mut(&id) else { continue };
            let config = queue.table.config();
            queue.order = config.order;
            for ticket in queue.members.keys().copied().collect::<Vec<_>>() {
                self.advance_deadline(ticket, |waiter| (waiter.since + config.max_wait).max(now));
            }
            self.notify(id, now);
        }
    }

    /// Evicts the waiters that a shortened queue has no room for.
    pub(crate) fn trim(&mut self, now: Nanos) {
        let lengths = self.queues.iter().map(|(id, queue)| (*id, queue.table.config().queue));
        for (id, permits) in lengths.collect::<Vec<_>>() {
            self.evict_down_to(id, permits, now);
        }
    }

    /// Brings a waiter's deadline forward.
    fn advance_deadline(&mut self, ticket: Ticket, deadline: impl FnOnce(&mut Waiter<R>) -> Nanos) {
        let Some(waiter) = self.waiters.get_mut(&ticket) else { return };
        self.timers.remove(&(waiter.deadline, Event::Deadline(ticket)));
        waiter.deadline = deadline(waiter).min(waiter.deadline);
        self.timers.insert((waiter.deadline, Event::Deadline(ticket)));
    }

    /// The next request that is due to be decided again, and its state in that decision.
    pub(crate) fn next_attempt(&mut self, now: Nanos) -> Option<(R, WaitState)> {
        while self.next_event()? <= now {
            let attempt = match self.timers.pop_first()?.1 {
                Event::Attempt(id) => self.start_attempt(id),
                Event::Deadline(ticket) => self.start_last_attempt(ticket, now),
            };
            if attempt.is_some() {
                return attempt;
            }
        }
        None
    }

    /// How a waiter lost its place, if it has.
    pub(crate) fn final_state(&self, ticket: Ticket) -> Option<WaitState> {
        let waiter = self.waiters.get(&ticket).filter(|waiter| waiter.queue.is_none())?;
        Some(if waiter.is_evicted { WaitState::Evicted } else { WaitState::Expired(ticket) })
    }

    pub(crate) fn next_event(&self) -> Option<Nanos> {
        self.timers.first().map(|(at, _)| *at)
    }

    fn start_attempt(&mut self, id: QueueId) -> Option<(R, WaitState)> {
        let queue = self.queues.get_mut(&id)?;
        let head = queue.head()?;
        queue.next = NextAttempt::Running { by: head, is_notified: false };
        Some((self.waiters.get_mut(&head)?.request.take()?, WaitState::Waiting(head)))
    }

    fn start_last_attempt(&mut self, ticket: Ticket, now: Nanos) -> Option<(R, WaitState)> {
        self.lose_place(ticket, now);
        let state = self.final_state(ticket)?;
        Some((self.waiters.get_mut(&ticket)?.request.take()?, state))
    }

    fn end_attempt(&mut self, id: QueueId, ticket: Ticket, entry: &QueueEntry, now: Nanos) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        // Until a review, a queue in its old order would keep choosing a waiter who must yield.
        queue.order = entry.config.order;
        let is_stale = queue.next != NextAttempt::Running { by: ticket, is_notified: false };
        self.schedule(id, if is_stale { Some(now) } else { entry.attempt_at });
    }

    fn join(&mut self, id: QueueId, ticket: Ticket, entry: &QueueEntry, now: Nanos) {
        let queue = self.queues.entry(id).or_insert_with(|| KeyQueue {
            table: entry.table.clone(),
            order: entry.config.order,
            members: BTreeMap::new(),
            permits: 0,
            next: NextAttempt::WhenNotified,
        });
        queue.members.insert(ticket, entry.permits);
        queue.permits += entry.permits;
        queue.publish(entry.key);
        // A new head is decided again at once: a permit that came back between its refusal and
        // now found no queue to notify.
        if queue.head() == Some(ticket) {
            self.notify(id, now);
        }
        self.evict_down_to(id, entry.config.queue, now);
    }

    fn evict_down_to(&mut self, id: QueueId, permits: u64, now: Nanos) {
        while let Some(queue) = self.queues.get(&id).filter(|queue| queue.permits > permits) {
            let Some(ticket) = queue.tail() else { return };
            self.evict(ticket, now);
        }
    }

    fn evict(&mut self, ticket: Ticket, now: Nanos) {
        self.lose_place(ticket, now);
        self.advance_deadline(ticket, |waiter| {
            waiter.is_evicted = true;
            now
        });
    }

    /// Takes a waiter out of its queue for good.
    fn lose_place(&mut self, ticket: Ticket, now: Nanos) {
        if let Some(waiter) = self.waiters.get(&ticket) {
            self.shares.remove(waiter.client, ticket);
        }
        self.dequeue(ticket, now);
    }

    /// Takes a waiter out of its queue, if it is in one.
    fn dequeue(&mut self, ticket: Ticket, now: Nanos) {
        let Some(id) = self.waiters.get_mut(&ticket).and_then(|waiter| waiter.queue.take()) else {
            return;
        };
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let was_head = queue.head() == Some(ticket);
        queue.permits -= queue.members.remove(&ticket).unwrap_or(0);
        queue.publish(id.1);
        if queue.members.is_empty() {
            self.schedule(id, None);
            self.queues.remove(&id);
        } else if matches!(queue.next, NextAttempt::Running { by, .. } if by == ticket) {
            self.schedule(id, Some(now));
        } else if was_head {
            self.notify(id, now);
        }
    }

    /// Has the head of a queue decided again, because permits may have come back.
    pub(crate) fn notify(&mut self, id: QueueId, now: Nanos) {
        match self.queues.get_mut(&id).map(|queue| &mut queue.next) {
            Some(NextAttempt::Running { is_notified, .. }) => *is_notified = true,
            Some(NextAttempt::At(at)) if *at <= now => {}
            _ => self.schedule(id, Some(now)),
        }
    }

    fn schedule(&mut self, id: QueueId, at: Option<Nanos>) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        if let NextAttempt::At(before) = queue.next {
            self.timers.remove(&(before, Event::Attempt(id)));
        }
        queue.next = at.map_or(NextAttempt::WhenNotified, NextAttempt::At);
        self.timers.extend(at.map(|at| (at, Event::Attempt(id))));
    }
}
