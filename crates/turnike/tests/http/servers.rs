//! The layer in real servers, over real sockets.

use std::{convert::Infallible, net::SocketAddr};

use axum::{
    Router,
    body::Body,
    extract::{WebSocketUpgrade, connect_info::MockConnectInfo},
    routing,
};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{io::AsyncWriteExt, net::TcpStream, sync::broadcast};
use tokio_tungstenite::{connect_async, tungstenite};
use tower::{Layer, ServiceExt};
use turnike::{Limit, Turnike};

use crate::support::{eventually, get, listen, per_minute, serve, total};

fn one_at_a_time(queue: u64) -> Turnike {
    Turnike::builder().global(Limit::concurrency(1).queue(queue)).build().unwrap()
}

async fn ten_connections(server: SocketAddr) -> usize {
    let mut admitted = 0;
    for _ in 0..10 {
        admitted += usize::from(get(server, "/").await.status() == 200);
    }
    admitted
}

#[tokio::test]
async fn axum_counts_across_connections() {
    let turnike = per_minute(3).build().unwrap();
    assert_eq!(
        ten_connections(serve(Router::new().fallback("ok").layer(turnike.layer())).await).await,
        3
    );
}

#[tokio::test]
async fn axums_mock_address_is_read() {
    let mock = MockConnectInfo(SocketAddr::from(([203, 0, 113, 7], 1)));
    let router =
        Router::new().fallback("ok").layer(per_minute(1).build().unwrap().layer()).layer(mock);
    for expected in [200, 429] {
        assert_eq!(
            router.clone().oneshot(Request::new(Body::empty())).await.unwrap().status(),
            expected
        );
    }
}

#[tokio::test]
async fn plain_hyper_counts_across_connections() {
    let (layer, (listener, server)) = (per_minute(3).build().unwrap().layer(), listen().await);
    tokio::spawn(async move {
        while let Ok((stream, peer)) = listener.accept().await {
            let hello = tower::service_fn(|_| async {
                Ok::<_, Infallible>(Response::new(Full::new(Bytes::from("hello"))))
            });
            let service = TowerToHyperService::new(layer.with_peer(peer).layer(hello));
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), service),
            );
        }
    });
    assert_eq!(ten_connections(server).await, 3);
}

#[cfg(feature = "tonic")]
#[tokio::test]
async fn a_tonic_client_sees_resource_exhausted() {
    use tonic::transport::{Endpoint, Server, server::TcpIncoming};
    use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

    let turnike = Turnike::builder()
        .policy("p", Limit::fixed(1, turnike::MINUTE))
        .route("POST /grpc.health.v1.Health/Check", "p")
        .build()
        .unwrap();
    let (listener, server) = listen().await;
    let router = Server::builder()
        .layer(turnike.layer())
        .add_service(tonic_health::server::health_reporter().1);
    tokio::spawn(router.serve_with_incoming(TcpIncoming::from(listener)));
    let mut client = HealthClient::new(
        Endpoint::from_shared(format!("http://{server}")).unwrap().connect().await.unwrap(),
    );

    let admitted = client.check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(admitted.metadata().get("x-ratelimit-remaining").unwrap(), "0");
    let status = client.check(HealthCheckRequest::default()).await.unwrap_err();
    assert_eq!(
        (status.code(), status.message()),
        (tonic::Code::ResourceExhausted, "The rate limit has been reached. Try again later.")
    );
    assert!(status.metadata().contains_key("grpc-retry-pushback-ms"));
}

/// Every response streams until `end` fires.
fn streaming(turnike: &Turnike, end: &broadcast::Sender<()>) -> Router {
    let end = end.clone();
    let handler = move || {
        let mut end = end.subscribe();
        let last = async move { end.recv().await.map(|()| "last") };
        std::future::ready(Body::from_stream(stream::iter([Ok("first")]).chain(stream::once(last))))
    };
    Router::new().fallback(handler).layer(turnike.layer())
}

#[tokio::test]
async fn a_permit_returns_when_the_body_ends_or_the_client_leaves() {
    let (turnike, end) = (one_at_a_time(0), broadcast::Sender::new(1));
    let server = serve(streaming(&turnike, &end)).await;
    let first = get(server, "/").await;
    assert_eq!(get(server, "/").await.status(), 429);
    end.send(()).unwrap();
    assert_eq!(first.collect().await.unwrap().to_bytes(), "firstlast");

    let abandoned = get(server, "/").await;
    assert_eq!(abandoned.status(), 200);
    drop(abandoned);
    eventually("the permit returns", || total(&turnike, |stats| stats.in_use) == 0).await;
}

#[tokio::test]
async fn a_waiter_that_disconnects_frees_its_place() {
    let (turnike, end) = (one_at_a_time(1), broadcast::Sender::new(1));
    let server = serve(streaming(&turnike, &end)).await;
    let _running = get(server, "/").await;
    let mut leaver = TcpStream::connect(server).await.unwrap();
    leaver.write_all(b"GET / HTTP/1.1\r\nhost: test\r\n\r\n").await.unwrap();
    eventually("it waits", || total(&turnike, |stats| stats.waiting) == 1).await;
    drop(leaver);
    eventually("it leaves", || total(&turnike, |stats| stats.waiting) == 0).await;

    let next = tokio::spawn(get(server, "/"));
    eventually("the next one waits", || total(&turnike, |stats| stats.waiting) == 1).await;
    end.send(()).unwrap();
    assert_eq!(next.await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_permit_returns_when_the_handler_panics() {
    async fn panics() {
        std::panic::resume_unwind(Box::new(()))
    }
    let turnike = one_at_a_time(0);
    let router =
        Router::new().fallback(panics).layer(turnike.layer().with_peer(([127, 0, 0, 1], 1).into()));
    assert!(
        tokio::spawn(router.oneshot(Request::new(Body::empty()))).await.unwrap_err().is_panic()
    );
    assert_eq!(
        [total(&turnike, |stats| stats.admitted), total(&turnike, |stats| stats.in_use)],
        [1, 0]
    );
}

#[tokio::test]
async fn a_websocket_keeps_its_permit_until_it_closes() {
    let echo = |upgrade: WebSocketUpgrade| async {
        upgrade.on_upgrade(|socket| async {
            let (sender, receiver) = socket.split();
            receiver.forward(sender).await.ok();
        })
    };
    let turnike = one_at_a_time(0);
    let server =
        serve(Router::new().route("/ws", routing::get(echo)).fallback("ok").layer(turnike.layer()))
            .await;
    // Asking for an upgrade that the app does not grant keeps nothing.
    assert!(connect_async(format!("ws://{server}/plain")).await.is_err());

    let (mut socket, _) = connect_async(format!("ws://{server}/ws")).await.unwrap();
    for message in
        [tungstenite::Message::text("hello"), tungstenite::Message::binary(vec![7; 60_000])]
    {
        socket.send(message.clone()).await.unwrap();
        assert_eq!(socket.next().await.unwrap().unwrap(), message);
    }
    assert_eq!(get(server, "/").await.status(), 429);
    drop(socket);
    eventually("the permit returns", || total(&turnike, |stats| stats.in_use) == 0).await;
    assert_eq!(get(server, "/").await.status(), 200);
}
