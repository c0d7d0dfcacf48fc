//! Waiting, and holding a permit, through the layer.

use std::task::{Context, Waker};

use http::{Request, Response};
use tower::{Layer, Service};
use turnike::{Limit, MINUTE, ManualClock, Order, Per, SECOND, Turnike};

use crate::support::{app, problem, quota, total};

#[test]
fn a_queued_request_is_charged_once() {
    let app = app(Turnike::builder()
        .global(Limit::fixed(10, MINUTE))
        .policy("paced", Limit::fixed(1, SECOND).queue(5))
        .route("/paced", "paced"));
    let mut requests = [(); 3].map(|()| app.get("/paced").send());
    for waiting in [[false, true, true], [false, false, true], [false, false, false]] {
        assert_eq!(requests.each_mut().map(|request| request.is_waiting()), waiting);
        app.advance(SECOND);
    }
    assert_eq!(requests.map(|request| request.response().status().as_u16()), [200; 3]);
    // Seven were left, and this takes one.
    assert_eq!(quota(&app.get("/").response()), Some((10, 6)));
}

#[test]
fn a_client_that_hangs_up_frees_its_place() {
    let app = app(Turnike::builder().global(Limit::fixed(1, SECOND).queue(1)));
    assert_eq!(app.get("/").status(), 200);
    let first = app.get("/").send();
    assert_eq!(app.get("/").status(), 429);
    drop(first);
    let mut second = app.get("/").send();
    assert!(second.is_waiting());
    app.advance(SECOND);
    assert_eq!(second.response().status(), 200);
}

#[test]
fn a_permit_lasts_until_the_body_has_been_read() {
    let app = app(Turnike::builder().global(Limit::concurrency(1)));
    let streaming = app.get("/").response();
    assert_eq!(app.get("/").status(), 429);
    assert_eq!(streaming.text(), "ok");
    assert_eq!(app.get("/").status(), 200);
}

#[test]
fn a_waiter_is_refused_at_its_deadline_or_when_evicted() {
    let app = app(Turnike::builder()
        .global(Limit::concurrency(1).queue(1).order(Order::NewestFirst).max_wait(5 * SECOND)));
    let _running = app.get("/").response();
    let (evicted, mut newest) = (app.get("/").send(), app.get("/").send());
    assert_eq!(problem(evicted.response())["violated-policies"][0], "global");
    app.advance(4 * SECOND);
    assert!(newest.is_waiting());
    app.advance(SECOND);
    assert_eq!(newest.response().status(), 429);
    assert_eq!(app.turnike().statistics().policies[0].refused_total(), 2);
}

#[test]
fn a_request_does_not_wait_if_a_limit_without_a_queue_blocks_it() {
    let app =
        app(Turnike::builder()
            .global([Limit::fixed(1, SECOND), Limit::fixed(1, 2 * SECOND).queue(5)]));
    assert_eq!(app.get("/").status(), 200);
    assert_eq!(app.get("/").response().header("retry-after"), Some("2"));
}

#[test]
fn the_inner_service_is_made_ready_after_the_wait() {
    let clock = ManualClock::new();
    let limit = Limit::fixed(1, SECOND).queue(1).per(Per::Everyone);
    let turnike = Turnike::builder().global(limit).clock(clock.clone()).build().unwrap();
    let inner = tower::service_fn(|_: Request<()>| {
        std::future::ready(Ok::<_, std::convert::Infallible>(Response::new(())))
    });
    let mut service = turnike.layer().layer(NeedsReadiness { inner, is_ready: false });
    let mut cx = Context::from_waker(Waker::noop());
    let mut call = || {
        assert!(service.poll_ready(&mut cx).is_ready());
        Box::pin(service.call(Request::new(())))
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
