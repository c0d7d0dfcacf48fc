//! A response's body on its way to the client.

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
    body_timeout::{Next, Patience},
    exchange::{Exchange, Lease},
    pool::Pool,
};
use crate::{
    bounds::{Charge, Holding, weights},
    error::BoxError,
    log::Seldom,
    messages::is_of_type,
};

/// Streams whose servers stop when they are cancelled.
const CANCELLABLE: [&str; 2] = ["application/grpc", "text/event-stream"];
const OTHER_STREAMS: [&str; 3] =
    ["application/grpc-web", "application/grpc-web-text", "application/connect"];

static BROKEN_RESPONSES: Seldom = Seldom::new();

/// If it fails, the client's connection or stream is cut, so that a part never passes for the whole.
/// Boxed, so that the binary's own responses do not carry its size.
pub(crate) struct Download(Option<Box<Flow>>);

struct Flow {
    body: Incoming,
    exchange: Exchange,
    patience: Patience,
    state: State,
    /// Whether the upstream stops its work when the stream is reset.
    heeds_reset: bool,
    /// For what an HTTP/2 upstream may send ahead.
    unread: Option<Charge>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    Ended,
    /// The upstream has closed or timed out.
    Broken,
}

impl Download {
    pub(super) fn of(
        response: Response<Incoming>,
        exchange: Exchange,
        for_stream: Duration,
    ) -> Response<Self> {
        // The response's type decides, since a client can claim any for its request.
        let content_type = response.headers().get(header::CONTENT_TYPE);
        let has_type = |essence| is_of_type(content_type, essence);
        let heeds_reset = CANCELLABLE.into_iter().any(has_type);
        let is_stream = heeds_reset || OTHER_STREAMS.into_iter().any(has_type);
        let patience =
            Patience::for_silence(if is_stream { for_stream } else { exchange.patience });
        exchange.upload.as_ref().inspect(|upload| upload.note_downloaded());
        response.map(|body| {
            Self(Some(Box::new(Flow {
                body,
                exchange,
                patience,
                state: State::Open,
                heeds_reset,
                unread: None,
            })))
        })
    }

    /// That of the upstream connection.
    pub(crate) fn connection(&self) -> Option<&Arc<Holding>> {
        self.0.as_ref().map(|flow| flow.exchange.lease.holding())
    }

    pub(super) fn return_to(&mut self, pool: &Arc<Pool>) {
        if let Some(Lease::Alone(_, home)) = self.0.as_mut().map(|flow| &mut flow.exchange.lease) {
            *home = Arc::downgrade(pool);
        }
    }

    /// Counts what an HTTP/2 upstream may send ahead as the client's, for its connection is shared.
    pub(crate) fn weigh_on(&mut self, client: &Arc<Holding>) {
        if let Some(flow) = &mut self.0 {
            flow.unread = Some(client.charge(0));
        }
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        let Some(Flow { body, exchange, state, heeds_reset, .. }) = self.0.take().map(|flow| *flow)
        else {
            return;
        };
        if state == State::Ended || (state == State::Open && body.is_end_stream()) {
            return exchange.finish();
        }
        let is_cancelled = heeds_reset && matches!(exchange.lease, Lease::Multiplexed(_));
        if state == State::Broken || is_cancelled {
            // HTTP/2 resets a stream only once its request has failed too.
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

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Next {
        let Some(Flow { body, exchange, patience, state, unread, .. }) = self.0.as_deref_mut()
        else {
            return Poll::Ready(None);
        };
        let upload = exchange.upload.as_ref();
        let next = patience.poll_frame(body, cx, || upload.map(|it| it.progress().1));
        if let Some(unread) = unread {
            unread.set(if next.is_pending() { 0 } else { weights::unread(body) });
        }
        let next = ready!(next);
        upload.inspect(|upload| upload.note_downloaded());
        match &next {
            Some(Ok(frame)) if !Frame::is_trailers(frame) => {}
            Some(Ok(_)) | None => *state = State::Ended,
            // The client broke it off, and the upstream may work on.
            Some(Err(_)) if upload.is_some_and(|upload| upload.check().is_err()) => {}
            Some(Err(error)) => {
                *state = State::Broken;
                if !exchange.lease.holding().is_evicted()
                    && let Some(times) = BROKEN_RESPONSES.count()
                {
                    tracing::error!(%error, times, "the upstream's response broke off");
                }
            }
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|flow| flow.body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |flow| flow.body.size_hint())
    }
}
