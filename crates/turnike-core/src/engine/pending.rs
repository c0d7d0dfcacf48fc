//! The future of a request that could not be decided at once.

use std::{
    fmt, mem,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker},
};

use parking_lot::Mutex;

use super::{Claim, Core, Grant};
use crate::{Refusal, queue::Ticket};

/// How a request that had to wait ended. The claims hold their last readings.
#[derive(Debug)]
pub enum Decided {
    /// Every claim was charged.
    Admitted(Vec<Claim>, Grant),
    /// No claim was charged.
    Refused(Vec<Claim>, Refusal),
    /// One of its limits was retired while it waited. Decide it again under the new ones.
    Outdated,
}

/// A result that is on its way. It needs no particular runtime, and arrives whether or not it is
/// polled.
///
/// Dropping it frees the request's place in the queue at once, and gives back whatever was or will
/// be granted to it.
#[must_use = "dropping it cancels the request"]
pub struct Pending<T> {
    slot: Arc<Slot<T>>,
    cancel: Option<Cancel<T>>,
}

struct Cancel<T> {
    core: Weak<Core>,
    ticket: Ticket,
    undo: fn(T),
}

/// Where the result is left.
pub(super) struct Slot<T>(Mutex<State<T>>);

enum State<T> {
    Awaited(Option<Waker>),
    Filled(T),
    Closed,
}

impl<T> Slot<T> {
    /// Hands the result back if nobody wants it any more.
    pub(super) fn fill(&self, result: T) -> Option<T> {
        let mut state = self.0.lock();
        let State::Awaited(waker) = &mut *state else { return Some(result) };
        let waker = waker.take();
        *state = State::Filled(result);
        drop(state);
        waker.into_iter().for_each(Waker::wake);
        None
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(*self.0.lock(), State::Closed)
    }
}

impl<T> Pending<T> {
    pub(super) fn new() -> (Self, Arc<Slot<T>>) {
        let slot = Arc::new(Slot(Mutex::new(State::Awaited(None))));
        (Self { slot: Arc::clone(&slot), cancel: None }, slot)
    }

    /// Blocks this thread until the result is there.
    pub fn wait(self) -> T {
        pollster::block_on(self)
    }
}

impl Pending<Decided> {
    pub(super) fn for_ticket(core: Weak<Core>, ticket: Ticket) -> (Self, Arc<Slot<Decided>>) {
        let (mut pending, slot) = Self::new();
        pending.cancel = Some(Cancel { core, ticket, undo: Decided::undo });
        (pending, slot)
    }
}

impl Decided {
    pub(super) fn undo(self) {
        if let Self::Admitted(_, grant) = self {
            grant.give_back();
        }
    }
}

impl<T> Future for Pending<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let mut state = self.slot.0.lock();
        match mem::replace(&mut *state, State::Closed) {
            State::Filled(result) => return Poll::Ready(result),
            State::Awaited(_) => *state = State::Awaited(Some(cx.waker().clone())),
            State::Closed => {}
        }
        Poll::Pending
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        let state = mem::replace(&mut *self.slot.0.lock(), State::Closed);
        let Some(Cancel { core, ticket, undo }) = self.cancel.take() else { return };
        match state {
            State::Filled(result) => undo(result),
            State::Awaited(_) => core.upgrade().into_iter().for_each(|core| core.leave(ticket)),
            State::Closed => {}
        }
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
