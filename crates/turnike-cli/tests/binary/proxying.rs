use futures_util::future::join_all;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::support::*;

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";

#[tokio::test]
async fn a_limit_and_an_upstream_are_enough() {
    let upstream = Upstream::start().await;
    let server = Site::new()
        .serve(&["--upstream", &upstream.url, "--limit", "2/1h", "--listen", "127.0.0.1:0"])
        .await;

    let first = server.get("/a%2Fb/../c?q=1&r=%20", &[]).await;
    assert_eq!(first.json()["target"], "/a%2Fb/../c?q=1&r=%20");
    assert_eq!(
        (first.header("x-ratelimit-limit"), first.header("x-ratelimit-remaining")),
        ("2", "1")
    );
    assert_eq!(server.get("/", &[]).await.status, 200);
    let refused = server.get("/?token=hunter2", &[]).await;
    assert_eq!((refused.status, refused.header("content-type")), (429, "application/problem+json"));
    assert!(refused.header("retry-after").parse::<u32>().unwrap() > 3500);
    assert_eq!(upstream.requests(), 2);
    assert!(!server.logged("request refused").await.contains("hunter2"));
}

#[tokio::test]
async fn exactly_the_limit_passes_over_many_connections_and_workers() {
    let (server, upstream) =
        proxied("workers = 4\n[policies]\nglobal = { sliding = \"1000/1h\" }").await;
    let statuses = join_all((0..64).map(|_| async {
        let (mut client, mut statuses) = (Client::http1(server.address).await, Vec::new());
        for _ in 0..40 {
            statuses.push(client.get("/", &[]).await.status);
        }
        statuses
    }));
    let statuses = statuses.await.concat();
    let count = |status| statuses.iter().filter(|it| **it == status).count();
    assert_eq!((upstream.requests(), count(200), count(429)), (1000, 1000, 1560));
}

#[tokio::test]
async fn upstream_connections_are_kept() {
    let (server, upstream) = proxied(&format!("workers = 1\n{ROOMY}")).await;
    for _ in 0..20 {
        assert_eq!(server.get("/", &[]).await.status, 200);
    }
    assert_eq!(upstream.connections(), 1);
}

#[tokio::test]
async fn hop_by_hop_headers_stop_here() {
    let (server, _upstream) = proxied(ROOMY).await;
    let headers = [
        ("host", "api.test"),
        ("connection", "keep-alive, X-Hop"),
        ("x-hop", "1"),
        ("keep-alive", "timeout=5"),
        ("proxy-authorization", "Basic eDp5"),
        ("te", "gzip, trailers"),
        ("accept", "a"),
        ("accept", "b"),
    ];
    let expected = json!({
        "host": "api.test",
        "accept": "a|b",
        "te": "trailers",
        "x-forwarded-for": "127.0.0.1",
        "x-forwarded-host": "api.test",
        "x-forwarded-proto": "http",
    });
    assert_eq!(server.get("/", &headers).await.json()["headers"], expected);

    let reply = server.get("/private", &[]).await;
    assert_eq!(
        [reply.header("x-hop"), reply.header("keep-alive"), reply.header("connection")],
        [""; 3]
    );
}

#[tokio::test]
async fn a_trusted_proxy_names_the_client_and_its_headers_go_on() {
    let (server, _upstream) = proxied(&format!("{TRUSTING}{ONE_AN_HOUR}")).await;
    let headers = [
        ("x-forwarded-for", "198.51.100.1"),
        ("x-forwarded-for", "203.0.113.7"),
        ("x-forwarded-proto", "https"),
    ];
    let seen = &server.get("/", &headers).await.json()["headers"];
    assert_eq!(seen["x-forwarded-for"], "198.51.100.1, 203.0.113.7, 127.0.0.1");
    assert_eq!(seen["x-forwarded-proto"], "https");
    assert_eq!(server.get("/", &[("x-forwarded-for", "203.0.113.7")]).await.status, 429);
    assert_eq!(server.get("/", &[("x-forwarded-for", "203.0.113.8")]).await.status, 200);
}

#[tokio::test]
async fn http2_is_translated_for_an_http1_upstream() {
    let (server, _upstream) = proxied(ROOMY).await;
    let mut client = Client::http2(server.address).await;
    let seen =
        client.send("GET /a?b", &[("cookie", "a=1"), ("cookie", "b=2")], mebibytes(1)).await.json();
    assert_eq!((&seen["version"], &seen["target"]), (&json!("HTTP/1.1"), &json!("/a?b")));
    assert_eq!(
        (&seen["headers"]["host"], &seen["headers"]["cookie"]),
        (&json!("api.test"), &json!("a=1; b=2"))
    );
    assert_eq!(seen["length"], 1 << 20);
}

#[tokio::test]
async fn the_upstream_can_get_http2_and_its_own_name() {
    let (server, upstream) = proxied(&format!(
        "upstream_protocol = \"http2\"\npreserve_host = false\nworkers = 1\n{ROOMY}"
    ))
    .await;
    for seen in join_all((0..10).map(|_| server.get("/a", &[]))).await {
        assert_eq!(seen.json()["target"], format!("{}/a", upstream.url));
        assert_eq!(seen.json()["version"], "HTTP/2.0");
    }
    assert_eq!(upstream.connections(), 1);
}

#[tokio::test]
async fn old_and_unusual_requests_pass() {
    let (server, _upstream) = proxied(ROOMY).await;
    assert_has(&raw(server.address, "GET /old HTTP/1.0").await, r#""target":"/old""#);
    assert_has(&raw(server.address, "OPTIONS * HTTP/1.1\r\nhost: a").await, r#""target":"*""#);
    let head = raw(server.address, "HEAD /document HTTP/1.1\r\nhost: a").await;
    assert!(head.starts_with("HTTP/1.1 200") && head.ends_with("\r\n\r\n"), "{head}");
    let expecting = "PUT / HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 2\r\nconnection: close\r\n\r\nhi";
    assert_has(&rest(opened_with(server.address, expecting).await).await, r#""length":2"#);
}

#[tokio::test]
async fn a_dead_upstream_is_a_502_that_names_nothing_inside() {
    let (_port, address) = closed_port();
    let server = Site::new()
        .proxy(
            &format!("http://{address}"),
            "[policies]\nglobal = { fixed = \"1/1h\", refund_on = [\"5xx\"] }",
        )
        .await;
    for _ in 0..2 {
        let reply = server.get("/", &[]).await;
        assert_eq!((reply.status, reply.header("content-type")), (502, "application/problem+json"));
        assert_eq!(reply.json()["status"], 502);
        assert!(!reply.text.contains("127.0.0.1"));
    }
    assert_has(&server.logged("the upstream failed").await, "refused");
}

#[tokio::test]
async fn only_an_idempotent_request_is_sent_twice() {
    let (url, seen) = scripted(&[OK, "", OK, ""]).await;
    let server = Site::new().proxy(&url, ROOMY).await;
    let mut client = Client::http1(server.address).await;
    assert_eq!(client.get("/1", &[]).await.status, 200);
    assert_eq!(client.get("/2", &[]).await.status, 200);
    assert_eq!(client.send("POST /3", &[], whole("")).await.status, 502);
    assert_eq!(client.get("/4", &[]).await.status, 502);
    let expected =
        ["GET /1", "GET /2", "GET /2", "POST /3", "GET /4"].map(|line| format!("{line} HTTP/1.1"));
    assert_eq!(*seen.lock(), expected);
}

#[tokio::test]
async fn oversized_headers_get_431() {
    let (server, upstream) = proxied(ROOMY).await;
    let (large, huge) = ("x".repeat(30_000), "x".repeat(40_000));
    for mut client in Client::both(server.address).await {
        assert_eq!(client.get("/document", &[("x-pad", &large[..15_000])]).await.status, 200);
        assert_eq!(client.get("/document", &[("x-pad", &huge)]).await.status, 431);
    }
    assert_eq!(server.get("/document", &[("x-pad", &large)]).await.status, 200);
    let flood = format!("GET / HTTP/1.1\r\nhost: a\r\nx-pad: {}", "x".repeat(8 << 20));
    assert!(raw(server.address, &flood).await.starts_with("HTTP/1.1 431"));
    assert_eq!(upstream.requests(), 3);
}

#[tokio::test]
async fn a_client_that_sends_all_before_it_reads_still_sees_its_429() {
    let (server, _upstream) = proxied(ONE_AN_HOUR).await;
    server.get("/", &[]).await;
    let size = 32 << 20;
    let upload =
        format!("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: {size}\r\n\r\n{}", "x".repeat(size));
    let response = rest(opened_with(server.address, &upload).await).await;
    assert!(response.starts_with("HTTP/1.1 429"));
    assert_has(&response, "connection: close");
}

#[tokio::test]
async fn a_small_refused_body_costs_no_connection() {
    let (server, _upstream) = proxied(ONE_AN_HOUR).await;
    let head = "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 4\r\n\r\n";
    let mut stream = connect(server.address).await;
    for piece in [head, "body", head, "body", head, "body"] {
        stream.write_all(piece.as_bytes()).await.unwrap();
        pause(50).await;
    }
    stream
        .write_all(head.replace("host", "expect: 100-continue\r\nhost").as_bytes())
        .await
        .unwrap();
    let responses = rest(stream).await;
    let count = |part| responses.matches(part).count();
    assert_eq!(
        [count("HTTP/1.1 429"), count("HTTP/1.1 100"), count("connection: close")],
        [3, 0, 1]
    );
}

#[tokio::test]
async fn listed_origins_can_read_refusals_and_the_upstream_keeps_its_say() {
    let config =
        "cors_origins = [\"https://App.example.com/\"]\n[policies]\nglobal = { fixed = \"2/1h\" }";
    let (server, _upstream) = proxied(config).await;
    let listed = [("origin", "https://app.example.com")];
    assert_eq!(server.get("/", &listed).await.header("access-control-allow-origin"), "");
    assert_has(
        server.get("/shared", &listed).await.header("access-control-expose-headers"),
        "x-ratelimit-remaining",
    );

    let refused = server.get("/", &listed).await;
    assert_eq!((refused.status, refused.header("access-control-allow-origin")), (429, listed[0].1));
    assert_eq!(refused.header("vary"), "origin");
    assert_has(refused.header("access-control-expose-headers"), "retry-after");
    let other = server.get("/", &[("origin", "https://app.example.com.example.net")]).await;
    assert_eq!((other.status, other.header("access-control-allow-origin")), (429, ""));
}

#[tokio::test]
async fn a_page_can_read_why_its_rpc_was_refused() {
    let config = "cors_origins = [\"*\"]\n[policies]\nglobal = { fixed = \"1/1h\" }";
    let (server, _upstream) = proxied(config).await;
    assert_eq!(server.get("/", &[]).await.status, 200);
    let call = async |content_type| {
        let headers = [("origin", "https://app.example.com"), ("content-type", content_type)];
        Client::http1(server.address).await.send("POST /a.B/C", &headers, whole("")).await
    };
    let grpc_web = call("application/grpc-web+proto").await;
    let exposed = format!(
        "{:?}",
        grpc_web.headers.get_all("access-control-expose-headers").iter().collect::<Vec<_>>()
    );
    for name in ["grpc-status", "grpc-message", "grpc-retry-pushback-ms"] {
        assert!(grpc_web.headers.contains_key(name) && exposed.contains(name), "{name}");
    }
    let connect = call("application/proto").await;
    assert_eq!(connect.header("access-control-allow-origin"), "*");
    assert_eq!(connect.json()["code"], "resource_exhausted");
}

#[tokio::test]
async fn an_early_answer_to_an_upload_arrives() {
    let (listener, url) = bare_upstream().await;
    let server = Site::new().proxy(&url, ROOMY).await;
    tokio::spawn(async move {
        loop {
            let mut stream = next_request(&listener).await;
            let answer = b"HTTP/1.1 413 Content Too Large\r\ncontent-length: 3\r\n\r\nbig";
            tokio::io::AsyncWriteExt::write_all(&mut stream, answer).await.unwrap();
        }
    });
    for _ in 0..15 {
        for mut client in Client::both(server.address).await {
            let reply = client.send("POST /", &[], mebibytes(5)).await;
            assert_eq!((reply.status, reply.text.as_str()), (413, "big"));
        }
    }
}

#[tokio::test]
async fn own_answers_to_head_have_a_length_and_no_body() {
    let (_port, closed) = closed_port();
    let config = format!("admin = \"127.0.0.1:0\"\n{ONE_AN_HOUR}");
    let server = Site::new().proxy(&format!("http://{closed}"), &config).await;
    let checker = Site::with(&format!("[serve]\nforward_auth = \"127.0.0.1:0\"\n{TRUSTING}"));
    let checker = checker.serve(&[]).await;
    for (address, status) in [
        (server.address, 502),
        (server.address, 429),
        (server.admin(), 200),
        (checker.address, 404),
    ] {
        let reply = Client::http2(address).await.send("HEAD /healthz", &[], whole("")).await;
        assert_eq!((reply.status, reply.text.as_str()), (status, ""));
        assert!(reply.header("content-length").parse::<u32>().unwrap() > 0);
    }
}

#[tokio::test]
async fn a_head_past_a_limit_is_told_the_limit() {
    let (server, upstream) = proxied(&format!("max_header_bytes = 80000\n{ROOMY}")).await;
    for (path, headers, status, limit) in [
        ("", format!("x: {}", "a".repeat(90_000)), "431", "80000 bytes (max_header_bytes)"),
        ("", ["x: a"; 101].join("\r\n"), "431", "100 headers"),
        (&"a".repeat(70_000), "x: a".into(), "414", "65534 bytes"),
    ] {
        let reply =
            raw(server.address, &format!("GET /{path} HTTP/1.1\r\nhost: a\r\n{headers}")).await;
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{reply}");
        assert_has(&reply, limit);
    }
    assert_eq!(upstream.requests(), 0);
}
