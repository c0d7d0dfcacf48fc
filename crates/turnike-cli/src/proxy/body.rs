//! Bodies on their way through, each with a limit on how long it may keep the proxy waiting.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep};
use turnike::decide::Hold;

use crate::{
    log::Seldom,
    server::{BoxError, Busy},
};

static BROKEN_RESPONSES: Seldom = Seldom::new();

/// What each byte of a request earns its sender, who must therefore average 250 bytes a second.
const TIME_PER_BYTE: Duration = Duration::from_millis(4);

type Next = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

/// How long a body may keep its reader waiting.
#[derive(Debug)]
pub(super) struct Patience {
    full: Duration,
    left: Duration,
    /// Whether waiting is paid for by bytes, or forgiven at each frame.
    wants_pace: bool,
    timer: Option<Pin<Box<Sleep>>>,
    is_waiting: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the body stopped arriving")]
struct Stalled;

#[derive(Debug, thiserror::Error)]
#[error("the response was given up")]
struct Abandoned;

impl Patience {
    pub(super) fn for_silence(limit: Duration) -> Self {
        Self { full: limit, left: limit, wants_pace: false, timer: None, is_waiting: false }
    }

    /// Also runs out on a body that drips.
    pub(super) fn for_pace(limit: Duration) -> Self {
        Self { wants_pace: true, ..Self::for_silence(limit) }
    }

    /// `other_moved` tells when the body that goes the other way last did: an exchange is silent
    /// only if both are.
    fn poll_frame(
        &mut self,
        body: &mut Incoming,
        cx: &mut Context<'_>,
        other_moved: impl Fn() -> Option<Instant>,
    ) -> Next {
        let Poll::Ready(next) = Pin::new(body).poll_frame(cx) else {
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(self.left)));
            if !std::mem::replace(&mut self.is_waiting, true) {
                timer.as_mut().reset(Instant::now() + self.left);
            }
            loop {
                ready!(timer.as_mut().poll(cx));
                match other_moved().map(|then| then + self.full) {
                    Some(later) if later > timer.deadline() => timer.as_mut().reset(later),
                    _ => return Poll::Ready(Some(Err(Stalled.into()))),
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

/// Whose turn it is while a request is being sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    Client,
    Upstream { has_all: bool },
    ClientStalled,
    ClientFailed,
}

/// How far an exchange with a request body has come.
#[derive(Debug)]
pub(super) struct Progress {
    pub(super) turn: Turn,
    /// When a piece of the request last moved, and one of the response.
    pub(super) uploaded: Instant,
    pub(super) downloaded: Option<Instant>,
    /// The response was given up. HTTP/2 resets its streams only once the request has failed too.
    is_abandoned: bool,
    uploader: Option<Waker>,
}

/// A request's body.
#[derive(Debug, Default)]
pub(super) struct Upload(Option<Box<Flow>>);

#[derive(Debug)]
struct Flow {
    body: Incoming,
    patience: Patience,
    progress: Arc<Mutex<Progress>>,
    /// The upload may outlast the response.
    _busy: Busy,
}

impl Upload {
    pub(super) fn new(body: Incoming, patience: Patience, busy: Busy) -> Self {
        let turn = Turn::Upstream { has_all: false };
        let progress = Progress {
            turn,
            uploaded: Instant::now(),
            downloaded: None,
            is_abandoned: false,
            uploader: None,
        };
        let progress = Arc::new(Mutex::new(progress));
        Self(Some(Box::new(Flow { body, patience, progress, _busy: busy })))
    }

    /// `None` if there is no body.
    pub(super) fn progress(&self) -> Option<Arc<Mutex<Progress>>> {
        self.0.as_ref().map(|flow| Arc::clone(&flow.progress))
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Next {
        let Some(flow) = self.0.as_deref_mut() else { return Poll::Ready(None) };
        let next = flow.patience.poll_frame(&mut flow.body, cx, || flow.progress.lock().downloaded);
        let mut progress = flow.progress.lock();
        if progress.is_abandoned {
            return Poll::Ready(Some(Err(Abandoned.into())));
        }
        progress.uploader = next.is_pending().then(|| cx.waker().clone());
        progress.turn = match &next {
            Poll::Pending => Turn::Client,
            Poll::Ready(Some(Err(error))) if error.is::<Stalled>() => Turn::ClientStalled,
            Poll::Ready(Some(Err(_))) => Turn::ClientFailed,
            Poll::Ready(frame) => {
                let goes_on = matches!(frame, Some(Ok(frame)) if frame.is_data())
                    && !flow.body.is_end_stream();
                progress.uploaded = Instant::now();
                Turn::Upstream { has_all: !goes_on }
            }
        };
        next
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|flow| flow.body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |flow| flow.body.size_hint())
    }
}

/// A response's body. If it fails, the client's connection or stream is cut, so that a part never
/// passes for the whole.
#[derive(Debug)]
pub(crate) struct Download {
    pub(super) body: Incoming,
    pub(super) patience: Patience,
    /// `None` if the request had no body.
    pub(super) progress: Option<Arc<Mutex<Progress>>>,
    pub(super) has_ended: bool,
    pub(super) _hold: Option<Hold>,
    /// Counts it among the streams of its HTTP/2 connection.
    pub(super) _stream: Option<Arc<()>>,
}

impl Drop for Download {
    fn drop(&mut self) {
        if let Some(progress) = &self.progress
            && !(self.has_ended || self.body.is_end_stream())
        {
            let mut progress = progress.lock();
            progress.is_abandoned = true;
            progress.uploader.take().into_iter().for_each(Waker::wake);
        }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Next {
        let Self { body, patience, progress, has_ended, .. } = self.get_mut();
        let uploaded = || progress.as_ref().map(|it| it.lock().uploaded);
        let next = ready!(patience.poll_frame(body, cx, uploaded));
        *has_ended = next.as_ref().is_none_or(|frame| frame.as_ref().is_ok_and(Frame::is_trailers));
        if let Some(progress) = progress {
            progress.lock().downloaded = Some(Instant::now());
        }
        if let Some(Err(error)) = &next
            && let Some(times) = BROKEN_RESPONSES.count()
        {
            tracing::error!(%error, times, "the upstream's response broke off");
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
