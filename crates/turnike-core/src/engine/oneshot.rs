//! A channel for one result, which needs no async runtime.

use std::{
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use crate::sync::Mutex;

pub(super) struct Sender<T>(Arc<Mutex<ChannelState<T>>>);

pub(super) struct Receiver<T>(Arc<Mutex<ChannelState<T>>>);

pub(super) enum ChannelState<T> {
    Empty(Option<Waker>),
    Filled(T),
    Closed,
}

pub(super) fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let state = Arc::new(Mutex::new(ChannelState::Empty(None)));
    (Sender(Arc::clone(&state)), Receiver(state))
}

impl<T> Sender<T> {
    /// Hands the result back if the receiver was closed.
    pub(super) fn send(self, result: T) -> Result<(), T> {
        let mut state = self.0.lock();
        let ChannelState::Empty(waker) = &mut *state else { return Err(result) };
        let waker = waker.take();
        *state = ChannelState::Filled(result);
        drop(state);
        waker.into_iter().for_each(Waker::wake);
        Ok(())
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(*self.0.lock(), ChannelState::Closed)
    }
}

impl<T> Receiver<T> {
    /// Refuses any later result, and returns the state that the channel was in.
    pub(super) fn close(&self) -> ChannelState<T> {
        mem::replace(&mut *self.0.lock(), ChannelState::Closed)
    }
}

impl<T> Future for Receiver<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let mut state = self.0.lock();
        match mem::replace(&mut *state, ChannelState::Closed) {
            ChannelState::Filled(result) => return Poll::Ready(result),
            ChannelState::Empty(_) => *state = ChannelState::Empty(Some(cx.waker().clone())),
            ChannelState::Closed => {}
        }
        Poll::Pending
    }
}
