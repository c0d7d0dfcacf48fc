//! The layer's response body.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::decide::Hold;

pin_project! {
    /// The inner service's body, which holds the request's concurrency permits until it ends or is
    /// dropped, or the body of a refusal.
    #[derive(Debug)]
    pub struct ResponseBody<B> {
        #[pin]
        source: BodySource<B>,
    }
}

pin_project! {
    #[project = SourceProjection]
    #[derive(Debug)]
    enum BodySource<B> {
        Inner { #[pin] body: B, hold: Option<Hold> },
        Own { bytes: Bytes },
    }
}

impl<B> ResponseBody<B> {
    #[inline]
    pub(super) fn inner(body: B, hold: Option<Hold>) -> Self {
        Self { source: BodySource::Inner { body, hold } }
    }

    pub(super) fn own(bytes: Bytes) -> Self {
        Self { source: BodySource::Own { bytes } }
    }
}

/// An empty body, which outer layers such as CORS need for their own responses.
impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::own(Bytes::new())
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        match self.project().source.project() {
            SourceProjection::Inner { mut body, hold } => {
                let frame = ready!(body.as_mut().poll_frame(cx));
                // The permits return before the last frame is sent, so that a client which has seen
                // the end finds them free.
                let goes_on = || {
                    matches!(&frame, Some(Ok(frame)) if frame.is_data()) && !body.is_end_stream()
                };
                if hold.is_some() && !goes_on() {
                    *hold = None;
                }
                Poll::Ready(frame)
            }
            SourceProjection::Own { bytes } => {
                Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes)))))
            }
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.source {
            BodySource::Inner { body, .. } => body.is_end_stream(),
            BodySource::Own { bytes } => bytes.is_empty(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.source {
            BodySource::Inner { body, .. } => body.size_hint(),
            BodySource::Own { bytes } => SizeHint::with_exact(bytes.len() as u64),
        }
    }
}
