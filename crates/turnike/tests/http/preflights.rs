//! A body makes an ordinary request of a preflight, also on HTTP/2, where no header announces it.

use std::{convert::Infallible, net::SocketAddr};

use axum::{Router, body::Body};
use bytes::Bytes;
use futures_util::stream;
use http::Request;
use http_body_util::BodyExt;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;

use crate::support::{app, budget, per_minute, serve};

/// Checks a server that echoes bodies, behind a global limit of one request.
async fn assert_only_a_body_uses_the_limit(server: SocketAddr) {
    let stream = TokioIo::new(TcpStream::connect(server).await.unwrap());
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);
    let mut send = async |body| {
        let request = Request::options("http://api.test/")
            .header("origin", "https://app.example")
            .header("access-control-request-method", "POST");
        let (head, body) =
            sender.send_request(request.body(body).unwrap()).await.unwrap().into_parts();
        (head.status.as_u16(), body.collect().await.unwrap().to_bytes())
    };
    let unsized_body = || Body::from_stream(stream::iter(["a", "b"].map(Ok::<_, Infallible>)));
    assert_eq!(send(Body::empty()).await.0, 200);
    assert_eq!(send(unsized_body()).await, (200, Bytes::from("ab")));
    assert_eq!(send(unsized_body()).await.0, 429);
    assert_eq!(send(Body::empty()).await.0, 200);
}

#[tokio::test]
async fn under_axum() {
    let layer = per_minute(1).build().unwrap().layer();
    let router = Router::new().fallback(async |body: Bytes| body).layer(layer);
    assert_only_a_body_uses_the_limit(serve(router).await).await;
}

#[cfg(feature = "actix")]
#[tokio::test]
async fn under_actix() {
    use actix_web::{App, HttpServer, web};

    let turnike = per_minute(1).build().unwrap();
    let server = HttpServer::new(move || {
        App::new().default_service(web::to(async |body: Bytes| body)).wrap(turnike.actix())
    });
    let server = server.workers(1).disable_signals().bind("127.0.0.1:0").unwrap();
    let (address, server) = (server.addrs()[0], server.run());
    let handle = server.handle();
    tokio::spawn(server);
    assert_only_a_body_uses_the_limit(address).await;
    handle.stop(false).await;
}

#[test]
fn in_the_test_kit() {
    let app = app(per_minute(1));
    let request = || {
        app.request("OPTIONS", "/")
            .header("origin", "https://app.example")
            .header("access-control-request-method", "POST")
    };
    assert_eq!([budget(|| request().body("a")), budget(request)], [1, 600]);
}
