//! The layer's future: wait if need be, call the inner service, finish the response.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::{
    ResponseBody,
    gate::{Gate, NextStep, Pass, Refused},
};

pin_project! {
    /// The response of a [`TurnikeService`](super::TurnikeService). Dropping it frees the request's
    /// place in a queue and its concurrency permits.
    pub struct ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        #[pin]
        state: FutureState<S, B, S::Future>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum FutureState<S, B, F> {
        Called { #[pin] future: F, pass: Pass },
        Responded { response: Option<Box<Response<Bytes>>> },
        Delayed { delayed: Option<Box<Delayed<S, B>>> },
    }
}

/// A request that has not reached the inner service yet.
struct Delayed<S, B> {
    gate: Gate,
    inner: S,
    request: Request<B>,
    has_body: bool,
    step: NextStep,
}

impl<S: Service<Request<B>>, B> ResponseFuture<S, B> {
    #[inline]
    pub(super) fn called(future: S::Future, pass: Pass) -> Self {
        Self { state: FutureState::Called { future, pass } }
    }

    pub(super) fn responded(response: Box<Response<Bytes>>) -> Self {
        Self { state: FutureState::Responded { response: Some(response) } }
    }

    pub(super) fn delayed(
        gate: Gate,
        inner: S,
        request: Request<B>,
        has_body: bool,
        step: NextStep,
    ) -> Self {
        let delayed = Delayed { gate, inner, request, has_body, step };
        Self { state: FutureState::Delayed { delayed: Some(Box::new(delayed)) } }
    }
}

impl<S: Service<Request<B>>, B> Delayed<S, B> {
    /// Resolves when the request is refused, or is admitted and the inner service is ready for it.
    fn poll_decided(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        loop {
            match &mut self.step {
                NextStep::Wait(waiting) => {
                    let waited = ready!(Pin::new(waiting).poll(cx));
                    self.step = self.gate.step(&mut self.request, self.has_body, Some(waited));
                }
                NextStep::Call(..) => return self.inner.poll_ready(cx),
                NextStep::Respond(_) => return Poll::Ready(Ok(())),
            }
        }
    }

    fn proceed(self) -> ResponseFuture<S, B> {
        let Self { gate, mut inner, request, has_body, step } = self;
        match step {
            NextStep::Call(pass) => ResponseFuture::called(inner.call(request), pass),
            NextStep::Respond(response) => ResponseFuture::responded(response),
            NextStep::Wait(_) => ResponseFuture::delayed(gate, inner, request, has_body, step),
        }
    }
}

impl<S, B, ResBody> Future for ResponseFuture<S, B>
where
    S: Service<Request<B>, Response = Response<ResBody>>,
{
    type Output = Result<Response<ResponseBody<ResBody>>, S::Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            // An `Option` is empty only after the future has completed.
            match self.as_mut().project().state.project() {
                StateProjection::Called { future, pass } => {
                    let (mut head, body) =
                        ready!(future.poll(cx)).inspect_err(|_| pass.fail())?.into_parts();
                    let refused = head.extensions.get::<Refused>();
                    let hold = pass.finish(refused, head.status, &mut head.headers);
                    let body = match refused.cloned().and_then(|it| pass.reshape(&it, &mut head)) {
                        Some(reshaped) => ResponseBody::own(reshaped),
                        None => ResponseBody::inner(body, hold),
                    };
                    return Poll::Ready(Ok(Response::from_parts(head, body)));
                }
                StateProjection::Responded { response } => {
                    return response.take().map_or(Poll::Pending, |response| {
                        Poll::Ready(Ok(response.map(ResponseBody::own)))
                    });
                }
                StateProjection::Delayed { delayed } => {
                    let Some(undecided) = delayed else { return Poll::Pending };
                    let result = ready!(undecided.poll_decided(cx));
                    let Some(decided) = delayed.take() else { return Poll::Pending };
                    result?;
                    self.set(decided.proceed());
                }
            }
        }
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
