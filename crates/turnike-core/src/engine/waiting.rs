//! Driving the queue: running each due request's decision again and acting on the verdict.
//!
//! Decisions, wakers and stores are all called with the queue unlocked.

use std::{borrow::Borrow, cell::Cell, ptr, sync::Arc};

use super::{
    Claim, Core, Counter, Decided, Grant, Outcome, Patience, Pending, Place, blocker,
    in_store::{Attempt, Verdict},
    pending::Slot,
};
use crate::{
    clock::{Alarm, Nanos},
    key::{Halves, Key},
    queue::{LineId, Ticket},
    store::{Responder, Store, StoreRequest},
};

/// A request that outlives the call that made it.
pub(super) struct Request {
    ticket: Ticket,
    claims: Vec<Claim>,
    patience: Patience,
    /// When its latest turn began, if it has had one.
    asked_at: Option<Nanos>,
    /// Where it last waited.
    line: Option<LineId>,
    slot: Arc<Slot<Decided>>,
}

impl Request {
    fn finish(self, decided: impl FnOnce(Vec<Claim>) -> Decided) {
        if let Some(unwanted) = self.slot.fill(decided(self.claims)) {
            unwanted.undo();
        }
    }
}

impl Core {
    #[inline]
    pub(super) fn refuse_or_enqueue<C: Borrow<Counter>>(
        &self,
        claims: &[Claim<C>],
        patience: Patience,
    ) -> Outcome {
        if patience == Patience::None || !blocker::may_wait(claims) {
            return Outcome::Refused(blocker::refuse(claims, Place::Newcomer));
        }
        let (request, pending) = self.request(claims, patience);
        self.conclude(request, Place::Newcomer, Verdict::Blocked);
        self.serve();
        Outcome::Pending(pending)
    }

    #[cold]
    pub(super) fn request<C: Borrow<Counter>>(
        &self,
        claims: &[Claim<C>],
        patience: Patience,
    ) -> (Request, Pending<Decided>) {
        let ticket = self.next_number();
        let (pending, slot) = Pending::for_ticket(self.me.clone(), ticket);
        (
            Request {
                ticket,
                claims: claims.iter().map(Claim::to_owned).collect(),
                patience,
                asked_at: None,
                line: None,
                slot,
            },
            pending,
        )
    }

    pub(super) fn ask(
        &self,
        store: &dyn Store,
        question: StoreRequest,
        mut request: Request,
        place: Place,
    ) {
        let (me, commit) = (self.me.clone(), question.commit);
        let receive = move |answer| {
            // The request's counters keep the engine alive.
            let Some(core) = me.upgrade() else { return };
            let verdict = core.absorb(&mut request.claims, place, commit, answer);
            if core.conclude(request, place, verdict) {
                core.serve();
            }
        };
        store.submit(question, Responder::new(receive));
    }

    /// Parks or finishes a request. Returns whether the queue changed and should be served.
    fn conclude(&self, mut request: Request, mut place: Place, verdict: Verdict) -> bool {
        let now = self.clock.precise();
        let may_wait = request.patience != Patience::None && matches!(verdict, Verdict::Blocked);
        let asked_at = request.asked_at.unwrap_or(now);
        let seat = if may_wait {
            blocker::seat(&request.claims, request.line, asked_at, now)
        } else {
            None
        };
        let touches_queue = seat.is_some() || place != Place::Newcomer;
        if touches_queue {
            let (ticket, mut queue) = (request.ticket, self.waiting.queue.lock());
            // Checked under the lock: a caller that leaves closes its slot, then takes the lock.
            if let Some(seat) = seat.filter(|_| !request.slot.is_closed()) {
                request.line = Some((seat.counter.id(), seat.key));
                let client = match request.patience {
                    Patience::QueueAs(client) => client,
                    Patience::Queue | Patience::None => seat.key,
                };
                match queue.park(ticket, request, client, &seat, now) {
                    Ok(()) => return true,
                    Err(unseated) => request = unseated,
                }
            }
            place = queue.lost_place(ticket).unwrap_or(place);
            queue.remove(ticket, now);
        }
        // A caller that left was not refused, and must not be counted as such.
        if matches!(verdict, Verdict::Blocked) && request.slot.is_closed() {
            return touches_queue;
        }
        request.finish(|claims| match verdict {
            Verdict::Admitted(trailing) => {
                // Every receipt is kept, in case the caller has left.
                let grant = Grant::keeping(&claims, |_| true).trailed_by(trailing);
                Decided::Admitted(claims, grant)
            }
            Verdict::Blocked => {
                let refusal = blocker::refuse(&claims, place);
                Decided::Refused(claims, refusal)
            }
            Verdict::Unavailable => Decided::Refused(claims, blocker::UNAVAILABLE),
        });
        touches_queue
    }

    /// Gives every request that is due its turn, and sets the alarm for the next one.
    fn serve(&self) {
        // A turn can give permits back, which pokes a line. The loop that is already running here
        // will come to that; a loop inside it for each waiter would overflow the stack.
        let Some(serving) = Serving::begin(self) else { return };
        loop {
            let mut queue = self.waiting.queue.lock();
            let now = self.clock.precise();
            let Some((mut request, place)) = queue.next_turn(now) else {
                let next = queue.next_event();
                drop((queue, serving));
                return next.into_iter().for_each(|at| self.clock.set_alarm(at, self.me.clone()));
            };
            drop(queue);
            request.asked_at = Some(now);
            match self.attempt(&mut request.claims, place) {
                Attempt::Done(verdict) => drop(self.conclude(request, place, verdict)),
                Attempt::Ask(store, question) => self.ask(store, question, request, place),
            }
        }
    }

    #[cold]
    pub(super) fn poke(&self, counter: &Counter, key: Halves) {
        self.waiting.queue.lock().poke(counter, Key::from_halves(key), self.clock.precise());
        self.serve();
    }

    pub(super) fn leave(&self, ticket: Ticket) {
        let request = self.waiting.queue.lock().remove(ticket, self.clock.precise());
        drop(request);
        self.serve();
    }

    pub(super) fn review(&self, retired: &[Counter]) {
        let now = self.clock.precise();
        let is_outdated = |request: &Request| {
            request.claims.iter().any(|claim| retired.contains(claim.counter()))
        };
        let mut queue = self.waiting.queue.lock();
        let outdated = queue.remove_where(now, is_outdated);
        queue.review(now);
        drop(queue);
        outdated.into_iter().for_each(|request| request.finish(|_| Decided::Outdated));
        // Whoever the new terms have room for goes before a shorter queue evicts anyone.
        self.serve();
        self.waiting.queue.lock().trim(self.clock.precise());
        self.serve();
    }
}

thread_local! {
    /// The address of the engine whose queue this thread is serving.
    static SERVING: Cell<usize> = const { Cell::new(0) };
}

struct Serving {
    outer: usize,
}

impl Serving {
    fn begin(core: &Core) -> Option<Self> {
        let address = ptr::from_ref(core).addr();
        let outer = SERVING.replace(address);
        (outer != address).then(|| Self { outer })
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        SERVING.set(self.outer);
    }
}

impl Alarm for Core {
    fn ring(&self) {
        self.serve();
    }
}
