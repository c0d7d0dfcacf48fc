//! Clients that hang up.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

const HELD: &str = "GET /held HTTP/1.1\r\nhost: a\r\n\r\n";
const QUEUE: &str = "admin = \"127.0.0.1:0\"\n[policies]\nglobal = { concurrency = 1, queue = 1 }";

async fn assert_still_held(server: &Server) {
    pause(200).await;
    assert_eq!(server.get("/", &[]).await.status, 429);
}

async fn freed(server: &Server) {
    eventually(async || server.get("/", &[]).await.status == 200).await;
}

/// Sends a request, and cancels it once the upstream has it.
async fn abandon(mut client: Client, headers: &[(&str, &str)], upstream: &Upstream) {
    let count = upstream.requests() + 1;
    tokio::select! {
        response = client.start("POST /held", headers, whole("x")) => panic!("{response:?}"),
        () = upstream.has_seen(count) => {}
    }
}

#[tokio::test]
async fn a_permit_is_kept_until_the_upstream_answers() {
    for protocol in ["http1", "http2"] {
        let (server, upstream) =
            proxied(&format!("upstream_protocol = \"{protocol}\"\n{ONE_AT_ONCE}")).await;
        for client in Client::both(server.address).await {
            abandon(client, &[], &upstream).await;
            assert_still_held(&server).await;
            upstream.release(1);
            freed(&server).await;
        }
    }
}

#[tokio::test]
async fn a_permit_is_kept_no_longer_than_the_upstream_may_take() {
    let (server, upstream) =
        proxied(&format!("[serve.timeouts]\nupstream = \"500ms\"\n{ONE_AT_ONCE}")).await;
    abandon(Client::http1(server.address).await, &[], &upstream).await;
    freed(&server).await;
}

#[tokio::test]
async fn a_shadow_limit_keeps_no_abandoned_request_open() {
    let (listener, url) = bare_upstream().await;
    let server =
        Site::new().proxy(&url, "[policies]\nglobal = { concurrency = 1, shadow = true }").await;
    let client = opened_with(server.address, HELD).await;
    let working = next_request(&listener).await;
    drop(client);
    assert_eq!(soon(working.take(1).read_to_end(&mut Vec::new())).await.unwrap(), 0);
}

#[tokio::test]
async fn a_cancelled_grpc_call_frees_its_permit() {
    let (server, upstream) = proxied(ONE_AT_ONCE).await;
    abandon(Client::http2(server.address).await, &GRPC, &upstream).await;
    freed(&server).await;
}

#[tokio::test]
async fn a_body_that_never_comes_frees_no_permit_while_the_upstream_works() {
    let (listener, url) = bare_upstream().await;
    let server = Site::new().proxy(&url, ONE_AT_ONCE).await;
    let unfinished = "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\n";
    let client = opened_with(server.address, unfinished).await;
    let mut working = next_request(&listener).await;
    drop((client, listener));
    assert_still_held(&server).await;
    // Node would take a half-close for a reason to close, and leave its handler running.
    assert_eq!(working.try_read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    working.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
    eventually(async || server.get("/", &[]).await.status == 502).await;
}

#[tokio::test]
async fn a_waiter_frees_its_place_whatever_it_has_sent() {
    let (server, upstream) = proxied(QUEUE).await;
    let _holder = opened_with(server.address, HELD).await;
    upstream.has_seen(1).await;
    let post = |more: &str, length: usize, sent: usize| {
        let head = format!("POST / HTTP/1.1\r\nhost: a\r\n{more}content-length: {length}\r\n\r\n");
        head + &"x".repeat(sent)
    };
    for request in [
        HELD.to_owned(),
        HELD.repeat(2),
        post("", 20_000, 20_000),
        post("", 250_000, 250_000),
        post("", 5_000_000, 100_000),
        post("expect: 100-continue\r\n", 5_000_000, 0),
    ] {
        let waiter = opened_with(server.address, &request).await;
        server.has_waiting(1).await;
        drop(waiter);
        server.has_waiting(0).await;
    }
    assert_eq!(upstream.requests(), 1);
}

#[tokio::test]
async fn a_waiter_is_asked_for_its_body_only_at_its_turn() {
    let (server, upstream) = proxied(QUEUE).await;
    let _holder = opened_with(server.address, HELD).await;
    upstream.has_seen(1).await;
    let head = "POST / HTTP/1.1\r\nhost: a\r\nconnection: close\r\nexpect: 100-continue\r\ncontent-length: 4\r\n\r\n";
    let mut waiter = opened_with(server.address, head).await;
    server.has_waiting(1).await;
    pause(100).await;
    assert!(waiter.try_read(&mut [0]).is_err());

    upstream.release(1);
    let mut consent = [0; 25];
    soon(waiter.read_exact(&mut consent)).await.unwrap();
    assert_eq!(&consent, b"HTTP/1.1 100 Continue\r\n\r\n");
    waiter.write_all(b"body").await.unwrap();
    assert_has(&rest(waiter).await, "\"length\":4");
}
