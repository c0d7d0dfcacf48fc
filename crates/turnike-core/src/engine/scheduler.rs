//! The general routine for a request, and the waiting that it may lead to. The scheduler runs each
//! due waiter's whole decision again, and acts on the result.
//!
//! Decisions, wakers and stores are all called with the queue unlocked.

use std::{
    cell::Cell,
    fmt,
    pin::Pin,
    ptr,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use super::{
    Charge, Counter, Grant, OwnedCharges,
    attempt::{self, Attempt, AttemptResult},
    blocked,
    environment::{Environment, Notify, Options},
    oneshot::{self, ChannelState, Receiver, Sender},
};
use crate::{
    Refusal,
    clock::{Alarm, Nanos},
    key::Key,
    queue::{QueueId, Ticket, WaitQueue, WaitState},
    store_api::{Responder, Store, StoreRequest},
    sync::{Mutex, thread_local},
};

/// Whether a request may wait in a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitPolicy<'a> {
    /// The request is refused instead of queued. It still waits for a shared store.
    Never,
    /// The request waits if every limit that blocks it has a queue, and the longest blocker's has
    /// room.
    Queue,
    /// The request waits as with [`Queue`](Self::Queue), but counts towards this client's share of
    /// [`Options::max_waiters`] instead of its key's.
    QueueAs(&'a Key),
}

/// What became of a request.
#[derive(Debug)]
#[must_use]
pub enum Outcome {
    /// Every charge was made.
    Admitted(Grant),
    /// No charge was made.
    Refused(Refusal),
    /// The request waits, in a queue or for the store.
    Pending(Pending),
}

/// How a request that had to wait ended. The charges hold their last statuses.
#[derive(Debug)]
pub enum Decided {
    /// Every charge was made.
    Admitted(OwnedCharges, Grant),
    /// No charge was made.
    Refused(OwnedCharges, Refusal),
    /// One of the request's limits was replaced while it waited, so the caller must start again.
    Outdated,
}

/// A decision that is on its way. It needs no particular runtime, and is made whether or not it is
/// polled.
///
/// Dropping it frees the request's place in the queue at once, and gives back whatever was or will
/// be granted to it.
#[must_use = "dropping it cancels the request"]
pub struct Pending {
    receiver: Receiver<Decided>,
    scheduler: Arc<Scheduler>,
    ticket: Ticket,
}

/// A request that outlives the call that made it.
struct PendingRequest {
    ticket: Ticket,
    charges: OwnedCharges,
    may_wait: bool,
    /// The client whose share of `max_waiters` it counts towards, if that is not its key.
    client: Option<Key>,
    /// When its latest attempt as a waiter began, if it has had one.
    attempted_at: Option<Nanos>,
    /// The queue in which it last waited.
    queue: Option<QueueId>,
    sender: Sender<Decided>,
}

/// The owner of the wait queue, which makes the attempts of waiters. The alignment keeps its writes
/// off the cache lines of other data.
#[repr(align(128))]
pub(super) struct Scheduler {
    pub(super) env: Arc<Environment>,
    /// This lock is taken before a shard's, and never after.
    queue: Mutex<WaitQueue<PendingRequest>>,
    next_ticket: AtomicU64,
    /// The clock holds this, so that an alarm does not keep the engine alive.
    weak_self: Weak<Self>,
}

impl Scheduler {
    pub(super) fn new(options: Options) -> Arc<Self> {
        Arc::new_cyclic(|weak_self: &Weak<Self>| Self {
            queue: Mutex::new(WaitQueue::new(options.max_waiters)),
            env: Arc::new(Environment::new(options, weak_self.clone())),
            next_ticket: 0.into(),
            weak_self: weak_self.clone(),
        })
    }

    /// The general routine of [`Engine::acquire`](super::Engine::acquire).
    pub(super) fn acquire(
        self: &Arc<Self>,
        charges: &mut [Charge<'_>],
        wait: WaitPolicy<'_>,
    ) -> Result<Result<Grant, Refusal>, Pending> {
        let may_wait = wait != WaitPolicy::Never;
        let attempt = match attempt::start(&self.env, charges, WaitState::New) {
            Attempt::Done(AttemptResult::Admitted(deferred)) => {
                return Ok(Ok(Grant::new(charges, false).with_deferred(deferred)));
            }
            Attempt::Done(AttemptResult::Unavailable) => {
                return Ok(Err(blocked::UNAVAILABLE));
            }
            Attempt::Done(AttemptResult::Blocked) if !(may_wait && blocked::may_wait(charges)) => {
                return Ok(Err(blocked::refuse(charges, WaitState::New)));
            }
            unfinished => unfinished,
        };
        let (ticket, (sender, receiver)) =
            (self.next_ticket.fetch_add(1, Relaxed), oneshot::channel());
        let charges = OwnedCharges::new(charges);
        let client = if let WaitPolicy::QueueAs(client) = wait { Some(*client) } else { None };
        let request = PendingRequest {
            ticket,
            charges,
            may_wait,
            client,
            attempted_at: None,
            queue: None,
            sender,
        };
        if self.go_on(request, WaitState::New, attempt) {
            self.serve();
        }
        Err(Pending { receiver, scheduler: Arc::clone(self), ticket })
    }

    /// Takes an attempt to its end, now or when the store responds. Returns whether the queue has
    /// changed and must be served.
    fn go_on(&self, request: PendingRequest, state: WaitState, attempt: Attempt<'_>) -> bool {
        match attempt {
            Attempt::Done(result) => return self.conclude(request, state, result),
            Attempt::NeedsStore(store, store_request) => {
                self.submit(store, store_request, request, state)
            }
        }
        false
    }

    fn submit(
        &self,
        store: &dyn Store,
        store_request: StoreRequest,
        mut request: PendingRequest,
        state: WaitState,
    ) {
        // The scheduler must outlive the call, to give back what is granted after the caller left.
        let Some(scheduler) = self.weak_self.upgrade() else { return };
        let commit = store_request.commit;
        let receive = move |response| {
            let result = request.charges.update(|charges| {
                attempt::complete(&scheduler.env, charges, state, commit, response)
            });
            if scheduler.conclude(request, state, result) {
                scheduler.serve();
            }
        };
        store.submit(store_request, Responder::new(receive));
    }

    /// Parks or finishes a request. Returns whether the queue has changed and must be served.
    fn conclude(
        &self,
        mut request: PendingRequest,
        mut state: WaitState,
        result: AttemptResult,
    ) -> bool {
        let (now, is_blocked) =
            (self.env.clock.precise(), matches!(result, AttemptResult::Blocked));
        let started_at = request.attempted_at.unwrap_or(now);
        let entry = (is_blocked && request.may_wait)
            .then(|| blocked::queue_entry(&request.charges.get(), request.queue, started_at, now))
            .flatten();
        let changes_queue = entry.is_some() || state != WaitState::New;
        if changes_queue {
            let (ticket, mut queue) = (request.ticket, self.queue.lock());
            // A caller that leaves closes its channel and then takes this lock. So either the check
            // sees that it has left, or it finds the parked request and removes it.
            if let Some(entry) = entry.filter(|_| !request.sender.is_closed()) {
                request.queue = Some((entry.table.id, entry.key));
                let client = request.client.unwrap_or(entry.key);
                match queue.park(ticket, request, client, &entry, now) {
                    Ok(()) => return true,
                    Err(turned_away) => request = turned_away,
                }
            }
            state = queue.final_state(ticket).unwrap_or(state);
            queue.remove(ticket, now);
        }
        let PendingRequest { charges, sender, .. } = request;
        let decided = match result {
            AttemptResult::Admitted(deferred) => {
                // Every receipt is kept, in case the caller has left.
                let grant = Grant::new(&charges.get(), true).with_deferred(deferred);
                Decided::Admitted(charges, grant)
            }
            // A caller that left was not refused, and must not be counted as such.
            AttemptResult::Blocked if sender.is_closed() => return changes_queue,
            AttemptResult::Blocked => {
                let refusal = blocked::refuse(&charges.get(), state);
                Decided::Refused(charges, refusal)
            }
            AttemptResult::Unavailable => Decided::Refused(charges, blocked::UNAVAILABLE),
        };
        if let Err(Decided::Admitted(_, unwanted)) = sender.send(decided) {
            unwanted.cancel();
        }
        changes_queue
    }

    /// Makes an attempt for every waiter that is due, and sets the alarm for the next one.
    fn serve(&self) {
        // An attempt can give permits back, which notifies a queue. The loop that is already
        // running on this thread will serve that queue. A nested loop for each waiter would
        // overflow the stack.
        let Some(serving) = Serving::begin(self) else { return };
        loop {
            let mut queue = self.queue.lock();
            let now = self.env.clock.precise();
            let Some((mut request, state)) = queue.next_attempt(now) else {
                let next = queue.next_event();
                drop((queue, serving));
                return next
                    .into_iter()
                    .for_each(|at| self.env.clock.set_alarm(at, self.weak_self.clone()));
            };
            drop(queue);
            request.attempted_at = Some(now);
            let attempt =
                request.charges.update(|charges| attempt::start(&self.env, charges, state));
            self.go_on(request, state, attempt);
        }
    }

    pub(super) fn review(&self, retired: &[Counter]) {
        let now = self.env.clock.precise();
        let is_outdated = |request: &PendingRequest| {
            request.charges.get().iter().any(|charge| retired.contains(charge.counter))
        };
        let mut queue = self.queue.lock();
        let requests = queue.remove_where(now, is_outdated);
        queue.review(now);
        drop(queue);
        requests.into_iter().for_each(|request| drop(request.sender.send(Decided::Outdated)));
        // The waiters that the new config has room for go before a shorter queue evicts anyone.
        self.serve();
        self.queue.lock().trim(self.env.clock.precise());
        self.serve();
    }
}

impl Notify for Scheduler {
    fn notify(&self, queue: QueueId) {
        self.queue.lock().notify(queue, self.env.clock.precise());
        self.serve();
    }
}

impl Alarm for Scheduler {
    fn ring(&self) {
        self.serve();
    }
}

impl Future for Pending {
    type Output = Decided;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Decided> {
        Pin::new(&mut self.receiver).poll(cx)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        match self.receiver.close() {
            ChannelState::Filled(Decided::Admitted(_, grant)) => grant.cancel(),
            ChannelState::Empty(_) => {
                let Scheduler { queue, env, .. } = &*self.scheduler;
                // The request is dropped after the queue has been unlocked.
                let request = queue.lock().remove(self.ticket, env.clock.precise());
                drop(request);
                self.scheduler.serve();
            }
            _ => {}
        }
    }
}

thread_local! {
    /// The address of the scheduler whose queue this thread is serving.
    static SERVING: Cell<usize> = Cell::default();
}

/// Marks this thread as serving a scheduler's queue until it is dropped.
struct Serving {
    outer: usize,
}

impl Serving {
    /// Returns `None` if the thread is serving that queue already.
    fn begin(scheduler: &Scheduler) -> Option<Self> {
        let address = ptr::from_ref(scheduler).addr();
        let outer = SERVING.with(|serving| serving.replace(address));
        (outer != address).then(|| Self { outer })
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        SERVING.with(|serving| serving.set(self.outer));
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler").finish_non_exhaustive()
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
