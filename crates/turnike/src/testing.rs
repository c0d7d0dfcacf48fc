//! Testing limits through the real layer, on a manual clock and from any address.
//!
//! ```
//! use turnike::{Limit, MINUTE, Per, Turnike, testing::TestApp};
//!
//! let app = TestApp::new(
//!     Turnike::builder()
//!         .policy("login", Limit::fixed(5, 15 * MINUTE).per(Per::Ip))
//!         .route("POST /login", "login"),
//! )?;
//! let login = |address| app.post("/login").from(address).status();
//! (0..5).for_each(|_| assert_eq!(login("203.0.113.7"), 200));
//! assert_eq!(login("203.0.113.7"), 429);
//! assert_eq!(login("203.0.113.8"), 200);
//! app.advance(15 * MINUTE);
//! assert_eq!(login("203.0.113.7"), 200);
//! # Ok::<(), turnike::ConfigError>(())
//! ```
//!
//! A queued request waits until the clock is advanced or a permit returns:
//!
//! ```
//! # use turnike::{Limit, SECOND, Turnike, testing::TestApp};
//! let app = TestApp::new(Turnike::builder().global(Limit::fixed(1, SECOND).queue(1)))?;
//! assert_eq!(app.get("/").status(), 200);
//! let mut second = app.get("/").send();
//! assert!(second.is_waiting());
//! app.advance(SECOND);
//! assert_eq!(second.response().status(), 200);
//! # Ok::<(), turnike::ConfigError>(())
//! ```
//!
//! As in an assertion, a mistake in a test's own input is a panic.

#![expect(clippy::expect_used, clippy::panic, reason = "a test fails by panicking")]

use std::{
    convert::Infallible,
    fmt,
    future::{Ready, poll_fn, ready},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    ops::Deref,
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body::Body;
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use parking_lot::Mutex;
use tower_layer::Layer;
use tower_service::Service;

use crate::{Builder, Caller, ConfigError, ManualClock, Turnike};

type BoxError = Box<dyn std::error::Error + Send + Sync>;
type Exchange = Pin<Box<dyn Future<Output = TestResponse> + Send>>;
type Call = dyn FnMut(Request<Full<Bytes>>) -> Exchange + Send;

/// An app behind Turnike, in memory and on a manual clock.
pub struct TestApp {
    turnike: Turnike,
    clock: ManualClock,
    call: Mutex<Box<Call>>,
}

impl TestApp {
    /// The layer around a service that answers 200 to everything.
    pub fn new(builder: Builder) -> Result<Self, ConfigError> {
        Self::around(builder, |turnike| Ok(turnike.layer().layer(AlwaysOk)))
    }

    /// Your own app, such as an axum router, which `app` puts together around the given Turnike.
    pub fn around<S, B>(
        builder: Builder,
        app: impl FnOnce(&Turnike) -> Result<S, ConfigError>,
    ) -> Result<Self, ConfigError>
    where
        S: Service<Request<Full<Bytes>>, Response = Response<B>, Error: fmt::Debug, Future: Send>
            + Clone
            + Send
            + 'static,
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let clock = ManualClock::new();
        let turnike = builder.in_memory().clock(clock.clone()).build()?;
        let service = app(&turnike)?;
        let call = move |request| -> Exchange {
            let mut service = service.clone();
            Box::pin(async move {
                poll_fn(|cx| service.poll_ready(cx)).await.expect("the app failed");
                let response = service.call(request).await.expect("the app failed");
                TestResponse(response.map(|body| body.map_err(Into::into).boxed_unsync()))
            })
        };
        Ok(Self { turnike, clock, call: Mutex::new(Box::new(call)) })
    }

    /// Starts a `GET` request.
    pub fn get(&self, target: &str) -> TestRequest<'_> {
        self.request("GET", target)
    }

    /// Starts a `POST` request.
    pub fn post(&self, target: &str) -> TestRequest<'_> {
        self.request("POST", target)
    }

    /// Starts a request, from 192.0.2.1 unless [told otherwise](TestRequest::from).
    pub fn request(&self, method: &str, target: &str) -> TestRequest<'_> {
        let builder = Request::builder().method(method).uri(target);
        TestRequest {
            app: self,
            builder,
            body: Bytes::new(),
            peer: Ipv4Addr::new(192, 0, 2, 1).into(),
        }
    }

    /// Moves time forward, serving waiters at each deadline on the way.
    pub fn advance(&self, by: Duration) {
        self.clock.advance(by);
    }

    /// The clock.
    pub fn clock(&self) -> &ManualClock {
        &self.clock
    }

    /// The rate limiter, to reload it or read its statistics.
    pub fn turnike(&self) -> &Turnike {
        &self.turnike
    }
}

/// A request that has not been sent yet.
#[derive(Debug)]
#[must_use]
pub struct TestRequest<'a> {
    app: &'a TestApp,
    builder: http::request::Builder,
    body: Bytes,
    peer: IpAddr,
}

impl TestRequest<'_> {
    /// Sets the peer's IP address.
    #[track_caller]
    pub fn from(self, address: &str) -> Self {
        Self { peer: address.parse().expect("the peer is not an IP address"), ..self }
    }

    /// Adds a header line.
    pub fn header(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        Self { builder: self.builder.header(name, value.as_ref()), ..self }
    }

    /// Makes the request a verified caller's, without going through authentication.
    pub fn caller(self, caller: Caller<'static>) -> Self {
        self.extension(caller)
    }

    /// Adds an extension, as an outer layer would.
    pub fn extension(self, value: impl Clone + Send + Sync + 'static) -> Self {
        Self { builder: self.builder.extension(value), ..self }
    }

    /// Sets the body.
    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sends the request, and runs it as far as it gets without waiting.
    #[track_caller]
    pub fn send(self) -> InFlight {
        let peer = SocketAddr::new(self.peer, 50_000);
        let builder = self.builder.extension(peer);
        #[cfg(feature = "axum")]
        let builder = builder.extension(axum::extract::ConnectInfo(peer));
        let request = builder.body(Full::new(self.body)).expect("the request is malformed");
        let exchange = self.app.call.lock()(request);
        let mut sent = InFlight { exchange, response: None };
        sent.is_waiting();
        sent
    }

    /// Sends a request that is [answered at once](InFlight::response).
    #[track_caller]
    pub fn response(self) -> TestResponse {
        self.send().response()
    }

    /// The status of a request that is [answered at once](InFlight::response).
    #[track_caller]
    pub fn status(self) -> StatusCode {
        self.response().status()
    }
}

/// A request that has been sent. Await it if its handler does real I/O. Dropping it is a client
/// that hangs up.
#[must_use = "dropping it cancels the request"]
pub struct InFlight {
    exchange: Exchange,
    response: Option<TestResponse>,
}

impl InFlight {
    /// Runs the request as far as it gets, and tells whether it still has no response.
    pub fn is_waiting(&mut self) -> bool {
        if self.response.is_none() {
            self.response = now(self.exchange.as_mut());
        }
        self.response.is_none()
    }

    /// The response. Panics if the request is still waiting.
    #[track_caller]
    pub fn response(mut self) -> TestResponse {
        self.is_waiting();
        self.response.expect("the request is still waiting: advance the clock, or await it")
    }
}

impl Future for InFlight {
    type Output = TestResponse;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<TestResponse> {
        match self.response.take() {
            Some(response) => Poll::Ready(response),
            None => self.exchange.as_mut().poll(cx),
        }
    }
}

/// A response whose body has not been read, so it keeps its concurrency permits until it is read or
/// dropped.
#[derive(Debug)]
pub struct TestResponse(Response<UnsyncBoxBody<Bytes, BoxError>>);

impl TestResponse {
    /// The first line of a header, if it is there.
    #[track_caller]
    pub fn header(&self, name: &str) -> Option<&str> {
        Some(self.headers().get(name)?.to_str().expect("the header is not text"))
    }

    /// Reads a body that is all there, such as a refusal's. Panics on one that is still streaming.
    #[track_caller]
    pub fn text(self) -> String {
        match now(pin!(self.0.into_body().collect())) {
            Some(Ok(body)) => String::from_utf8_lossy(&body.to_bytes()).into_owned(),
            Some(Err(error)) => panic!("the body failed: {error}"),
            None => panic!("the body is still streaming: read it from `into_inner`"),
        }
    }

    /// The response itself, to read a streaming body.
    pub fn into_inner(self) -> Response<UnsyncBoxBody<Bytes, BoxError>> {
        self.0
    }
}

impl Deref for TestResponse {
    type Target = Response<UnsyncBoxBody<Bytes, BoxError>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

fn now<F: Future + ?Sized>(future: Pin<&mut F>) -> Option<F::Output> {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

#[derive(Clone)]
struct AlwaysOk;

impl<B> Service<Request<B>> for AlwaysOk {
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<B>) -> Self::Future {
        ready(Ok(Response::new("ok".into())))
    }
}

impl fmt::Debug for TestApp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestApp").field("clock", &self.clock).finish_non_exhaustive()
    }
}

impl fmt::Debug for InFlight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InFlight").field("response", &self.response).finish_non_exhaustive()
    }
}
