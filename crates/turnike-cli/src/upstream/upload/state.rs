//! An upload's state reads the client's body, buffers its frames and counts their memory.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame};
use hyper::body::Incoming;
use tokio::time::Instant;

use super::frames::{FrameQueue, detached};
use crate::{
    bounds::weights,
    error::BoxError,
    net::BUFFER_BYTES,
    server::RequestGuard,
    upstream::body_timeout::{BodyTimedOut, BodyTimeout, FramePoll},
};

/// The phase says which side an upload is waiting for, so that a timeout blames the right one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UploadPhase {
    /// No upstream connection has asked for the body yet.
    Unstarted,
    Client,
    Upstream,
    ClientStalled,
    ClientFailed,
}

#[derive(Debug)]
pub(super) struct UploadState {
    /// The body is `None` once it has ended, failed or been abandoned.
    pub(super) body: Option<Incoming>,
    pub(super) is_http2: bool,
    pub(super) body_timeout: BodyTimeout,
    /// These frames have been read but not sent.
    pub(super) ahead: FrameQueue,
    /// These frames have been sent, and are kept while a retry is possible.
    pub(super) sent: Option<FrameQueue>,
    pub(super) phase: UploadPhase,
    /// Only the latest attempt may read.
    pub(super) attempt: u32,
    pub(super) reader: Option<Waker>,
    /// The request body, and the response body, last made progress at these times.
    pub(super) uploaded: Instant,
    pub(super) downloaded: Option<Instant>,
    /// The upload has its own guard, as it may outlast the response. Abandoning it drops the guard.
    pub(super) guard: Option<RequestGuard>,
}

#[derive(Debug, thiserror::Error)]
#[error("the request was given up")]
pub(super) struct Abandoned;

impl UploadState {
    fn has_failed(&self) -> bool {
        self.guard.is_none()
            || matches!(self.phase, UploadPhase::ClientStalled | UploadPhase::ClientFailed)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.body.is_none() && self.ahead.is_empty() && !self.has_failed()
    }

    pub(super) fn is_short_of_memory(&self) -> bool {
        self.guard.as_ref().is_none_or(|guard| guard.account().is_short_of_memory())
    }

    /// Reads one frame into `ahead`, unless that weighs `most`. Returns whether more may follow.
    pub(super) fn poll_ahead(&mut self, most: usize, cx: &mut Context<'_>) -> Poll<bool> {
        let Some(body) = self.body.as_mut().filter(|_| self.ahead.weight() < most) else {
            return Poll::Ready(false);
        };
        let next = ready!(Pin::new(body).poll_frame(cx)).map(|next| next.map_err(Into::into));
        self.note_read(next.as_ref());
        next.into_iter().flatten().for_each(|frame| self.ahead.push(detached(&frame)));
        self.weigh(true, 0);
        Poll::Ready(self.body.is_some())
    }

    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> FramePoll {
        if self.has_failed() {
            return Poll::Ready(Some(Err(Abandoned.into())));
        }
        self.phase = UploadPhase::Upstream;
        let next = match (self.ahead.pop(), &mut self.body) {
            (Some(frame), _) => Some(Ok(frame)),
            (None, None) => None,
            (None, Some(body)) => {
                let Poll::Ready(next) = self.body_timeout.poll_frame(body, cx, || self.downloaded)
                else {
                    (self.phase, self.reader) = (UploadPhase::Client, Some(cx.waker().clone()));
                    self.weigh(true, 0);
                    return Poll::Pending;
                };
                self.note_read(next.as_ref());
                next
            }
        };
        if let Some(Ok(frame)) = &next {
            self.uploaded = Instant::now();
            self.keep(frame);
            self.weigh(false, frame.data_ref().map_or(0, Bytes::len));
        }
        Poll::Ready(next)
    }

    /// Records what was read, and drops the client's body once it has ended or failed.
    fn note_read(&mut self, next: Option<&Result<Frame<Bytes>, BoxError>>) {
        if let (true, Some(guard), Some(Ok(frame))) = (self.is_http2, &self.guard, next) {
            guard.note_piece(frame.data_ref().map_or(0, Bytes::len));
        }
        match next {
            Some(Ok(frame))
                if frame.is_data() && !self.body.as_ref().is_none_or(Body::is_end_stream) =>
            {
                return;
            }
            Some(Err(error)) if error.is::<BodyTimedOut>() => {
                self.phase = UploadPhase::ClientStalled
            }
            Some(Err(_)) => self.phase = UploadPhase::ClientFailed,
            Some(Ok(_)) | None => {}
        }
        self.body = None;
    }

    fn keep(&mut self, frame: &Frame<Bytes>) {
        let Some(sent) = &mut self.sent else { return };
        sent.push(detached(frame));
        if sent.bytes > BUFFER_BYTES || sent.weight() > 2 * BUFFER_BYTES {
            self.sent = None;
        }
    }

    /// Updates the upload's weight. `is_waiting` says that the next frame will be read as it
    /// arrives, and `sending` is the size of the frame just given to the upstream connection.
    pub(super) fn weigh(&mut self, is_waiting: bool, sending: usize) {
        let unread =
            self.body.as_ref().filter(|_| self.is_http2 && !is_waiting).map_or(0, weights::unread);
        let kept = self.ahead.weight() + self.sent.as_ref().map_or(0, FrameQueue::weight);
        if let Some(guard) = &mut self.guard {
            guard.set_stalled(unread > 0);
            guard.set_weight(unread + kept + sending);
        }
    }
}
