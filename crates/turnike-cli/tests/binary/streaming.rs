use futures_util::{SinkExt, StreamExt, future::join_all};
use http::HeaderMap;
use http_body::Frame;
use tokio_tungstenite::{client_async, tungstenite::Message};

use crate::support::*;

fn trailers(name: &'static str, value: &str) -> Frame<bytes::Bytes> {
    Frame::trailers(HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]))
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_gibibyte_each_way_takes_little_memory() {
    let (server, _upstream) = proxied(&format!("workers = 2\n{ROOMY}")).await;
    let mut client = Client::http1(server.address).await;
    let uploaded = client.start("PUT /", &[], mebibytes(1024)).await.unwrap();
    assert_eq!(Reply::of(uploaded).await.json()["length"], 1 << 30);
    let download = client.start("GET /gibibyte", &[], whole("")).await.unwrap();
    // A proxy without back-pressure would fill up meanwhile.
    pause(1000).await;
    assert_eq!(length(download.into_body()).await.unwrap(), 1 << 30);
    assert!(server.peak_memory_bytes() < 50_000_000, "{}", server.peak_memory_bytes());
}

#[tokio::test]
async fn bodies_flow_both_ways_at_once_with_their_trailers() {
    let (server, _upstream) = proxied(ROOMY).await;
    for mut client in Client::both(server.address).await {
        let (sender, body) = piped();
        let headers = [("te", "trailers"), ("trailer", "x-sum")];
        let mut response = soon(client.start("POST /mirror", &headers, body)).await.unwrap();
        for word in ["one", "two"] {
            sender.send(Frame::data(word.into())).unwrap();
            assert_eq!(next_data(response.body_mut()).await, word);
        }
        sender.send(trailers("x-sum", "3")).unwrap();
        assert_eq!(Reply::of(response).await.trailers["x-sum"], "3");
    }
}

#[tokio::test]
async fn grpc_goes_over_http2_and_is_refused_in_its_own_terms() {
    let (server, _upstream) = proxied("[policies]\nglobal = { fixed = \"2/1h\" }").await;
    let mut client = Client::http2(server.address).await;
    assert_eq!(client.send("POST /a.B/C", &GRPC, whole("x")).await.json()["version"], "HTTP/2.0");

    let (sender, body) = piped();
    sender.send(Frame::data("message".into())).unwrap();
    sender.send(trailers("grpc-status", "0")).unwrap();
    let reply = client.send("POST /mirror", &GRPC, body).await;
    assert_eq!(
        (reply.text.as_str(), reply.trailers["grpc-status"].as_bytes()),
        ("message", &b"0"[..])
    );

    let refused = client.send("POST /a.B/C", &GRPC, whole("x")).await;
    assert_eq!((refused.status, refused.header("grpc-status")), (200, "8"));
}

#[tokio::test]
async fn an_event_stream_arrives_as_it_is_sent_and_holds_its_permit() {
    let (server, upstream) = proxied(ONE_AT_ONCE).await;
    let mut client = Client::http1(server.address).await;
    let mut events = client.start("GET /events", &[], whole("")).await.unwrap();
    assert_eq!(next_data(events.body_mut()).await, "first");
    assert_eq!(server.get("/", &[]).await.status, 429);
    upstream.release(1);
    assert_eq!(Reply::of(events).await.text, "last");
    assert_eq!(server.get("/", &[]).await.status, 200);
}

#[tokio::test]
async fn a_websocket_is_carried_and_holds_its_permit() {
    let (server, _upstream) =
        proxied(&format!("[serve.timeouts]\nidle = \"200ms\"\n{ONE_AT_ONCE}")).await;
    let (mut socket, _) =
        client_async("ws://api.test/socket", connect(server.address).await).await.unwrap();
    for message in [Message::text("hello"), Message::binary(vec![7; 1 << 20])] {
        socket.send(message.clone()).await.unwrap();
        assert_eq!(soon(socket.next()).await.unwrap().unwrap(), message);
        pause(400).await;
    }
    assert_eq!(server.get("/", &[]).await.status, 429);
    drop(socket);
    eventually(async || server.get("/", &[]).await.status == 200).await;
}

#[tokio::test]
async fn a_silent_websocket_is_closed() {
    let (server, _upstream) =
        proxied(&format!("[serve.timeouts]\nstream = \"300ms\"\n{ROOMY}")).await;
    let (mut socket, _) =
        client_async("ws://api.test/socket", connect(server.address).await).await.unwrap();
    assert!(soon(socket.next()).await.unwrap().is_err());
}

#[tokio::test]
async fn a_grpc_stream_may_be_quiet_before_its_first_message() {
    let timeouts = "[serve.timeouts]\nupstream = \"100ms\"\nstream = \"2s\"\n";
    let (server, upstream) = proxied(&format!("{timeouts}{ROOMY}")).await;
    let mut client = Client::http2(server.address).await;
    let (reply, ()) = tokio::join!(client.send("POST /held", &GRPC, whole("x")), async {
        upstream.has_seen(1).await;
        pause(400).await;
        upstream.release(1);
    });
    assert_eq!(reply.text, "released");
    assert_eq!(client.send("POST /held", &GRPC, whole("x")).await.status, 504);
}

#[tokio::test]
async fn a_stream_lasts_while_either_half_moves() {
    let timeouts = ["client", "upstream", "stream"].map(|key| format!("{key} = \"700ms\"\n"));
    let (server, _upstream) =
        proxied(&format!("[serve.timeouts]\n{}{ROOMY}", timeouts.concat())).await;
    let open = async |line, headers| {
        let (mut client, (sender, body)) = (Client::http2(server.address).await, piped());
        (sender, soon(client.start(line, headers, body)).await.unwrap())
    };
    let cases = [&GRPC[..], &[]].map(async |headers| {
        let downwards = async {
            let (_silent, response) = open("POST /ticking", headers).await;
            assert_eq!(Reply::of(response).await.text, ".".repeat(15));
        };
        let upwards = async {
            let (sender, response) = open("POST /tally", headers).await;
            for _ in 0..15 {
                pause(100).await;
                sender.send(Frame::data(vec![0; 100].into())).unwrap();
            }
            drop(sender);
            assert_eq!(Reply::of(response).await.text, "1500");
        };
        let neither = async {
            let (_silent, response) = open("POST /mirror", headers).await;
            assert!(soon(length(response.into_body())).await.is_err());
        };
        tokio::join!(downwards, upwards, neither);
    });
    join_all(cases).await;
}

#[tokio::test]
async fn a_queued_request_keeps_its_body() {
    let (server, upstream) =
        proxied("admin = \"127.0.0.1:0\"\n[policies]\nglobal = { concurrency = 1, queue = 1 }")
            .await;
    let _holder = opened_with(server.address, "GET /held HTTP/1.1\r\nhost: a\r\n\r\n").await;
    upstream.has_seen(1).await;
    let mut client = Client::http1(server.address).await;
    let (queued, ()) = tokio::join!(client.send("POST /", &[], mebibytes(4)), async {
        server.has_waiting(1).await;
        upstream.release(1);
    });
    assert_eq!(queued.json()["length"], 4 << 20);
}

#[tokio::test]
async fn every_request_of_a_burst_on_one_connection_arrives_whole() {
    let (server, _upstream) = proxied(ROOMY).await;
    let Client::Http2(sender) = Client::http2(server.address).await else { unreachable!() };
    let calls = (0..240).map(async |size| {
        let body = "x".repeat(size * 50);
        let reply =
            Client::Http2(sender.clone()).send("POST /mirror", &[], whole(body.clone())).await;
        assert_eq!(reply.text, body);
    });
    futures_util::future::join_all(calls).await;
}
