//! Clients and upstreams that take too long.

use futures_util::future::join_all;
use http_body::Frame;
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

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

/// An HTTP/2 connection that only pings. The task ends when the server closes it.
async fn pinger(server: &Server) -> tokio::task::JoinHandle<()> {
    let mut stream = connect(server.address).await;
    stream.write_all(&http2_preface(&[])).await.unwrap();
    tokio::spawn(async move {
        while stream.write_all(&frame(6, 0, 0, b"anybody?")).await.is_ok()
            && stream.read(&mut [0; 1024]).await.is_ok_and(|count| count > 0)
        {
            pause(50).await;
        }
    })
}

#[tokio::test]
async fn pings_do_not_keep_a_connection() {
    let (idling, _upstream) = proxied(&timeout("idle = \"300ms\"", ROOMY)).await;
    let (full, _upstream) = proxied(&format!("max_connections = 1\n{ROOMY}")).await;
    let (idler, _squatter) = (pinger(&idling).await, pinger(&full).await);
    eventually(async || {
        raw(full.address, "GET / HTTP/1.1\r\nhost: a").await.starts_with("HTTP/1.1 200")
    })
    .await;
    soon(idler).await.unwrap();
}

#[tokio::test]
async fn the_tail_of_an_http2_response_keeps_its_connection() {
    let (server, upstream) = proxied(&timeout("idle = \"500ms\"", ROOMY)).await;
    upstream.publish(&"~".repeat(16));
    let mut stream = connect(server.address).await;
    // A window of one byte, then GET http://a/document.
    let start =
        [http2_preface(&[0, 4, 0, 0, 0, 1]), frame(1, 5, 1, b"\x82\x86\x01\x01a\x04\x09/document")];
    stream.write_all(&start.concat()).await.unwrap();
    for _ in 0..15 {
        pause(100).await;
        stream.write_all(&frame(8, 0, 1, &1_u32.to_be_bytes())).await.unwrap();
    }
    assert_has(&rest(stream).await, "\0\0\x01\0\x01\0\0\0\x01~");
}

#[tokio::test]
async fn the_tail_of_an_http2_response_is_waited_for_in_a_drain() {
    let (server, upstream) = proxied(ROOMY).await;
    upstream.publish(&"~~");
    let mut stream = connect(server.address).await;
    let start =
        [http2_preface(&[0, 4, 0, 0, 0, 1]), frame(1, 5, 1, b"\x82\x86\x01\x01a\x04\x09/document")];
    stream.write_all(&start.concat()).await.unwrap();
    read_up_to(&mut stream, &frame(0, 0, 1, b"~")).await;
    server.signal(Signal::TERM);
    // Longer than a connection at rest is given.
    pause(2500).await;
    stream.write_all(&frame(8, 0, 1, &1_u32.to_be_bytes())).await.unwrap();
    read_up_to(&mut stream, &frame(0, 1, 1, b"~")).await;
}

#[tokio::test]
async fn a_grpc_stream_that_is_not_read_is_reset_while_its_request_is_open() {
    let (server, _upstream) = proxied(&timeout("client = \"300ms\"", ROOMY)).await;
    let mut stream = connect(server.address).await;
    // No window, then POST http://a/mirror with a content type, and a first byte.
    let head = b"\x83\x86\x01\x01a\x04\x07/mirror\x0f\x10\x10application/grpc";
    let start = [http2_preface(&[0, 4, 0, 0, 0, 0]), frame(1, 4, 1, head), frame(0, 0, 1, b"x")];
    stream.write_all(&start.concat()).await.unwrap();
    let reset = frame(3, 0, 1, &[0; 4]);
    read_up_to(&mut stream, &reset[..9]).await;
}

/// Reads 400 kB a second for two seconds, and then as fast as it can.
#[cfg(target_os = "linux")]
async fn sip(stream: &mut tokio::net::TcpStream, mebibytes: usize) {
    socket2::SockRef::from(&*stream).set_recv_buffer_size(64 * 1024).unwrap();
    let mut buffer = vec![0; mebibytes << 20];
    let (slowly, quickly) = buffer.split_at_mut(40 * 20_000);
    for piece in slowly.chunks_mut(20_000) {
        pause(50).await;
        soon(stream.read_exact(piece)).await.unwrap();
    }
    soon(stream.read_exact(quickly)).await.unwrap();
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_client_that_reads_slowly_is_not_cut_off() {
    let (server, _upstream) = proxied(&timeout("client = \"1s\"", ROOMY)).await;
    sip(&mut opened_with(server.address, "GET /gibibyte HTTP/1.1\r\nhost: a\r\n\r\n").await, 12)
        .await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_upstream_that_reads_slowly_is_not_cut_off() {
    let (listener, url) = bare_upstream().await;
    let server = Site::new().proxy(&url, &timeout("upstream = \"1s\"", ROOMY)).await;
    let mut client = Client::http1(server.address).await;
    let (reply, _open) = tokio::join!(client.send("PUT /", &[], whole(vec![0; 12 << 20])), async {
        let mut stream = next_request(&listener).await;
        sip(&mut stream, 12).await;
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
        stream
    });
    assert_eq!(reply.status, 204);
}

/// Linux ignores a connection for which the listener's backlog has no room.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_upstream_that_never_accepts_is_a_504() {
    let (socket, address) = closed_port();
    let _listener = socket.listen(0).unwrap();
    let _backlog = connect(address).await;
    let config = timeout("connect = \"200ms\"", ROOMY);
    let server = Site::new().proxy(&format!("http://{address}"), &config).await;
    assert_eq!(server.get("/", &[]).await.status, 504);
    assert_has(&server.logged("the upstream failed").await, "serve.timeouts.connect");
}
