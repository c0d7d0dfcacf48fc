//! A request's body on its way to the upstream.

mod body;
mod frames;
mod read_ahead;
mod state;

use std::{sync::Arc, task::Waker};

use http_body::{Body, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::Instant;

pub(super) use self::{body::RequestBody, state::Turn};
use self::{frames::Frames, state::Flow};
use super::{Failure, Patience};
use crate::server::Busy;

/// The proxy's handle on a body, which the upstream's connection reads as a [`RequestBody`].
#[derive(Clone, Debug)]
pub(crate) struct Upload(Arc<Mutex<Flow>>);

impl Upload {
    pub(crate) fn new(body: Incoming, is_http2: bool, patience: Patience, busy: Busy) -> Self {
        Self(Arc::new(Mutex::new(Flow {
            body: Some(body),
            is_http2,
            patience,
            ahead: Frames::default(),
            sent: None,
            turn: Turn::Nobody,
            attempt: 0,
            reader: None,
            uploaded: Instant::now(),
            downloaded: None,
            busy: Some(busy),
        })))
    }

    pub(crate) fn set_patience(&self, patience: Patience) {
        self.0.lock().patience = patience;
    }

    /// Of what is still to be sent.
    pub(crate) fn size_hint(&self) -> SizeHint {
        let flow = self.0.lock();
        let unread = flow.body.as_ref().map_or(Some(0), |body| body.size_hint().exact());
        let unread = unread.filter(|_| !flow.ahead.ends_with_trailers());
        unread.map_or_else(SizeHint::new, |unread| {
            SizeHint::with_exact(unread + flow.ahead.bytes as u64)
        })
    }

    /// Whose turn it is, and when a piece last moved.
    pub(super) fn progress(&self) -> (Turn, Instant) {
        let flow = self.0.lock();
        (flow.turn, flow.uploaded)
    }

    /// Fails if the client has.
    pub(crate) fn check(&self) -> Result<(), Failure> {
        match self.0.lock().turn {
            Turn::ClientStalled => Err(Failure::ClientStalled),
            Turn::ClientFailed => Err(Failure::ClientFailed),
            Turn::Nobody | Turn::Client | Turn::Upstream => Ok(()),
        }
    }

    /// Notes that the response has moved, after which the request is never sent again.
    pub(super) fn note_downloaded(&self) {
        let mut flow = self.0.lock();
        flow.downloaded = Some(Instant::now());
        flow.sent = None;
    }

    /// Keeps the start of what is sent, for [`rewind`](Self::rewind).
    pub(super) fn keep_for_replay(&self) {
        self.0.lock().sent = Some(Frames::default());
    }

    /// Prepares one more attempt. Tells whether all that was sent has been kept.
    pub(super) fn rewind(&self) -> bool {
        let mut flow = self.0.lock();
        let Some(mut sent) = flow.sent.take() else { return false };
        while let Some(frame) = flow.ahead.pop() {
            sent.push(frame);
        }
        (flow.ahead, flow.turn) = (sent, Turn::Nobody);
        flow.attempt += 1;
        true
    }

    /// Sends no more of it. Tells whether the upstream is left without its end.
    pub(super) fn abandon(&self) -> bool {
        let mut flow = self.0.lock();
        let is_incomplete = !flow.has_ended();
        (flow.body, flow.ahead, flow.sent, flow.busy) = (None, Frames::default(), None, None);
        flow.reader.take().into_iter().for_each(Waker::wake);
        is_incomplete
    }
}
