//! Following a response to its end, also on one stream of an HTTP/2 connection.

use std::{
    cell::Cell,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::Duration,
};

use bytes::{Buf, Bytes};
use http::{Response, header};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tokio::time::Instant;

use super::{Activity, Busy, expiry};
use crate::endpoint::Protocol;

tokio::task_local! {
    /// Since when this HTTP/2 stream's response has been waiting for the client to take it.
    static UNREAD_SINCE: Cell<Option<Instant>>;
}

/// Runs HTTP/2 streams, and ends one whose client has stopped reading it. hyper would wait for its
/// flow-control window for ever, and no write on the connection blocks meanwhile.
#[derive(Clone, Copy, Debug)]
pub(super) struct Streams {
    pub(super) patience: Duration,
}

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let patience = self.patience;
        let deadline = move || UNREAD_SINCE.with(Cell::get).map(|since| since + patience);
        tokio::spawn(UNREAD_SINCE.scope(Cell::new(None), async move {
            tokio::select! {
                biased;
                _ = stream => {}
                () = expiry(patience, deadline) => {}
            }
        }));
    }
}

pin_project! {
    /// A response body, which keeps its connection busy.
    pub(super) struct Followed<B> {
        #[pin]
        body: B,
        busy: Busy,
        protocol: Protocol,
        is_withheld: bool,
    }
}

/// A piece of a response. HTTP/2 may go on sending it long after its body has been dropped, so
/// there it reports its own progress.
pub(super) struct Chunk {
    bytes: Bytes,
    activity: Option<Arc<Activity>>,
}

/// hyper leaves out the body of an answer to `HEAD` only on HTTP/1.
pub(super) fn follow<B: Body>(
    mut response: Response<B>,
    busy: Busy,
    protocol: Protocol,
    is_head: bool,
) -> Response<Followed<B>> {
    note_unread(true);
    let is_withheld = is_head && protocol == Protocol::Http2;
    if is_withheld && let Some(length @ 1..) = response.body().size_hint().exact() {
        response.headers_mut().entry(header::CONTENT_LENGTH).or_insert(length.into());
    }
    response.map(|body| Followed { body, busy, protocol, is_withheld })
}

fn note_unread(is_unread: bool) {
    // HTTP/1 has no such task.
    let _ = UNREAD_SINCE.try_with(|since| since.set(is_unread.then(Instant::now)));
}

impl<B: Body<Data = Bytes>> Body for Followed<B> {
    type Data = Chunk;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, B::Error>>> {
        let this = self.project();
        if *this.is_withheld {
            return Poll::Ready(None);
        }
        let frame = this.body.poll_frame(cx);
        note_unread(frame.is_ready());
        let activity = (*this.protocol == Protocol::Http2).then(|| this.busy.activity());
        frame.map_ok(|frame| frame.map_data(|bytes| Chunk::new(bytes, activity)))
    }

    fn is_end_stream(&self) -> bool {
        self.is_withheld || self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.is_withheld { SizeHint::with_exact(0) } else { self.body.size_hint() }
    }
}

impl Chunk {
    fn new(bytes: Bytes, activity: Option<&Arc<Activity>>) -> Self {
        if let Some(activity) = activity {
            activity.unsent.fetch_add(1, Relaxed);
        }
        Self { bytes, activity: activity.cloned() }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if let Some(activity) = &self.activity {
            activity.unsent.fetch_sub(1, Relaxed);
        }
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        if let Some(activity) = &self.activity {
            activity.note_progress();
        }
    }
}
