//! An upload is a request body on its way from the client to the upstream.

mod body;
mod frames;
mod read_ahead;
mod state;

use std::{sync::Arc, task::Waker};

use http_body::{Body, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::Instant;

pub(super) use self::{body::RequestBody, state::UploadPhase};
use self::{frames::FrameQueue, state::UploadState};
use super::{BodyTimeout, SendError};
use crate::server::RequestGuard;

/// The proxy controls the body through this handle, while hyper reads it as a [`RequestBody`].
#[derive(Clone, Debug)]
pub(crate) struct Upload(Arc<Mutex<UploadState>>);

impl Upload {
    pub(crate) fn new(
        body: Incoming,
        is_http2: bool,
        body_timeout: BodyTimeout,
        guard: RequestGuard,
    ) -> Self {
        Self(Arc::new(Mutex::new(UploadState {
            body: Some(body),
            is_http2,
            body_timeout,
            ahead: FrameQueue::default(),
            sent: None,
            phase: UploadPhase::Unstarted,
            attempt: 0,
            reader: None,
            uploaded: Instant::now(),
            downloaded: None,
            guard: Some(guard),
        })))
    }

    pub(crate) fn set_timeout(&self, body_timeout: BodyTimeout) {
        self.0.lock().body_timeout = body_timeout;
    }

    /// Returns the size of what is still to be sent.
    pub(crate) fn size_hint(&self) -> SizeHint {
        let state = self.0.lock();
        let unread = state.body.as_ref().map_or(Some(0), |body| body.size_hint().exact());
        let unread = unread.filter(|_| !state.ahead.ends_with_trailers());
        unread.map_or_else(SizeHint::new, |unread| {
            SizeHint::with_exact(unread + state.ahead.bytes as u64)
        })
    }

    /// Returns the upload's phase, and when it last sent a frame.
    pub(super) fn progress(&self) -> (UploadPhase, Instant) {
        let state = self.0.lock();
        (state.phase, state.uploaded)
    }

    /// Fails if the client's body has stalled or broken off.
    pub(crate) fn check(&self) -> Result<(), SendError> {
        match self.0.lock().phase {
            UploadPhase::ClientStalled => Err(SendError::ClientStalled),
            UploadPhase::ClientFailed => Err(SendError::ClientFailed),
            UploadPhase::Unstarted | UploadPhase::Client | UploadPhase::Upstream => Ok(()),
        }
    }

    /// Records that the response has made progress, after which the request is never retried.
    pub(super) fn note_downloaded(&self) {
        let mut state = self.0.lock();
        state.downloaded = Some(Instant::now());
        state.sent = None;
    }

    /// Keeps a copy of the first frames that are sent, for [`rewind`](Self::rewind).
    pub(super) fn keep_for_replay(&self) {
        self.0.lock().sent = Some(FrameQueue::default());
    }

    /// Prepares a retry, or returns false if not all of the sent frames were kept.
    pub(super) fn rewind(&self) -> bool {
        let mut state = self.0.lock();
        let Some(mut sent) = state.sent.take() else { return false };
        while let Some(frame) = state.ahead.pop() {
            sent.push(frame);
        }
        (state.ahead, state.phase) = (sent, UploadPhase::Unstarted);
        state.attempt += 1;
        true
    }

    /// Stops sending the body, and returns whether the upstream was left with an incomplete one.
    pub(super) fn abandon(&self) -> bool {
        let mut state = self.0.lock();
        let is_incomplete = !state.has_ended();
        (state.body, state.ahead, state.sent, state.guard) =
            (None, FrameQueue::default(), None, None);
        state.reader.take().into_iter().for_each(Waker::wake);
        is_incomplete
    }
}
