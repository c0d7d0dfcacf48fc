//! A download is a response body on its way from the upstream to the client.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{Response, header};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::{
    body_timeout::{BodyTimeout, FramePoll},
    exchange::{Lease, UpstreamExchange},
    pool::Pool,
};
use crate::{
    bounds::{Account, Allocation, weights},
    error::BoxError,
    log::LogThrottle,
    messages::is_of_type,
};

/// Servers of these content types stop their work when the stream is cancelled.
const CANCELLABLE: [&str; 2] = ["application/grpc", "text/event-stream"];
const OTHER_STREAMS: [&str; 3] =
    ["application/grpc-web", "application/grpc-web-text", "application/connect"];

static BROKEN_RESPONSES: LogThrottle = LogThrottle::new();

/// If a download fails, the client's connection or stream is cut, so that a partial body never
/// looks complete. The state is boxed, so that the proxy's own responses stay small.
pub(crate) struct Download(Option<Box<DownloadState>>);

struct DownloadState {
    body: Incoming,
    exchange: UpstreamExchange,
    body_timeout: BodyTimeout,
    phase: DownloadPhase,
    /// This is true if the upstream stops its work when the stream is reset.
    heeds_reset: bool,
    /// This counts what an HTTP/2 upstream may send ahead of the client's reading.
    unread: Option<Allocation>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum DownloadPhase {
    Open,
    Ended,
    /// The upstream has closed or timed out.
    Broken,
}

impl Download {
    pub(super) fn of(
        response: Response<Incoming>,
        exchange: UpstreamExchange,
        for_stream: Duration,
    ) -> Response<Self> {
        // The response's type decides, because a client can claim any type for its request.
        let content_type = response.headers().get(header::CONTENT_TYPE);
        let has_type = |essence| is_of_type(content_type, essence);
        let heeds_reset = CANCELLABLE.into_iter().any(has_type);
        let is_stream = heeds_reset || OTHER_STREAMS.into_iter().any(has_type);
        let body_timeout =
            BodyTimeout::for_silence(if is_stream { for_stream } else { exchange.max_wait });
        exchange.upload.as_ref().inspect(|upload| upload.note_downloaded());
        response.map(|body| {
            Self(Some(Box::new(DownloadState {
                body,
                exchange,
                body_timeout,
                phase: DownloadPhase::Open,
                heeds_reset,
                unread: None,
            })))
        })
    }

    /// Returns the account of the upstream connection.
    pub(crate) fn connection(&self) -> Option<&Arc<Account>> {
        self.0.as_ref().map(|state| state.exchange.lease.account())
    }

    pub(super) fn return_to(&mut self, pool: &Arc<Pool>) {
        if let Some(Lease::Http1(_, home)) = self.0.as_mut().map(|state| &mut state.exchange.lease)
        {
            *home = Arc::downgrade(pool);
        }
    }

    /// Counts buffered HTTP/2 data against the client, because the upstream connection is shared.
    pub(crate) fn weigh_on(&mut self, client: &Arc<Account>) {
        if let Some(state) = &mut self.0 {
            state.unread = Some(client.allocate(0));
        }
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        let Some(DownloadState { body, exchange, phase, heeds_reset, .. }) =
            self.0.take().map(|state| *state)
        else {
            return;
        };
        if phase == DownloadPhase::Ended || (phase == DownloadPhase::Open && body.is_end_stream()) {
            return exchange.finish();
        }
        let is_cancelled = heeds_reset && matches!(exchange.lease, Lease::Http2(_));
        if phase == DownloadPhase::Broken || is_cancelled {
            // HTTP/2 resets a stream only once its request body has failed too.
            if let Some(upload) = &exchange.upload {
                upload.abandon();
            }
        } else {
            exchange.wind_down(Some(body));
        }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> FramePoll {
        let Some(DownloadState { body, exchange, body_timeout, phase, unread, .. }) =
            self.0.as_deref_mut()
        else {
            return Poll::Ready(None);
        };
        let upload = exchange.upload.as_ref();
        let next = body_timeout.poll_frame(body, cx, || upload.map(|it| it.progress().1));
        if let Some(unread) = unread {
            unread.set(if next.is_pending() { 0 } else { weights::unread(body) });
        }
        let next = ready!(next);
        upload.inspect(|upload| upload.note_downloaded());
        match &next {
            Some(Ok(frame)) if !Frame::is_trailers(frame) => {}
            Some(Ok(_)) | None => *phase = DownloadPhase::Ended,
            // The client caused this error, so the upstream may still be working.
            Some(Err(_)) if upload.is_some_and(|upload| upload.check().is_err()) => {}
            Some(Err(error)) => {
                *phase = DownloadPhase::Broken;
                if !exchange.lease.account().is_evicted()
                    && let Some(times) = BROKEN_RESPONSES.count()
                {
                    tracing::error!(%error, times, "the upstream's response broke off");
                }
            }
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|state| state.body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |state| state.body.size_hint())
    }
}
