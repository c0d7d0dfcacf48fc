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
async fn claiming_grpc_frees_no_permit() {
    let (server, upstream) = proxied(ONE_AT_ONCE).await;
    abandon(Client::http2(server.address).await, &GRPC, &upstream).await;
    assert_still_held(&server).await;
    upstream.release(1);
    freed(&server).await;
}

#[tokio::test]
async fn over_http2_only_a_response_that_is_a_stream_is_cancelled() {
    let (server, upstream) =
        proxied(&format!("upstream_protocol = \"http2\"\n{ONE_AT_ONCE}")).await;
    let mut client = Client::http2(server.address).await;
    drop(client.start("GET /halting", &GRPC, whole("")).await.unwrap());
    assert_still_held(&server).await;
    upstream.release(1);
    freed(&server).await;

    assert_eq!(client.start("GET /events", &[], whole("")).await.unwrap().status(), 200);
    freed(&server).await;
}

#[tokio::test]
async fn a_response_that_has_begun_keeps_its_permit_until_the_upstream_closes_or_sends_again() {
    for (leaves_first, closes) in [(false, false), (false, true), (true, true)] {
        let (listener, url) = bare_upstream().await;
        let server = Site::new().proxy(&url, ONE_AT_ONCE).await;
        let mut client = Some(opened_with(server.address, HELD).await);
        let mut working = next_request(&listener).await;
        drop(listener);
        if client.take_if(|_| leaves_first).is_some() {
            assert_still_held(&server).await;
        }
        working.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\nstart").await.unwrap();
        if let Some(mut client) = client {
            read_up_to(&mut client, b"start").await;
        }
        assert_eq!(rest(&mut working).await, "");
        assert_still_held(&server).await;
        let _ = if closes { working.shutdown().await } else { working.write_all(b"more").await };
        eventually(async || server.get("/", &[]).await.status == 502).await;
    }
}

#[tokio::test]
async fn an_incomplete_body_is_ended_and_keeps_its_permit_for_a_while() {
    let (listener, url) = bare_upstream().await;
    let server = Site::new().proxy(&url, ONE_AT_ONCE).await;
    let unfinished = "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\n";
    let client = opened_with(server.address, unfinished).await;
    let working = next_request(&listener).await;
    drop((client, listener));
    // As Node does, this closes at once and may work on.
    assert_eq!(rest(working).await, "");
    assert_still_held(&server).await;
    eventually(async || server.get("/", &[]).await.status == 502).await;
}

#[tokio::test]
async fn a_waiter_that_left_behind_a_long_body_is_not_forwarded() {
    let (server, upstream) = proxied(QUEUE).await;
    for (round, length) in [400_000, 5_000_000].into_iter().enumerate() {
        let _holder = opened_with(server.address, HELD).await;
        upstream.has_seen(2 * round + 1).await;
        let head = format!("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: {length}\r\n\r\n");
        let waiter = opened_with(server.address, &(head + &"x".repeat(400_000))).await;
        server.has_waiting(1).await;
        drop(waiter);
        // A turn that comes within moments is not told from an answer of Redis.
        pause(20).await;
        upstream.release(1);
        freed(&server).await;
        assert_eq!(upstream.requests(), 2 * round + 2);
    }
}

#[tokio::test]
async fn a_waiter_that_stays_has_all_of_a_long_body_forwarded() {
    let (server, upstream) = proxied(QUEUE).await;
    for mut client in Client::both(server.address).await {
        let (seen, _holder) = (upstream.requests(), opened_with(server.address, HELD).await);
        upstream.has_seen(seen + 1).await;
        let (reply, ()) = tokio::join!(client.send("POST /", &[], mebibytes(20)), async {
            server.has_waiting(1).await;
            upstream.release(1);
        });
        assert_eq!(reply.json()["length"], 20 << 20);
    }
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
