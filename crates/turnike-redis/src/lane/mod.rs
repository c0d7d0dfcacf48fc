//! A lane: the queue of work for keys that one script call may mix, and its calls under way. A
//! single server has one lane, and a Cluster one for each hash slot in use.
//!
//! There is no timer for batching: whatever has gathered while the lane was busy goes in one call.
//! A reply may call back into the store, so none is sent or dropped under the lane's lock.

mod leases;
mod sending;
mod trouble;

use std::{collections::VecDeque, sync::Arc, time::Instant};

use leases::Leases;
pub(crate) use leases::is_leased;
use parking_lot::Mutex;
pub(crate) use sending::{Load, Taken};
use tokio::{sync::Notify, task::JoinHandle};
use turnike_core::store::{Adjustment, Responder, StoreCharge, StoreError, StoreRequest};

use crate::{
    net::{Address, Fault, Link},
    refusals::Amending,
    shortcut::{Offer, Shortcut},
    store::Shared,
};

/// The most questions and adjustments that wait in all lanes together.
pub(crate) const MAX_QUEUED: usize = 100_000;

/// Of one carrier in one lane. With two, the server works on one while the answers to the other
/// are handed out.
const MAX_CALLS: usize = 2;

pub(crate) enum Work {
    Ask(StoreRequest),
    Amend(Box<(StoreCharge, Adjustment, Amending)>),
}

impl Work {
    pub(crate) fn charges(&self) -> &[StoreCharge] {
        match self {
            Self::Ask(question) => &question.charges,
            Self::Amend(adjustment) => std::slice::from_ref(&adjustment.0),
        }
    }

    fn is_reset(&self) -> bool {
        matches!(self, Self::Amend(adjustment) if adjustment.1 == Adjustment::Reset)
    }

    fn is_look(&self) -> bool {
        matches!(self, Self::Ask(question) if !question.commit)
    }

    /// Whether it makes no difference if later work overtakes it.
    fn is_unordered(&self) -> bool {
        matches!(self, Self::Ask(question) if !question.charges.iter().any(is_leased))
    }
}

pub(crate) struct Waiter {
    pub(crate) reply: Responder,
    pub(crate) deadline: Instant,
}

pub(crate) struct Item {
    pub(crate) work: Work,
    /// `None` for an adjustment.
    pub(crate) waiter: Option<Waiter>,
}

enum Status {
    /// Work waits for the first attempt to connect, at the start and after a lost connection.
    Connecting,
    Up(Arc<Link>),
    /// Work fails at once.
    Down(StoreError),
}

/// A call under way. Its work is with whoever carries it.
struct Call {
    number: u64,
    sent_at: Instant,
    link: Arc<Link>,
    shortcut: Option<Arc<Shortcut>>,
    /// Made when a shortcut's call is nearly overdue, to tell a slow server from a blocked runtime.
    roll_call: Option<JoinHandle<()>>,
    /// Whether later calls wait for it: one that has to be sent again must not be overtaken.
    is_ordered: bool,
    /// One for each piece of work, until its deadline.
    waiters: Vec<Option<Waiter>>,
}

struct State {
    status: Status,
    /// Where the keys were last known to be.
    address: Option<Address>,
    queue: VecDeque<Item>,
    /// The shortcut that is to take the queue.
    offer: Option<Offer>,
    calls: Vec<Call>,
    calls_made: u64,
    leases: Leases,
    /// While its slot moves between nodes, a call can have only one key.
    migrating_until: Option<Instant>,
    wants_heartbeat: bool,
    /// Whether the link has carried a call since the last round of upkeep.
    is_link_used: bool,
    /// Whether work has come since the last tick.
    is_stirred: bool,
}

pub(crate) struct Lane {
    pub(crate) index: usize,
    /// For the task that sends the lane's calls.
    pub(crate) has_work: Notify,
    /// For the task that keeps the lane connected.
    pub(crate) lost_link: Notify,
    max_queued: usize,
    state: Mutex<State>,
}

impl Lane {
    pub(crate) fn new(index: usize, lanes: usize) -> Self {
        let state = State {
            status: Status::Connecting,
            address: None,
            queue: VecDeque::new(),
            offer: None,
            calls: Vec::new(),
            calls_made: 0,
            leases: Leases::default(),
            migrating_until: None,
            wants_heartbeat: false,
            is_link_used: false,
            is_stirred: false,
        };
        Self {
            index,
            has_work: Notify::new(),
            lost_link: Notify::new(),
            // One hot key may fill a lane, so each has more than an even share.
            max_queued: (MAX_QUEUED / lanes).max(MAX_QUEUED / 10),
            state: Mutex::new(state),
        }
    }

    pub(crate) fn health(&self) -> Result<(), StoreError> {
        match &self.state.lock().status {
            Status::Down(error) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    pub(crate) fn push(&self, shared: &Arc<Shared>, item: Item) {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let refusal = match &state.status {
            Status::Down(error) => Some(error.clone()),
            _ if state.queue.len() >= self.max_queued => {
                let fault = Fault::overloaded(state.likely_address(shared));
                shared.log.failed(&fault);
                Some(fault.error)
            }
            _ => None,
        };
        if let Some(error) = refusal {
            drop(guard);
            return fail(item.waiter, &error);
        }
        let is_unordered = item.work.is_unordered();
        state.queue.push_back(item);
        state.is_stirred = true;
        let was_offered = state.offer.is_some();
        let is_first = state.queue.len() == 1;
        state.offer.take_if(|offer| !(is_unordered && offer.is_to_calling_runtime()));
        let mut found = None;
        if is_first
            && is_unordered
            && let Some(link) = state.link_for_shortcuts()
        {
            found = link.shortcuts.find(shared, link);
            state.offer = found.as_ref().and_then(|found| found.offer());
        }
        let is_for_background =
            state.offer.is_none() && (was_offered || state.queue.len() == state.worth_a_call(None));
        drop(guard);
        if let Some(found) = found {
            found.wake(self.index);
        }
        if is_for_background {
            self.has_work.notify_one();
        }
        shared.rouse_watch();
    }

    pub(crate) fn release(&self, charge: &StoreCharge) {
        self.state.lock().leases.released(charge);
        self.has_work.notify_one();
    }

    pub(crate) fn renew_leases(&self) {
        self.state.lock().leases.renew_all();
        self.has_work.notify_one();
    }

    /// Has an idle link checked, which keeps it open and the store's health true.
    pub(crate) fn keep_alive(&self) {
        let mut state = self.state.lock();
        if !std::mem::take(&mut state.is_link_used) {
            state.wants_heartbeat = true;
            self.has_work.notify_one();
        }
    }

    pub(crate) fn link(&self) -> Option<Arc<Link>> {
        match &self.state.lock().status {
            Status::Up(link) => Some(Arc::clone(link)),
            _ => None,
        }
    }

    pub(crate) fn last_address(&self) -> Option<Address> {
        self.state.lock().address.clone()
    }

    /// Whether Redis has heard all that it can be told.
    pub(crate) fn is_drained(&self) -> bool {
        let state = self.state.lock();
        matches!(state.status, Status::Down(_))
            || (state.queue.is_empty() && state.calls.is_empty() && !state.leases.is_any_due())
    }
}

impl State {
    /// The server to name in an error.
    fn likely_address<'a>(&'a self, shared: &'a Shared) -> &'a Address {
        self.address.as_ref().unwrap_or(shared.servers.first_address())
    }

    /// The link, unless a question must follow a call under way, or had better wait with the
    /// background thread for one to end.
    fn link_for_shortcuts(&self) -> Option<&Arc<Link>> {
        let Status::Up(link) = &self.status else { return None };
        let is_free = self.migrating_until.is_none()
            && !self.calls.iter().any(|call| call.is_ordered)
            && self.calls_by(None).count() < MAX_CALLS;
        is_free.then_some(link)
    }

    /// The calls under way on a shortcut, or with `None` on the link itself.
    fn calls_by(&self, carrier: Option<&Arc<Shortcut>>) -> impl Iterator<Item = &Call> {
        let carrier = carrier.map(Arc::as_ptr);
        self.calls.iter().filter(move |call| call.shortcut.as_ref().map(Arc::as_ptr) == carrier)
    }
}

pub(crate) fn fail(waiters: impl IntoIterator<Item = Waiter>, error: &StoreError) {
    waiters.into_iter().for_each(|waiter| waiter.reply.send(Err(error.clone())));
}
