//! One client that takes all of a bound, beside another.

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;

use crate::support::*;

const ADMIN: &str = "admin = \"127.0.0.1:0\"\n";
const PATIENT: &str = "[serve.timeouts]\nclient = \"1h\"\n";

/// The status that a client at another address gets.
async fn other_client(server: &Server) -> u16 {
    let stream = connect_from([127, 0, 0, 2], server.address).await;
    Client::over(stream, server.address, false).await.get("/", &[]).await.status
}

#[tokio::test]
async fn the_client_with_most_connections_gives_way() {
    let (server, upstream) = proxied(&format!("{ADMIN}max_connections = 3\n{ROOMY}")).await;
    let mut holders = Vec::new();
    for count in 1..=3 {
        let held = "GET /held HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n";
        holders.push(opened_with(server.address, held).await);
        upstream.has_seen(count).await;
    }
    assert!(rest(connect(server.address).await).await.starts_with("HTTP/1.1 503"));
    assert_eq!(other_client(&server).await, 200);

    upstream.release(3);
    let answers = join_all(holders.into_iter().map(rest)).await;
    assert_eq!(
        Vec::from_iter(answers.iter().map(|it| it.ends_with("released"))),
        [true, true, false]
    );
    assert_has(&server.logged("gave way").await, "serve.max_connections");
    assert_eq!(server.metric("given_way_total{bound=\"connections\"}").await, 2);
}

#[tokio::test]
async fn the_client_with_most_upstream_connections_gives_way() {
    let (server, upstream) = proxied(&format!("max_connections = 3\n{ROOMY}")).await;
    let Client::Http2(sender) = Client::http2(server.address).await else { unreachable!() };
    let call = || {
        let mut client = Client::Http2(sender.clone());
        tokio::spawn(async move { client.get("/held", &[]).await.status })
    };
    let calls = [call(), call(), call()];
    upstream.has_seen(3).await;
    assert_eq!(call().await.unwrap(), 503);
    assert_eq!(other_client(&server).await, 200);

    upstream.release(3);
    let mut statuses = Vec::from_iter(join_all(calls).await.into_iter().flatten());
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 503]);
}

#[tokio::test]
async fn cancelled_calls_open_only_a_few_upstream_connections() {
    let (server, upstream) =
        proxied(&format!("workers = 1\nupstream_protocol = \"http2\"\n{ROOMY}")).await;
    let Client::Http2(sender) = Client::http2(server.address).await else { unreachable!() };
    for count in 1..=20 {
        let mut client = Client::Http2(sender.clone());
        let call = tokio::spawn(async move { client.get("/held", &[]).await });
        upstream.has_seen(count).await;
        if count % 2 == 0 {
            call.abort();
            pause(20).await;
        }
    }
    assert!(upstream.connections() <= 3, "{}", upstream.connections());
}

#[tokio::test]
async fn a_proxys_http2_connection_is_not_idle_while_its_clients_are_served() {
    let (server, upstream) = proxied(&format!("max_connections = 1\n{TRUSTING}{ROOMY}")).await;
    let mut proxy = Client::http2(server.address).await;
    let (reply, ()) =
        tokio::join!(proxy.get("/held", &[("x-forwarded-for", "192.0.2.1")]), async {
            // Longer than a connection must rest.
            pause(1200).await;
            let newcomer = connect_from([127, 0, 0, 2], server.address).await;
            assert!(rest(newcomer).await.starts_with("HTTP/1.1 503"));
            upstream.release(1);
        });
    assert_eq!(reply.status, 200);
}

#[tokio::test]
async fn the_admin_listener_is_shared_too() {
    let (server, _upstream) = proxied(&format!("{ADMIN}{ROOMY}")).await;
    let stalled = "POST /api/reset HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\ncontent-length: 9\r\n\r\n";
    let mut squatters = Vec::new();
    for _ in 0..120 {
        squatters.push(connect_from([127, 0, 0, 2], server.admin()).await);
        let _ = squatters.last_mut().unwrap().write_all(stalled.as_bytes()).await;
    }
    assert_eq!(get(server.admin(), "/healthz", &[]).await.status, 200);
}

#[tokio::test]
async fn behind_a_proxy_only_the_heaviest_clients_streams_give_way() {
    let queue = "[policies]\nglobal = { concurrency = 1, queue = 100 }";
    let (server, upstream) =
        proxied(&format!("{ADMIN}max_buffered_bytes = 16777216\n{TRUSTING}{queue}")).await;
    let Client::Http2(sender) = Client::http2(server.address).await else { unreachable!() };
    let call = |client, bytes| {
        let (mut proxy, (open, body)) = (Client::Http2(sender.clone()), piped());
        open.send(http_body::Frame::data(vec![0; bytes].into())).unwrap();
        tokio::spawn(async move {
            let answer = proxy.start("POST /held", &[("x-forwarded-for", client)], body).await;
            drop(open);
            answer.is_ok_and(|it| it.status() == 200)
        })
    };
    let light = call("192.0.2.1", 20_000);
    upstream.has_seen(1).await;
    let _heavy = [(); 80].map(|()| call("192.0.2.2", 20_000));

    assert_has(&server.logged("serve.max_buffered_bytes").await, "192.0.2.2");
    // The count is over the bound from when memory is taken until a stream has given way for it.
    eventually(async || server.metric("bound_used{bound=\"memory\"}").await <= 16 << 20).await;
    upstream.release(100);
    assert!(soon(light).await.unwrap());
}

#[tokio::test]
async fn refusals_that_are_never_read_give_way() {
    let (server, _upstream) =
        proxied(&format!("{ADMIN}max_buffered_bytes = 16777216\n{PATIENT}{ONE_AN_HOUR}")).await;
    assert_eq!(server.get("/", &[]).await.status, 200);
    // No window, then GET http://a/ on every stream.
    let mut start = http2_preface(&[0, 4, 0, 0, 0, 0]);
    start.extend((1..500).step_by(2).flat_map(|id| frame(1, 5, id, b"\x82\x86\x84\x01\x01a")));
    let mut hoards = Vec::new();
    for _ in 0..4 {
        hoards.push(connect(server.address).await);
        hoards.last_mut().unwrap().write_all(&start).await.unwrap();
    }
    server.logged("serve.max_buffered_bytes").await;
    assert_eq!(other_client(&server).await, 200);
    // The rest are reset long before `timeouts.client`.
    eventually(async || server.metric("bound_used{bound=\"memory\"}").await < 4 << 20).await;
}

#[tokio::test]
async fn a_waiting_body_that_is_spread_among_other_frames_counts_for_what_it_keeps_alive() {
    let queue = "[policies]\nglobal = { concurrency = 1, queue = 1 }";
    let (server, upstream) = proxied(&format!("{ADMIN}{queue}")).await;
    let _holder = opened_with(server.address, "GET /held HTTP/1.1\r\nhost: a\r\n\r\n").await;
    upstream.has_seen(1).await;
    // POST http://a/, whose 50 kB of body lie among 3 MB of a type of frame that is ignored.
    let mut start = [http2_preface(&[]), frame(1, 4, 1, b"\x83\x86\x84\x01\x01a")].concat();
    start.extend([frame(0, 0, 1, &[0; 256]), frame(99, 0, 0, &[0; 16_000])].concat().repeat(200));
    let mut waiter = connect(server.address).await;
    waiter.write_all(&start).await.unwrap();

    let used = async || server.metric("bound_used{bound=\"memory\"}").await;
    eventually(async || used().await > 2 << 20).await;
    waiter.write_all(&frame(3, 0, 1, &[0, 0, 0, 8])).await.unwrap();
    eventually(async || used().await < 1 << 20).await;
}

#[tokio::test]
async fn a_refused_body_that_never_comes_keeps_no_connection() {
    let (server, _upstream) = proxied(&format!("{PATIENT}{ONE_AN_HOUR}")).await;
    assert_eq!(server.get("/", &[]).await.status, 200);
    let stalled =
        opened_with(server.address, "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\n");
    assert!(rest(stalled.await).await.starts_with("HTTP/1.1 429"));
}

#[tokio::test]
async fn a_stalled_log_holds_up_neither_requests_nor_the_exit() {
    let (mut server, _upstream) = proxied(ONE_AN_HOUR).await;
    server.stall_log();
    for status in [200, 429, 429, 429] {
        assert_eq!(server.get("/", &[]).await.status, status);
    }
    assert_eq!(other_client(&server).await, 200);
    server.signal(rustix::process::Signal::TERM);
    assert_eq!(server.exit_status().await, Some(0));
}
