//! Clients and upstreams that take too long.

use futures_util::future::join_all;
use http_body::Frame;
use tokio::io::AsyncWriteExt;

use crate::support::*;

fn timeout(setting: &str, rules: &str) -> String {
    format!("[serve.timeouts]\n{setting}\n{rules}")
}

/// Writes a byte now and then, until the server will take no more.
async fn drip(mut stream: impl AsyncWriteExt + Unpin) {
    while stream.write_all(b"x").await.is_ok() {
        pause(50).await;
    }
}

#[tokio::test]
async fn slow_headers_are_cut_off_while_others_are_served() {
    let (server, upstream) = proxied(&timeout("header = \"2s\"", ROOMY)).await;
    let starts = ["", "GET / HTTP/1.1\r\nhost: a\r\n\r\n"]
        .map(|earlier| format!("{earlier}GET / HTTP/1.1\r\nx-slow: "));
    let slow =
        join_all(starts.iter().cycle().take(100).map(|start| opened_with(server.address, start)))
            .await;
    let silent = connect(server.address).await;
    let (_, _, served) = tokio::join!(
        soon(join_all(slow.into_iter().map(drip))),
        rest(silent),
        server.get("/", &[])
    );
    assert_eq!((served.status, upstream.requests()), (200, 51));
}

#[tokio::test]
async fn a_connection_may_rest_for_longer_than_a_header_may_take() {
    let (server, _upstream) = proxied(&timeout("header = \"1s\"", ROOMY)).await;
    let resting = Client::both(server.address).await.map(async |mut client| {
        assert_eq!(client.get("/", &[]).await.status, 200);
        pause(2500).await;
        assert_eq!(client.get("/", &[]).await.status, 200);
    });
    join_all(resting).await;
}

#[tokio::test]
async fn an_idle_connection_is_closed() {
    let (server, _upstream) = proxied(&timeout("idle = \"200ms\"\nheader = \"1h\"", ROOMY)).await;
    assert!(
        rest(opened_with(server.address, "GET / HTTP/1.1\r\nhost: a\r\n\r\n").await)
            .await
            .starts_with("HTTP/1.1 200")
    );
    let Client::Http2(sender) = Client::http2(server.address).await else { unreachable!() };
    eventually(async || sender.is_closed()).await;
}

#[tokio::test]
async fn a_body_that_drips_gets_408() {
    let (server, _upstream) = proxied(&timeout("client = \"500ms\"", ROOMY)).await;
    let stream =
        opened_with(server.address, "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 100000\r\n\r\n")
            .await;
    let (from, to) = stream.into_split();
    tokio::spawn(drip(to));
    assert!(rest(from).await.starts_with("HTTP/1.1 408"));
}

#[tokio::test]
async fn a_long_steady_upload_is_not_the_upstreams_delay() {
    let (server, _upstream) = proxied(&timeout("upstream = \"1s\"", ROOMY)).await;
    let (sender, body) = piped();
    tokio::spawn(async move {
        for _ in 0..2 {
            pause(1300).await;
            sender.send(Frame::data(vec![0; 1000].into())).unwrap();
        }
    });
    assert_eq!(
        Client::http1(server.address).await.send("POST /", &[], body).await.json()["length"],
        2000
    );
}

#[tokio::test]
async fn a_client_that_stops_reading_loses_its_permit() {
    let (server, _upstream) = proxied(&timeout("client = \"500ms\"", ONE_AT_ONCE)).await;
    for mut client in Client::both(server.address).await {
        let unread = client.start("GET /gibibyte", &[], whole("")).await.unwrap();
        assert_eq!(unread.status(), 200);
        eventually(async || server.get("/", &[]).await.status == 200).await;
        assert!(length(unread.into_body()).await.is_err());
    }
}

#[tokio::test]
async fn a_slow_upstream_is_a_504_or_a_visibly_broken_body() {
    let (server, upstream) = proxied(&timeout("upstream = \"1s\"", ROOMY)).await;
    let mut streaming = Client::http1(server.address).await;
    let events = streaming.start("GET /events", &[], whole("")).await.unwrap();

    let late = server.get("/held", &[]).await;
    assert_eq!((late.status, late.header("content-type")), (504, "application/problem+json"));
    let mut client = Client::http1(server.address).await;
    let halting = client.start("GET /halting", &[], whole("")).await.unwrap();
    assert!(soon(length(halting.into_body())).await.is_err());

    server.logged("broke off").await;

    upstream.release(3);
    assert_eq!(Reply::of(events).await.text, "firstlast");
}

#[tokio::test]
async fn a_full_server_turns_newcomers_away_and_recovers() {
    let (server, upstream) = proxied(&format!("max_connections = 2\n{ROOMY}")).await;
    let held = "GET /held HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n";
    let holders =
        [opened_with(server.address, held).await, opened_with(server.address, held).await];
    upstream.has_seen(2).await;
    assert!(rest(connect(server.address).await).await.starts_with("HTTP/1.1 503"));
    upstream.release(2);
    for holder in holders {
        assert!(rest(holder).await.ends_with("released"));
    }
    eventually(async || {
        raw(server.address, "GET / HTTP/1.1\r\nhost: a").await.starts_with("HTTP/1.1 200")
    })
    .await;
}

#[tokio::test]
async fn connections_that_only_hold_a_place_make_room() {
    let (server, _upstream) =
        proxied(&format!("max_connections = 2\n{}", timeout("header = \"1h\"", ROOMY))).await;
    let _squatters = [connect(server.address).await, opened_with(server.address, "GET / HT").await];
    eventually(async || {
        raw(server.address, "GET / HTTP/1.1\r\nhost: a").await.starts_with("HTTP/1.1 200")
    })
    .await;
}
