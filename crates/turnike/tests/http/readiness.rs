//! The layer keeps tower's contract with the service inside it.

use std::task::{Context, Waker};

use http::{Request, Response};
use tower::{Layer, Service};
use turnike::{Limit, ManualClock, Per, SECOND, Turnike};

use crate::support::total;

#[test]
fn the_inner_service_is_made_ready_after_the_wait() {
    let clock = ManualClock::new();
    let limit = Limit::fixed(1, SECOND).queue(1).per(Per::Everyone);
    let turnike = Turnike::builder().global(limit).clock(clock.clone()).build().unwrap();
    let inner = tower::service_fn(|_: Request<String>| {
        std::future::ready(Ok::<_, std::convert::Infallible>(Response::new(())))
    });
    let mut service = turnike.layer().layer(NeedsReadiness { inner, is_ready: false });
    let mut cx = Context::from_waker(Waker::noop());
    let mut call = || {
        assert!(service.poll_ready(&mut cx).is_ready());
        Box::pin(service.call(Request::new(String::new())))
    };
    let (_first, mut second) = (call(), call());
    assert_eq!(total(&turnike, |stats| stats.waiting), 1);
    clock.advance(SECOND);
    assert!(second.as_mut().poll(&mut cx).is_ready());
}

/// Panics if it is called without having been polled ready, as tower's buffers and limits do.
struct NeedsReadiness<S> {
    inner: S,
    is_ready: bool,
}

impl<S: Clone> Clone for NeedsReadiness<S> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), is_ready: false }
    }
}

impl<S: Service<R>, R> Service<R> for NeedsReadiness<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> std::task::Poll<Result<(), S::Error>> {
        self.is_ready = true;
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: R) -> S::Future {
        assert!(std::mem::take(&mut self.is_ready), "called before it was ready");
        self.inner.call(request)
    }
}
