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
    ResponseBody, Step, TurnikeLayer,
    stack::{Mark, enter},
};
use crate::decide::{Admission, Hold, Waiting};

pin_project! {
    /// The response of a [`TurnikeService`](super::TurnikeService). Dropping it frees the request's
    /// place in a queue and its concurrency permits.
    pub struct ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        #[pin]
        state: State<S, B, S::Future>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<S, B, F> {
        Called { #[pin] future: F, admission: Admission, mark: Option<Mark> },
        Answered { response: Option<Box<Response<Bytes>>> },
        Delayed { delayed: Option<Box<Delayed<S, B>>> },
    }
}

/// A request that has not reached the inner service yet.
struct Delayed<S, B> {
    layer: TurnikeLayer,
    inner: S,
    request: Request<B>,
    has_body: bool,
    step: Step,
}

impl<S: Service<Request<B>>, B> ResponseFuture<S, B> {
    #[inline]
    pub(super) fn call(
        inner: &mut S,
        request: Request<B>,
        admission: Admission,
        mark: Option<Mark>,
    ) -> Self {
        let _running = enter(mark);
        Self { state: State::Called { future: inner.call(request), admission, mark } }
    }

    /// [`call`](Self::call) for an admission that [is plain](Admission::is_plain).
    #[inline(always)]
    pub(super) fn call_plain(
        inner: &mut S,
        request: Request<B>,
        admission: &Admission,
        mark: Mark,
    ) -> Self {
        let _running = enter(Some(mark));
        let (future, admission, mark) = (inner.call(request), admission.plain_copy(), Some(mark));
        Self { state: State::Called { future, admission, mark } }
    }

    pub(super) fn answered(response: Box<Response<Bytes>>) -> Self {
        Self { state: State::Answered { response: Some(response) } }
    }

    pub(super) fn waiting(
        layer: TurnikeLayer,
        inner: S,
        request: Request<B>,
        has_body: bool,
        waiting: Waiting,
    ) -> Self {
        let delayed = Delayed { layer, inner, request, has_body, step: Step::Wait(waiting) };
        Self { state: State::Delayed { delayed: Some(Box::new(delayed)) } }
    }
}

impl<S: Service<Request<B>>, B> Delayed<S, B> {
    /// Ready when the request is refused, or is admitted and the inner service can take it.
    fn poll_decided(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        loop {
            match &mut self.step {
                Step::Wait(waiting) => {
                    let turn = ready!(Pin::new(waiting).poll(cx));
                    self.step = self.layer.step(&mut self.request, self.has_body, Some(turn));
                }
                Step::Call(..) => return self.inner.poll_ready(cx),
                Step::Respond(_) => return Poll::Ready(Ok(())),
            }
        }
    }

    fn proceed(self) -> ResponseFuture<S, B> {
        let Self { layer, mut inner, request, has_body, step } = self;
        match step {
            Step::Call(admission, mark) => {
                ResponseFuture::call(&mut inner, request, admission, mark)
            }
            Step::Respond(response) => ResponseFuture::answered(response),
            Step::Wait(waiting) => {
                ResponseFuture::waiting(layer, inner, request, has_body, waiting)
            }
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
                StateProjection::Called { future, admission, mark } => {
                    let running = enter(*mark);
                    let result = ready!(future.poll(cx));
                    drop(running);
                    return Poll::Ready(match result {
                        Ok(mut response) => {
                            let hold = finish(&mut response, admission);
                            Ok(response.map(|body| ResponseBody::inner(body, hold)))
                        }
                        Err(error) => {
                            *admission = Admission::FREE;
                            Err(error)
                        }
                    });
                }
                StateProjection::Answered { response } => {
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

#[inline(always)]
fn finish<B>(response: &mut Response<B>, admission: &mut Admission) -> Option<Hold> {
    let (refused, status) = (response.extensions().get().copied(), response.status());
    admission.finish_inside_layer(refused, status, response.headers_mut())
}

impl<S: Service<Request<B>>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
