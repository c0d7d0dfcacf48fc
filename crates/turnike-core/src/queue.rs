//! The wait queue: one state machine for every algorithm and store.
//!
//! It decides nothing and reads no clock. It says whose turn it is, the engine runs that request's
//! whole decision again, and the request either leaves or is parked again.
//!
//! Lines are ordered by arrival, also for a waiter that moves from one to another, and a waiter
//! yields only to older ones. The oldest therefore yields to nobody, so two lines cannot hand their
//! waiters back and forth for ever.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use hashbrown::HashMap;

use crate::{
    Order,
    clock::Nanos,
    config::LimitConfig,
    engine::{Counter, Place},
    key::Key,
    memory::Backlog,
    shares::Shares,
};

/// A request's number. Earlier arrivals have lower ones.
pub(crate) type Ticket = u64;

/// A counter's id and a key.
pub(crate) type LineId = (u64, Key);

/// Where a blocked request asks to wait.
pub(crate) struct Seat {
    pub(crate) counter: Counter,
    pub(crate) key: Key,
    pub(crate) terms: LimitConfig,
    pub(crate) permits: u64,
    /// When to try again; `None` waits for [`Queue::poke`].
    pub(crate) turn_at: Option<Nanos>,
    /// The request cannot pass before this, even with nobody ahead of it.
    pub(crate) earliest: Nanos,
}

/// `R` is the request, which the queue only holds.
pub(crate) struct Queue<R> {
    waiters: HashMap<Ticket, Waiter<R>>,
    lines: HashMap<LineId, Line>,
    timers: BTreeSet<(Nanos, Event)>,
    /// Whose the waiters are that still have their place.
    shares: Shares,
    max_waiters: usize,
}

/// At one instant, turns come before deadlines.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Turn(LineId),
    Deadline(Ticket),
}

struct Waiter<R> {
    /// `None` while the request is out for its turn.
    request: Option<R>,
    /// `None` once it has lost its place and only its last turn is left.
    line: Option<LineId>,
    /// The limit that it last waited for.
    counter: Counter,
    client: Key,
    since: Nanos,
    deadline: Nanos,
    is_evicted: bool,
}

/// The waiters of one limit and key.
struct Line {
    counter: Counter,
    order: Order,
    /// Each member's permits.
    members: BTreeMap<Ticket, u64>,
    permits: u64,
    turn: Turn,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    WhenPoked,
    At(Nanos),
    /// This member is being decided. If the line is poked meanwhile, its refusal may be stale.
    Taken {
        by: Ticket,
        is_poked: bool,
    },
}

impl Line {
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

    fn publish(&self, key: Key) {
        let (requests, permits) = (self.members.len() as u64, self.permits);
        let backlog =
            self.members.keys().next().map(|&oldest| Backlog { requests, permits, oldest });
        self.counter.set_backlog(key, backlog);
    }
}

impl<R> Queue<R> {
    pub(crate) fn new(max_waiters: usize) -> Self {
        Self {
            waiters: HashMap::new(),
            lines: HashMap::new(),
            timers: BTreeSet::new(),
            shares: Shares::default(),
            max_waiters,
        }
    }

    /// Seats a newcomer, or a waiter whose turn failed. Hands the request back if it cannot wait.
    ///
    /// When `max_waiters` wait already, the client that holds most places gives one up.
    pub(crate) fn park(
        &mut self,
        ticket: Ticket,
        request: R,
        client: Key,
        seat: &Seat,
        now: Nanos,
    ) -> Result<(), R> {
        let id = (seat.counter.id(), seat.key);
        let (current, deadline) = match self.waiters.get(&ticket) {
            Some(Waiter { line: None, .. }) => return Err(request),
            Some(waiter) => (waiter.line, waiter.deadline),
            None => (None, now + seat.terms.max_wait),
        };
        if seat.earliest > deadline {
            return Err(request);
        }
        if current == Some(id) {
            self.end_turn(id, ticket, seat, now);
        } else {
            let queued = self.lines.get(&id).map_or(0, |line| line.permits);
            if !seat.terms.can_seat(seat.permits, queued) {
                return Err(request);
            }
            if current.is_none() && !self.take_place(client, ticket, now) {
                return Err(request);
            }
            self.unseat(ticket, now);
        }
        let counter = seat.counter.clone();
        let since = self.waiters.get(&ticket).map_or(now, |waiter| waiter.since);
        let (request, line) = (Some(request), Some(id));
        self.waiters.insert(
            ticket,
            Waiter { request, line, counter, client, since, deadline, is_evicted: false },
        );
        self.timers.insert((deadline, Event::Deadline(ticket)));
        if current != Some(id) {
            self.join(id, ticket, seat, now);
        }
        Ok(())
    }

    /// Whether a newcomer gets one of the `max_waiters` places.
    fn take_place(&mut self, client: Key, ticket: Ticket, now: Nanos) -> bool {
        if self.shares.total() >= self.max_waiters {
            let Some(loser) = self.giving_way_to(client) else { return false };
            self.evict(loser, now);
        }
        self.shares.insert(client, ticket);
        true
    }

    /// The waiter of the client that holds most which would be served last.
    fn giving_way_to(&self, newcomer: Key) -> Option<Ticket> {
        let tickets = self.shares.giving_way_to(newcomer)?;
        let newest = tickets.last()?;
        match self.lines.get(&self.waiters.get(newest)?.line?)?.order {
            Order::OldestFirst => Some(*newest),
            Order::NewestFirst => tickets.first().copied(),
        }
    }

    /// Removes a request that was decided or that left. Returns it, unless it is out for its turn.
    pub(crate) fn remove(&mut self, ticket: Ticket, now: Nanos) -> Option<R> {
        self.lose_place(ticket, now);
        let waiter = self.waiters.remove(&ticket)?;
        self.timers.remove(&(waiter.deadline, Event::Deadline(ticket)));
        waiter.counter.record_wait(Duration::from_nanos(now.saturating_sub(waiter.since)));
        waiter.request
    }

    /// Removes the waiting requests that `is_unwanted` picks, oldest first.
    pub(crate) fn remove_where(&mut self, now: Nanos, is_unwanted: impl Fn(&R) -> bool) -> Vec<R> {
        let unwanted =
            self.waiters.iter().filter(|(_, it)| it.request.as_ref().is_some_and(&is_unwanted));
        let tickets: BTreeSet<_> = unwanted.map(|(ticket, _)| *ticket).collect();
        tickets.into_iter().filter_map(|ticket| self.remove(ticket, now)).collect()
    }

    /// Permits may have come back to this key.
    pub(crate) fn poke(&mut self, counter: &Counter, key: Key, now: Nanos) {
        self.make_due((counter.id(), key), now);
    }

    /// Applies a changed order or `max_wait` to every line, and has each decided again.
    pub(crate) fn review(&mut self, now: Nanos) {
        for id in self.lines.keys().copied().collect::<Vec<_>>() {
            let Some(line) = self.lines.get_mut(&id) else { continue };
            let terms = line.counter.terms();
            line.order = terms.order;
            for ticket in line.members.keys().copied().collect::<Vec<_>>() {
                self.hasten(ticket, |waiter| (waiter.since + terms.max_wait).max(now));
            }
            self.make_due(id, now);
        }
    }

    /// Evicts the waiters that a shortened queue has no room for.
    pub(crate) fn trim(&mut self, now: Nanos) {
        let lengths = self.lines.iter().map(|(id, line)| (*id, line.counter.terms().queue));
        for (id, permits) in lengths.collect::<Vec<_>>() {
            self.evict_down_to(id, permits, now);
        }
    }

    /// Brings a waiter's deadline forward.
    fn hasten(&mut self, ticket: Ticket, deadline: impl FnOnce(&mut Waiter<R>) -> Nanos) {
        let Some(waiter) = self.waiters.get_mut(&ticket) else { return };
        self.timers.remove(&(waiter.deadline, Event::Deadline(ticket)));
        waiter.deadline = deadline(waiter).min(waiter.deadline);
        self.timers.insert((waiter.deadline, Event::Deadline(ticket)));
    }

    /// The next request that is due to be decided again, and its standing in that decision.
    pub(crate) fn next_turn(&mut self, now: Nanos) -> Option<(R, Place)> {
        while self.next_event()? <= now {
            let turn = match self.timers.pop_first()?.1 {
                Event::Turn(id) => self.take_turn(id),
                Event::Deadline(ticket) => self.take_last_turn(ticket, now),
            };
            if turn.is_some() {
                return turn;
            }
        }
        None
    }

    /// How a waiter lost its place, if it has.
    pub(crate) fn lost_place(&self, ticket: Ticket) -> Option<Place> {
        let waiter = self.waiters.get(&ticket).filter(|waiter| waiter.line.is_none())?;
        Some(if waiter.is_evicted { Place::Evicted } else { Place::Expired(ticket) })
    }

    pub(crate) fn next_event(&self) -> Option<Nanos> {
        self.timers.first().map(|(at, _)| *at)
    }

    fn take_turn(&mut self, id: LineId) -> Option<(R, Place)> {
        let line = self.lines.get_mut(&id)?;
        let head = line.head()?;
        line.turn = Turn::Taken { by: head, is_poked: false };
        Some((self.waiters.get_mut(&head)?.request.take()?, Place::Waiter(head)))
    }

    fn take_last_turn(&mut self, ticket: Ticket, now: Nanos) -> Option<(R, Place)> {
        self.lose_place(ticket, now);
        let place = self.lost_place(ticket)?;
        Some((self.waiters.get_mut(&ticket)?.request.take()?, place))
    }

    fn end_turn(&mut self, id: LineId, ticket: Ticket, seat: &Seat, now: Nanos) {
        let Some(line) = self.lines.get_mut(&id) else { return };
        // Until a review, a line in its old order would give turn after turn to one who must yield.
        line.order = seat.terms.order;
        let is_stale = line.turn != Turn::Taken { by: ticket, is_poked: false };
        self.schedule(id, if is_stale { Some(now) } else { seat.turn_at });
    }

    fn join(&mut self, id: LineId, ticket: Ticket, seat: &Seat, now: Nanos) {
        let line = self.lines.entry(id).or_insert_with(|| Line {
            counter: seat.counter.clone(),
            order: seat.terms.order,
            members: BTreeMap::new(),
            permits: 0,
            turn: Turn::WhenPoked,
        });
        line.members.insert(ticket, seat.permits);
        line.permits += seat.permits;
        line.publish(seat.key);
        // A new head is decided again at once: a permit that came back between its refusal and
        // now found no line to poke.
        if line.head() == Some(ticket) {
            self.make_due(id, now);
        }
        self.evict_down_to(id, seat.terms.queue, now);
    }

    fn evict_down_to(&mut self, id: LineId, permits: u64, now: Nanos) {
        while let Some(line) = self.lines.get(&id).filter(|line| line.permits > permits) {
            let Some(ticket) = line.tail() else { return };
            self.evict(ticket, now);
        }
    }

    fn evict(&mut self, ticket: Ticket, now: Nanos) {
        self.lose_place(ticket, now);
        self.hasten(ticket, |waiter| {
            waiter.is_evicted = true;
            now
        });
    }

    /// Takes a waiter out of its line for good.
    fn lose_place(&mut self, ticket: Ticket, now: Nanos) {
        if let Some(waiter) = self.waiters.get(&ticket) {
            self.shares.remove(waiter.client, ticket);
        }
        self.unseat(ticket, now);
    }

    /// Takes a waiter out of its line, if it is in one.
    fn unseat(&mut self, ticket: Ticket, now: Nanos) {
        let Some(id) = self.waiters.get_mut(&ticket).and_then(|waiter| waiter.line.take()) else {
            return;
        };
        let Some(line) = self.lines.get_mut(&id) else { return };
        let was_head = line.head() == Some(ticket);
        line.permits -= line.members.remove(&ticket).unwrap_or(0);
        line.publish(id.1);
        if line.members.is_empty() {
            self.schedule(id, None);
            self.lines.remove(&id);
        } else if matches!(line.turn, Turn::Taken { by, .. } if by == ticket) {
            self.schedule(id, Some(now));
        } else if was_head {
            self.make_due(id, now);
        }
    }

    fn make_due(&mut self, id: LineId, now: Nanos) {
        match self.lines.get_mut(&id).map(|line| &mut line.turn) {
            Some(Turn::Taken { is_poked, .. }) => *is_poked = true,
            Some(Turn::At(at)) if *at <= now => {}
            _ => self.schedule(id, Some(now)),
        }
    }

    fn schedule(&mut self, id: LineId, at: Option<Nanos>) {
        let Some(line) = self.lines.get_mut(&id) else { return };
        if let Turn::At(before) = line.turn {
            self.timers.remove(&(before, Event::Turn(id)));
        }
        line.turn = at.map_or(Turn::WhenPoked, Turn::At);
        self.timers.extend(at.map(|at| (at, Event::Turn(id))));
    }
}

impl LimitConfig {
    /// Whether a queue that holds `queued` permits takes a request for `permits` more.
    pub(crate) fn can_seat(&self, permits: u64, queued: u64) -> bool {
        let staying = if self.order == Order::OldestFirst { queued } else { 0 };
        permits > 0 && permits.saturating_add(staying) <= self.queue
    }
}
