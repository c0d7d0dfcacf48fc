//! Following a response to its end, also on one stream of an HTTP/2 connection.

use std::{
    cell::Cell,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tokio::time::Instant;

use super::{Busy, expiry};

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
    }
}

impl<B> Followed<B> {
    pub(super) fn new(body: B, busy: Busy) -> Self {
        note_unread(true);
        Self { body, busy }
    }
}

fn note_unread(is_unread: bool) {
    // HTTP/1 has no such task.
    let _ = UNREAD_SINCE.try_with(|since| since.set(is_unread.then(Instant::now)));
}

impl<B: Body> Body for Followed<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let frame = self.project().body.poll_frame(cx);
        note_unread(frame.is_ready());
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
