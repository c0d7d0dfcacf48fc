//! A response is tracked until its last byte is sent, for the timeouts and the memory bound.

use std::{
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use bytes::{Buf, Bytes};
use http::{Response, header};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::{RequestGuard, activity::ClientActivity, streams};
use crate::{
    bounds::{Allocation, weights},
    net::HttpVersion,
};

pin_project! {
    /// This body holds the request's guard, so the connection counts as busy until it ends.
    pub(super) struct TrackedBody<B> {
        #[pin]
        body: B,
        guard: RequestGuard,
        protocol: HttpVersion,
        is_withheld: bool,
    }
}

/// HTTP/2 may go on sending a chunk long after its body has been dropped, so there each chunk
/// reports its own progress and weight.
pub(super) struct Chunk {
    bytes: Bytes,
    unsent: Option<(Arc<ClientActivity>, Allocation)>,
}

/// Wraps a response's body. It is withheld for `HEAD` on HTTP/2, where hyper would send it.
pub(super) fn follow<B: Body>(
    mut response: Response<B>,
    guard: RequestGuard,
    protocol: HttpVersion,
    is_head: bool,
) -> Response<TrackedBody<B>> {
    if protocol == HttpVersion::Http2 {
        streams::note_answered(guard.is_refused());
    }
    let is_withheld = is_head && protocol == HttpVersion::Http2;
    if is_withheld && let Some(length @ 1..) = response.body().size_hint().exact() {
        response.headers_mut().entry(header::CONTENT_LENGTH).or_insert(length.into());
    }
    response.map(|body| TrackedBody { body, guard, protocol, is_withheld })
}

impl<B: Body<Data = Bytes>> Body for TrackedBody<B> {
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
        if *this.protocol == HttpVersion::Http1 {
            // hyper would buffer more for a client that is not reading. The socket wakes this task.
            if this.guard.activity().is_blocked() {
                return Poll::Pending;
            }
            let chunk = |bytes| Chunk { bytes, unsent: None };
            return this.body.poll_frame(cx).map_ok(|frame| frame.map_data(chunk));
        }
        let frame = this.body.poll_frame(cx);
        streams::note_unread(frame.is_ready());
        frame.map_ok(|frame| frame.map_data(|bytes| Chunk::unsent(bytes, this.guard)))
    }

    fn is_end_stream(&self) -> bool {
        self.is_withheld || self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.is_withheld { SizeHint::with_exact(0) } else { self.body.size_hint() }
    }
}

impl Chunk {
    fn unsent(bytes: Bytes, guard: &RequestGuard) -> Self {
        guard.activity().unsent.fetch_add(1, Relaxed);
        let least = if guard.is_refused() { weights::UNREAD_REFUSAL } else { 0 };
        let allocation = guard.account().allocate(weights::pieces(1, bytes.len()).max(least));
        Self { bytes, unsent: Some((Arc::clone(guard.activity()), allocation)) }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if let Some((activity, _)) = &self.unsent {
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
        if let Some((activity, _)) = &self.unsent {
            activity.note_progress();
        }
    }
}
