//! A body timeout limits how long a body may keep the proxy waiting.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body, Frame};
use hyper::body::Incoming;
use tokio::time::{Instant, Sleep, sleep};

use crate::error::BoxError;

/// Each byte of a request extends its timeout by this much, which requires 250 bytes a second.
const TIME_PER_BYTE: Duration = Duration::from_millis(4);

pub(super) type FramePoll = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

#[derive(Debug)]
pub(crate) struct BodyTimeout {
    full: Duration,
    left: Duration,
    /// If this is set, only bytes earn time back. Otherwise each frame restarts the timeout.
    wants_pace: bool,
    timer: Option<Pin<Box<Sleep>>>,
    is_waiting: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the body stopped arriving")]
pub(super) struct BodyTimedOut;

impl BodyTimeout {
    pub(crate) fn for_silence(limit: Duration) -> Self {
        Self { full: limit, left: limit, wants_pace: false, timer: None, is_waiting: false }
    }

    /// Returns a timeout that also expires on a body that trickles in too slowly.
    pub(crate) fn for_pace(limit: Duration) -> Self {
        Self { wants_pace: true, ..Self::for_silence(limit) }
    }

    /// Polls `body`. `other_moved` returns when the body in the other direction last made progress,
    /// because an exchange is silent only if both are.
    pub(super) fn poll_frame(
        &mut self,
        body: &mut Incoming,
        cx: &mut Context<'_>,
        other_moved: impl Fn() -> Option<Instant>,
    ) -> FramePoll {
        let Poll::Ready(next) = Pin::new(body).poll_frame(cx) else {
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(self.left)));
            if !std::mem::replace(&mut self.is_waiting, true) {
                timer.as_mut().reset(Instant::now() + self.left);
            }
            loop {
                ready!(timer.as_mut().poll(cx));
                match other_moved().map(|then| then + self.full) {
                    Some(later) if later > timer.deadline() => timer.as_mut().reset(later),
                    _ => return Poll::Ready(Some(Err(BodyTimedOut.into()))),
                }
            }
        };
        let was_waiting = std::mem::take(&mut self.is_waiting);
        if let (true, Some(timer), Some(Ok(frame))) = (self.wants_pace, &self.timer, &next) {
            if was_waiting {
                self.left = timer.deadline().saturating_duration_since(Instant::now());
            }
            let bytes = u32::try_from(frame.data_ref().map_or(0, Bytes::len)).unwrap_or(u32::MAX);
            self.left = (self.left + TIME_PER_BYTE * bytes).min(self.full);
        }
        Poll::Ready(next.map(|frame| frame.map_err(Into::into)))
    }
}
