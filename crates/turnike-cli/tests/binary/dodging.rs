//! The upstream gets the request that the limiter judged, and no other.

use serde_json::json;

use crate::support::*;

const LOGIN: &str = "[policies]\nlogin = { fixed = \"1/1h\" }\n[routes]\n\"/login\" = \"login\"\n";

#[tokio::test]
async fn a_client_cannot_speak_as_a_proxy() {
    let (server, _upstream) =
        proxied(&format!("[clients]\nforwarded_header = \"cf-connecting-ip\"\n{ONE_AN_HOUR}"))
            .await;
    let names = [
        "x-forwarded-for",
        "x_forwarded_for",
        "x-forwarded-proto",
        "x-forwarded-host",
        "x-forwarded-prefix",
        "forwarded",
        "x-real-ip",
        "x-original-url",
        "cf-connecting-ip",
        "cf_connecting_ip",
    ];
    let forged = |value| [&names.map(|name| (name, value))[..], &[("host", "api.test")]].concat();
    let expected = json!({
        "host": "api.test",
        "x-forwarded-for": "127.0.0.1",
        "x-forwarded-host": "api.test",
        "x-forwarded-proto": "http",
    });
    assert_eq!(server.get("/", &forged("203.0.113.7")).await.json()["headers"], expected);
    assert_eq!(server.get("/", &forged("203.0.113.8")).await.status, 429);
}

#[tokio::test]
async fn connection_cannot_remove_a_header_that_a_limit_counts_by() {
    let rules = "allow = [\"127.0.0.1\"]\n[policies]\nglobal = { fixed = \"1/1h\", per = [\"ip\", \"header:x-tenant\"] }";
    let (server, _upstream) = proxied(&format!("{TRUSTING}{rules}")).await;
    let headers = [
        ("x-forwarded-for", "203.0.113.7"),
        ("x-tenant", "acme"),
        ("connection", "x-forwarded-for, x-tenant, host"),
    ];
    let seen = &server.get("/", &headers).await.json()["headers"];
    assert_eq!(
        (&seen["x-tenant"], &seen["x-forwarded-for"]),
        (&json!("acme"), &json!("203.0.113.7, 127.0.0.1"))
    );
    assert_eq!(server.get("/", &headers[..2]).await.status, 429);
}

#[tokio::test]
async fn a_credential_has_one_reading() {
    let upstream = Upstream::start().await;
    let config = format!(
        "[serve.api_keys]\nfile = \"keys.toml\"\n[serve.jwt]\nsecret_env = \"SECRET\"\n{ROOMY}"
    );
    let server = Site::new()
        .file("keys.toml", "")
        .variable("SECRET", "s")
        .proxy(&upstream.url, &config)
        .await;
    for name in ["x-api-key", "authorization"] {
        assert_eq!(server.get("/", &[(name, "one"), (name, "other")]).await.status, 400);
    }
    assert_eq!(upstream.requests(), 0);
    let seen =
        &server.get("/", &[("x_api_key", "one"), ("x_other", "kept")]).await.json()["headers"];
    assert_eq!((&seen["x_api_key"], &seen["x_other"]), (&json!(null), &json!("kept")));
}

#[tokio::test]
async fn an_absolute_target_is_its_path_on_the_one_upstream() {
    let (server, upstream) = proxied(LOGIN).await;
    let first =
        raw(server.address, "GET http://other.test/login?a HTTP/1.1\r\nhost: api.test").await;
    assert_has(&first, r#""target":"/login?a""#);
    assert_has(&first, r#""host":"other.test""#);
    assert_eq!(server.get("/login", &[]).await.status, 429);
    assert_has(
        &raw(server.address, "GET http://other.test?a HTTP/1.1\r\nhost: a").await,
        r#""target":"/?a""#,
    );
    assert_eq!(upstream.requests(), 2);
}

#[tokio::test]
async fn ambiguous_requests_never_reach_the_upstream() {
    let (server, upstream) = proxied(LOGIN).await;
    for (lines, status) in [
        ("GET login HTTP/1.1\r\nhost: a", 400),
        ("GET / HTTP/1.1", 400),
        ("GET / HTTP/1.1\r\nhost: a\r\nhost: b", 400),
        ("GET / HTTP/1.1\r\nhost: a/login?", 400),
        ("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 1\r\ncontent-length: 2", 400),
        ("POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: gzip, chunked", 501),
        ("CONNECT other.test:80 HTTP/1.1\r\nhost: other.test", 501),
    ] {
        let response = raw(server.address, lines).await;
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "{lines}: {response}");
    }
    assert_eq!(upstream.requests(), 0);
}

#[tokio::test]
async fn a_body_stays_a_body() {
    let (server, upstream) = proxied(LOGIN).await;
    let inner = "GET /login HTTP/1.1\r\nhost: a\r\n\r\n";
    let size = inner.len();
    for framed in [
        format!(
            "content-length: 0\r\ntransfer-encoding: chunked\r\n\r\n{size:x}\r\n{inner}\r\n0\r\n\r\n"
        ),
        format!("connection: content-length\r\ncontent-length: {size}\r\n\r\n{inner}"),
    ] {
        let request = format!("GET / HTTP/1.1\r\nhost: a\r\nconnection: close\r\n{framed}");
        assert_has(
            &rest(opened_with(server.address, &request).await).await,
            &format!("\"length\":{size}"),
        );
    }
    assert_eq!(upstream.requests(), 2);
}

#[tokio::test]
async fn requests_after_an_upgrade_that_was_not_granted_are_limited() {
    let (server, _upstream) = proxied(LOGIN).await;
    let mut client = Client::http1(server.address).await;
    let h2c = [
        ("connection", "upgrade, http2-settings"),
        ("upgrade", "h2c"),
        ("http2-settings", "AAMAAABk"),
    ];
    assert_eq!(client.get("/", &h2c).await.json()["headers"]["upgrade"], json!(null));
    let both = [("connection", "upgrade"), ("upgrade", "h2c, websocket")];
    assert_eq!(client.get("/", &both).await.json()["headers"]["upgrade"], "websocket");
    assert_eq!(client.get("/login", &[]).await.status, 200);
    assert_eq!(client.get("/login", &[]).await.status, 429);
}

#[tokio::test]
async fn a_switch_that_was_not_asked_for_is_a_502() {
    let (url, _) = scripted(&[
        "HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n",
        "HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: h2c\r\n\r\n",
    ])
    .await;
    let server = Site::new().proxy(&url, ROOMY).await;
    assert_eq!(server.get("/", &[]).await.status, 502);
    assert_eq!(
        server.get("/", &[("connection", "upgrade"), ("upgrade", "websocket")]).await.status,
        502
    );
}
