//! What real upstreams do to their connections: log them in, retire them, and fall silent.

use bytes::Bytes;
use futures_util::future::poll_fn;
use http::Response;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::support::*;

const NO_CONTENT: &[u8] = b"HTTP/1.1 204 No Content\r\n\r\n";

/// Answers the request that is about to come on `stream`.
async fn answer(stream: &mut TcpStream, response: &[u8]) {
    read_up_to(stream, b"\r\n\r\n").await;
    stream.write_all(response).await.unwrap();
}

async fn accept(listener: &TcpListener) -> TcpStream {
    soon(listener.accept()).await.unwrap().0
}

#[tokio::test]
async fn a_connection_that_logs_in_serves_one_client_and_closes_with_it() {
    let challenge: &[u8] =
        b"HTTP/1.1 401 No\r\nwww-authenticate: Basic realm=a, NTLM\r\ncontent-length: 0\r\n\r\n";
    for (credential, first_answer) in
        [("Negotiate abc", NO_CONTENT), ("ntlm abc", NO_CONTENT), ("", challenge)]
    {
        let (listener, url) = bare_upstream().await;
        let server = Site::new().proxy(&url, &format!("workers = 1\n{ROOMY}")).await;
        let (mut user, headers) =
            (Client::http1(server.address).await, [("authorization", credential)]);
        let (_, mut logged_in) = tokio::join!(user.get("/", &headers), async {
            let mut stream = accept(&listener).await;
            answer(&mut stream, first_answer).await;
            stream
        });

        let (stranger, _open) = tokio::join!(server.get("/", &[]), async {
            let mut stream = accept(&listener).await;
            answer(&mut stream, NO_CONTENT).await;
            stream
        });
        let (again, ()) = tokio::join!(user.get("/", &[]), answer(&mut logged_in, NO_CONTENT));
        assert_eq!((stranger.status, again.status), (204, 204));
        drop(user);
        assert_eq!(rest(logged_in).await, "");
    }
}

/// Serves one HTTP/2 connection, and answers each request with its body.
async fn echo(stream: TcpStream) {
    let mut connection = h2::server::handshake(stream).await.unwrap();
    while let Some(Ok((request, mut respond))) = connection.accept().await {
        tokio::spawn(async move {
            let (mut body, mut bytes) = (request.into_body(), Vec::new());
            while let Some(Ok(data)) = poll_fn(|cx| body.poll_data(cx)).await {
                body.flow_control().release_capacity(data.len()).unwrap();
                bytes.extend(data);
            }
            let mut response = respond.send_response(Response::new(()), false).unwrap();
            response.send_data(Bytes::from(bytes), true).unwrap();
        });
    }
}

#[tokio::test]
async fn a_request_that_http2_did_not_process_is_sent_again_and_charged_once() {
    let (refused, internal_error) = (frame(3, 0, 1, &[0, 0, 0, 7]), frame(3, 0, 1, &[0, 0, 0, 2]));
    for (signal, expected) in [
        (refused, (200, "payload")),
        (frame(7, 0, 0, &[0; 8]), (200, "payload")),
        (internal_error, (502, "Bad Gateway")),
    ] {
        let (listener, url) = bare_upstream().await;
        let server =
            Site::new().proxy(&url, &format!("upstream_protocol = \"http2\"\n{ONE_AN_HOUR}")).await;
        tokio::spawn(async move {
            let mut first = accept(&listener).await;
            read_up_to(&mut first, b"payload").await;
            first.write_all(&[frame(4, 0, 0, &[]), signal].concat()).await.unwrap();
            echo(accept(&listener).await).await;
        });
        let reply = Client::http1(server.address).await.send("POST /", &[], whole("payload")).await;
        assert_eq!(reply.status, expected.0);
        assert_has(&reply.text, expected.1);
    }
}

#[tokio::test]
async fn a_silent_http2_connection_gets_no_call_after_one_gave_up() {
    let (listener, url) = bare_upstream().await;
    let server = Site::new().proxy(&url, &format!("workers = 1\n{ROOMY}")).await;
    let mut client = Client::http2(server.address).await;
    let mut silent = tokio::select! {
        response = client.start("POST /", &GRPC, whole("first")) => panic!("{response:?}"),
        stream = async {
            let mut stream = accept(&listener).await;
            read_up_to(&mut stream, b"first").await;
            stream
        } => stream,
    };
    read_up_to(&mut silent, &frame(3, 0, 1, &[0, 0, 0, 8])).await;
    tokio::spawn(async move { echo(accept(&listener).await).await });
    assert_eq!(client.send("POST /", &GRPC, whole("second")).await.text, "second");
}

#[tokio::test]
async fn a_stream_is_known_by_its_responses_type() {
    let (listener, url) = bare_upstream().await;
    let server =
        Site::new().proxy(&url, &format!("[serve.timeouts]\nupstream = \"500ms\"\n{ROOMY}")).await;
    let mut streams = Vec::new();
    for kind in ["grpc-web+proto", "grpc-web-text", "connect+json", "json"] {
        let request = "POST / HTTP/1.1\r\nhost: a\r\ncontent-type: application/connect+json\r\nconnection: close\r\n\r\n";
        let (client, mut upstream) =
            (opened_with(server.address, request).await, accept(&listener).await);
        let head = format!(
            "HTTP/1.1 200 OK\r\ncontent-type: application/{kind}\r\ncontent-length: 4\r\n\r\n"
        );
        answer(&mut upstream, head.as_bytes()).await;
        streams.push((client, upstream));
    }
    // The last to begin has timed out, so the others would have too.
    let (plain, _upstream) = streams.pop().unwrap();
    assert!(rest(plain).await.ends_with("\r\n\r\n"));
    for (client, mut upstream) in streams {
        upstream.write_all(b"late").await.unwrap();
        assert!(rest(client).await.ends_with("late"));
    }
}

#[tokio::test]
async fn a_response_may_have_hundreds_of_headers() {
    let (listener, url) = bare_upstream().await;
    let server = Site::new().proxy(&url, ROOMY).await;
    let head =
        format!("HTTP/1.1 204 No Content\r\n{}\r\n", "link: </a.js>; rel=preload\r\n".repeat(500));
    let (reply, ()) = tokio::join!(raw(server.address, "GET / HTTP/1.1\r\nhost: a"), async {
        answer(&mut accept(&listener).await, head.as_bytes()).await;
    });
    assert_eq!(reply.matches("link: ").count(), 500);
}

#[tokio::test]
async fn a_failure_that_the_client_caused_earns_no_refund() {
    let (listener, url) = bare_upstream().await;
    let rules = "[policies]\nglobal = { fixed = \"1/1h\", refund_on = [\"4xx\", \"5xx\"] }";
    let server = Site::new().proxy(&url, rules).await;
    let (failed, ()) =
        tokio::join!(server.get("/", &[]), async { drop(next_request(&listener).await) });
    assert_eq!(failed.status, 502);

    let mut client = opened_with(
        server.address,
        "POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n",
    )
    .await;
    let _working = next_request(&listener).await;
    client.write_all(b"not a size\r\n").await.unwrap();
    let mut status = [0; 12];
    soon(client.read_exact(&mut status)).await.unwrap();
    assert_eq!((&status, server.get("/", &[]).await.status), (b"HTTP/1.1 400", 429));
}
