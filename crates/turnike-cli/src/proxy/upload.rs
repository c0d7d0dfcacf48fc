//! A request's body on its way to the upstream.

use std::{
    collections::VecDeque,
    future::{pending, poll_fn},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{
    failure::Failure,
    patience::{Next, Patience, Stalled},
};
use crate::{
    bounds::weights,
    server::{BUFFER_BYTES, BoxError, Busy, discard},
};

/// The largest refused body that is read to keep its connection, and the longest wait for it.
const MAX_DISCARDED: u64 = 64 * 1024;
const DISCARD_PATIENCE: Duration = Duration::from_secs(2);

/// How much of an HTTP/2 body is read before the upstream asks for it. A shorter one then counts for
/// its own size, and not for all that its client is allowed to send ahead.
const READ_AHEAD: usize = 16 * 1024;

/// How far a waiter's body is read at its turn, to find a hang-up behind it. The bytes are more than
/// the kernels' buffers hold, by default.
const CATCH_UP_BYTES: usize = 16 * 1024 * 1024;
const CATCH_UP_SILENCE: Duration = Duration::from_millis(250);
const CATCH_UP_IN_ALL: Duration = Duration::from_secs(1);

/// The proxy's handle on a body, which the upstream's connection reads as a [`RequestBody`].
#[derive(Clone, Debug)]
pub(super) struct Upload(Arc<Mutex<Flow>>);

/// The body of one attempt to send a request.
#[derive(Debug)]
pub(super) struct RequestBody {
    upload: Option<Upload>,
    attempt: u32,
}

/// Whose turn it is while a request is being sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    /// No connection has asked for the body yet.
    Nobody,
    Client,
    Upstream,
    ClientStalled,
    ClientFailed,
}

#[derive(Debug)]
struct Flow {
    /// `None` once it has ended, failed or been abandoned.
    body: Option<Incoming>,
    is_http2: bool,
    patience: Patience,
    /// What has been read and not sent.
    ahead: Frames,
    /// What has been sent, while it may have to be sent again.
    sent: Option<Frames>,
    turn: Turn,
    /// Only the latest attempt may read.
    attempt: u32,
    reader: Option<Waker>,
    /// When a piece of the request last moved, and one of the response.
    uploaded: Instant,
    downloaded: Option<Instant>,
    /// The upload may outlast the response. `None` once it has been abandoned.
    busy: Option<Busy>,
}

#[derive(Debug, Default)]
struct Frames {
    frames: VecDeque<Frame<Bytes>>,
    bytes: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("the request was given up")]
struct Abandoned;

impl Upload {
    pub(super) fn new(body: Incoming, is_http2: bool, patience: Patience, busy: Busy) -> Self {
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

    pub(super) fn set_patience(&self, patience: Patience) {
        self.0.lock().patience = patience;
    }

    /// Of what is still to be sent.
    pub(super) fn size_hint(&self) -> SizeHint {
        let flow = self.0.lock();
        let unread = flow.body.as_ref().map_or(Some(0), |body| body.size_hint().exact());
        let unread = unread.filter(|_| !flow.ahead.frames.back().is_some_and(Frame::is_trailers));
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
    pub(super) fn check(&self) -> Result<(), Failure> {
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

    /// Runs `work`, and meanwhile reads the start of an HTTP/2 body that no connection has asked for.
    pub(super) async fn reading_ahead<T>(&self, work: impl Future<Output = T>) -> T {
        let read = poll_fn(|cx| {
            let mut flow = self.0.lock();
            if flow.turn == Turn::Nobody {
                let is_waiting = loop {
                    match flow.poll_ahead(READ_AHEAD, cx) {
                        Poll::Ready(true) => {}
                        poll => break poll.is_pending(),
                    }
                };
                flow.weigh(is_waiting, 0);
            }
            Poll::<()>::Pending
        });
        tokio::select! {
            biased;
            output = work => output,
            () = read => pending().await,
        }
    }

    /// Reads what a waiter has sent, so that a hang-up behind it shows before anything is forwarded.
    pub(super) async fn catch_up(&self) {
        let next = || poll_fn(|cx| self.0.lock().poll_ahead(CATCH_UP_BYTES, cx));
        let read = async {
            while timeout(CATCH_UP_SILENCE, next()).await == Ok(true)
                && !self.0.lock().is_short_of_memory()
            {}
        };
        let _ = timeout(CATCH_UP_IN_ALL, read).await;
        // hyper looks for the connection's end only after the body's.
        sleep(Duration::from_millis(1)).await;
    }

    /// Whether the body has been read to its end, or is small and is now read and dropped.
    pub(super) fn will_be_read(&self, awaits_consent: bool) -> bool {
        let flow = self.0.lock();
        let Some(body) = &flow.body else { return flow.has_ended() };
        let is_small = body.size_hint().exact().is_some_and(|size| size <= MAX_DISCARDED);
        if flow.turn != Turn::Nobody || flow.downloaded.is_some() || awaits_consent || !is_small {
            return false;
        }
        drop(flow);
        tokio::spawn(discard(RequestBody::new(Some(self)), DISCARD_PATIENCE));
        true
    }
}

impl Flow {
    fn has_failed(&self) -> bool {
        self.busy.is_none() || matches!(self.turn, Turn::ClientStalled | Turn::ClientFailed)
    }

    fn has_ended(&self) -> bool {
        self.body.is_none() && self.ahead.frames.is_empty() && !self.has_failed()
    }

    fn is_short_of_memory(&self) -> bool {
        self.busy.as_ref().is_none_or(|busy| busy.holding().bounds().is_short_of_memory())
    }

    /// Reads one frame, unless those that wait weigh `most`. Tells whether there may be more to read.
    fn poll_ahead(&mut self, most: usize, cx: &mut Context<'_>) -> Poll<bool> {
        let Some(body) = self.body.as_mut().filter(|_| self.ahead.weight() < most) else {
            return Poll::Ready(false);
        };
        let next = ready!(Pin::new(body).poll_frame(cx)).map(|next| next.map_err(Into::into));
        self.note_read(next.as_ref());
        next.into_iter().flatten().for_each(|frame| self.ahead.push(detached(&frame)));
        self.weigh(true, 0);
        Poll::Ready(self.body.is_some())
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Next {
        if self.has_failed() {
            return Poll::Ready(Some(Err(Abandoned.into())));
        }
        self.turn = Turn::Upstream;
        let next = match (self.ahead.pop(), &mut self.body) {
            (Some(frame), _) => Some(Ok(frame)),
            (None, None) => None,
            (None, Some(body)) => {
                let Poll::Ready(next) = self.patience.poll_frame(body, cx, || self.downloaded)
                else {
                    (self.turn, self.reader) = (Turn::Client, Some(cx.waker().clone()));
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

    /// Lets go of the client's body once it has ended or failed.
    fn note_read(&mut self, next: Option<&Result<Frame<Bytes>, BoxError>>) {
        if let (true, Some(busy), Some(Ok(frame))) = (self.is_http2, &self.busy, next) {
            busy.note_piece(frame.data_ref().map_or(0, Bytes::len));
        }
        match next {
            Some(Ok(frame))
                if frame.is_data() && !self.body.as_ref().is_none_or(Body::is_end_stream) =>
            {
                return;
            }
            Some(Err(error)) if error.is::<Stalled>() => self.turn = Turn::ClientStalled,
            Some(Err(_)) => self.turn = Turn::ClientFailed,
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

    /// `is_waiting` tells that the next frame will be read as it arrives, and `sending` how many bytes
    /// the upstream's connection has just been given.
    fn weigh(&mut self, is_waiting: bool, sending: usize) {
        let unread =
            self.body.as_ref().filter(|_| self.is_http2 && !is_waiting).map_or(0, weights::unread);
        let kept = self.ahead.weight() + self.sent.as_ref().map_or(0, Frames::weight);
        if let Some(busy) = &mut self.busy {
            busy.set_stalled(unread > 0);
            busy.set_weight(unread + kept + sending);
        }
    }
}

/// A copy for keeping. The original keeps alive all of the read buffer that it was cut from.
fn detached(frame: &Frame<Bytes>) -> Frame<Bytes> {
    match frame.data_ref() {
        Some(data) => Frame::data(Bytes::copy_from_slice(data)),
        None => Frame::trailers(frame.trailers_ref().cloned().unwrap_or_default()),
    }
}

impl Frames {
    fn push(&mut self, frame: Frame<Bytes>) {
        self.bytes += frame.data_ref().map_or(0, Bytes::len);
        self.frames.push_back(frame);
    }

    fn pop(&mut self) -> Option<Frame<Bytes>> {
        let frame = self.frames.pop_front()?;
        self.bytes -= frame.data_ref().map_or(0, Bytes::len);
        Some(frame)
    }

    fn weight(&self) -> usize {
        weights::pieces(self.frames.len(), self.bytes)
    }
}

impl RequestBody {
    /// An earlier attempt's body fails from now on.
    pub(super) fn new(upload: Option<&Upload>) -> Self {
        let attempt = upload.map_or(0, |upload| {
            let mut flow = upload.0.lock();
            flow.attempt += 1;
            flow.attempt
        });
        Self { upload: upload.cloned(), attempt }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Next {
        match self.upload.as_ref().map(|upload| upload.0.lock()) {
            Some(mut flow) if flow.attempt == self.attempt => flow.poll_frame(cx),
            Some(_) => Poll::Ready(Some(Err(Abandoned.into()))),
            None => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.upload.as_ref().is_none_or(|upload| upload.0.lock().has_ended())
    }

    fn size_hint(&self) -> SizeHint {
        self.upload.as_ref().map_or(SizeHint::with_exact(0), Upload::size_hint)
    }
}
