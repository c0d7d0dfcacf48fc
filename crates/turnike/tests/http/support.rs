use std::{io, net::SocketAddr, sync::Arc};

use axum::{Router, extract::Path, http::StatusCode, routing::any};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket};
use turnike::{
    Builder, Decision, Limit, MINUTE, Turnike,
    testing::{TestApp, TestRequest, TestResponse},
};

pub(crate) fn app(builder: Builder) -> TestApp {
    TestApp::new(builder).unwrap()
}

/// `count` a minute for each caller, on every request.
pub(crate) fn per_minute(count: u64) -> Builder {
    Turnike::builder().global(Limit::fixed(count, MINUTE))
}

/// What authentication leaves.
#[derive(Clone)]
pub(crate) struct VerifiedKey(pub(crate) String);

/// An app whose paths say what it does: answer with a status, settle a cost, send quota headers of
/// its own, or never answer.
pub(crate) fn scripted_app(builder: Builder) -> TestApp {
    let status = async |Path(status): Path<u16>| StatusCode::from_u16(status).unwrap();
    let settle = async |decision: Decision, Path(cost): Path<u64>| decision.settle(cost);
    let own = async |Path(remaining): Path<String>| {
        [("x-ratelimit-limit", "1000".to_owned()), ("x-ratelimit-remaining", remaining)]
    };
    let router = Router::new()
        .route("/status/{status}", any(status))
        .route("/settle/{cost}", any(settle))
        .route("/own/{remaining}", any(own))
        .route("/never", any(std::future::pending::<()>));
    TestApp::around(builder, |turnike| Ok(router.layer(turnike.layer()))).unwrap()
}

pub(crate) fn statuses<'a>(requests: impl IntoIterator<Item = TestRequest<'a>>) -> Vec<u16> {
    requests.into_iter().map(|request| request.status().as_u16()).collect()
}

/// How many requests pass before the first refusal, up to 2,000.
pub(crate) fn budget<'a>(request: impl Fn() -> TestRequest<'a>) -> usize {
    (0..2000).take_while(|_| request().status() != 429).count()
}

/// The limit and what remains of it, from the headers.
pub(crate) fn quota(response: &TestResponse) -> Option<(u64, u64)> {
    let number = |name| response.header(name).map(|value| value.parse().unwrap());
    number("x-ratelimit-limit").zip(number("x-ratelimit-remaining"))
}

pub(crate) fn problem(response: TestResponse) -> serde_json::Value {
    assert_eq!(response.header("content-type"), Some("application/problem+json"));
    serde_json::from_str(&response.text()).unwrap()
}

/// What `act` logs on this thread, a line each.
pub(crate) fn logged(act: impl FnOnce()) -> Vec<String> {
    #[derive(Clone, Default)]
    struct Buffer(Arc<Mutex<Vec<u8>>>);
    impl io::Write for Buffer {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.lock().write(bytes)
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    // With a single subscriber, tracing lets a thread that has none switch a call site off for all.
    let _second = tracing::Dispatch::new(tracing_subscriber::fmt().with_writer(io::sink).finish());
    let buffer = Buffer::default();
    let writer = buffer.clone();
    let subscriber = tracing_subscriber::fmt()
        .without_time()
        .with_ansi(false)
        .with_writer(move || writer.clone());
    tracing::subscriber::with_default(subscriber.finish(), act);
    String::from_utf8(buffer.0.lock().clone()).unwrap().lines().map(str::to_owned).collect()
}

pub(crate) async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

pub(crate) async fn serve(router: Router) -> SocketAddr {
    let (listener, address) = listen().await;
    tokio::spawn(
        axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>())
            .into_future(),
    );
    address
}

/// Sends one request on a new connection from the loopback address `from`.
pub(crate) async fn send_from(
    from: &str,
    server: SocketAddr,
    request: Request<Full<Bytes>>,
) -> Response<Incoming> {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(SocketAddr::new(from.parse().unwrap(), 0)).unwrap();
    let stream = TokioIo::new(socket.connect(server).await.unwrap());
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    sender.send_request(request).await.unwrap()
}

pub(crate) async fn get(server: SocketAddr, path: &str) -> Response<Incoming> {
    send_from(
        "127.0.0.1",
        server,
        Request::get(path).header("host", "test").body(Full::default()).unwrap(),
    )
    .await
}

/// Waits for something that another task is about to do.
pub(crate) async fn eventually(what: &str, is_done: impl Fn() -> bool) {
    for _ in 0..30_000 {
        if is_done() {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    }
    panic!("this never happened: {what}");
}

/// A figure summed over all limits.
pub(crate) fn total(turnike: &Turnike, figure: fn(&turnike::Stats) -> u64) -> u64 {
    turnike.statistics().limits.iter().map(|limit| figure(&limit.stats)).sum()
}

/// The result of a future that does not wait.
pub(crate) fn at_once<T>(future: impl Future<Output = T>) -> T {
    futures_util::FutureExt::now_or_never(future).expect("it waited")
}
