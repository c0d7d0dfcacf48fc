use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

const SERVE: &str = "[serve]\nforward_auth = \"127.0.0.1:0\"\n";
const LOGIN: &str =
    "[policies]\nlogin = { fixed = \"1/1h\" }\n[routes]\n\"POST /login\" = \"login\"\n";

async fn start(rules: &str) -> Server {
    Site::with(&format!("{SERVE}{rules}")).serve(&[]).await
}

async fn ask(
    server: &Server,
    endpoint: &str,
    line: &str,
    client: &str,
    more: &[(&str, &str)],
) -> Reply {
    let (method, uri) = line.split_once(' ').unwrap();
    let described =
        [("x-forwarded-method", method), ("x-forwarded-uri", uri), ("x-forwarded-for", client)];
    server.get(endpoint, &[&described, more].concat()).await
}

#[tokio::test]
async fn the_described_request_is_decided() {
    let server = start(&format!("{TRUSTING}{LOGIN}")).await;
    let allowed = ask(&server, "/check?x=1", "POST /login?next=/", "203.0.113.7", &[]).await;
    assert_eq!((allowed.status, allowed.header("x-ratelimit-remaining")), (200, "0"));
    for line in [
        "POST /login",
        "POST /a/../login",
        "POST http://api.test/login",
        "PUT http://api.test/login?_method=POST",
    ] {
        let refused = ask(&server, "/check", line, "203.0.113.7", &[]).await;
        assert_eq!(
            (refused.status, &refused.json()["violated-policies"][0]),
            (429, &"login".into()),
            "{line}"
        );
    }
    assert_eq!(ask(&server, "/check", "GET /login", "203.0.113.7", &[]).await.status, 200);
    assert_eq!(ask(&server, "/check", "POST /login", "203.0.113.8", &[]).await.status, 200);
    for content_type in ["application/grpc", "application/connect+proto"] {
        let rpc = [("content-type", content_type)];
        assert_eq!(ask(&server, "/check", "POST /login", "203.0.113.8", &rpc).await.status, 429);
    }
}

#[tokio::test]
async fn the_host_is_the_one_that_the_proxy_names() {
    let rules = "[policies]\nglobal = { fixed = \"1/1h\", per = \"header:host\" }";
    let server = start(&format!("{TRUSTING}{rules}")).await;
    for (name, host, status) in [
        ("x-forwarded-host", "a.test", 200),
        ("x-forwarded-host", "b.test", 200),
        ("x-forwarded-host", "A.test.:443", 429),
        ("host", "b.test", 429),
    ] {
        let reply = ask(&server, "/check", "GET /", "203.0.113.7", &[(name, host)]).await;
        assert_eq!(reply.status, status, "{name}: {host}");
    }
}

#[tokio::test]
async fn a_check_with_a_body_is_no_preflight() {
    let server = start(&format!("{TRUSTING}{ONE_AN_HOUR}")).await;
    let headers = [
        ("x-forwarded-method", "OPTIONS"),
        ("x-forwarded-uri", "/"),
        ("origin", "https://app.example"),
        ("access-control-request-method", "POST"),
    ];
    // One connection serves them all, so each body must have been read.
    let mut client = Client::http1(server.address).await;
    for (has_body, status) in [(false, 200), (true, 200), (true, 429), (false, 200)] {
        let body = if has_body { mebibytes(1) } else { whole("") };
        assert_eq!(client.send("POST /check", &headers, body).await.status, status);
    }
    for (sign, status) in [
        (("content-type", "application/json"), 429),
        (("x-turnike-body", "chunked"), 429),
        (("x-turnike-body", "0"), 200),
    ] {
        let headers = [&headers[..], &[sign]].concat();
        assert_eq!(client.send("GET /check", &headers, whole("")).await.status, status);
    }
}

#[tokio::test]
async fn a_fragment_cannot_hide_the_rest_of_a_target() {
    let server = start(&format!("{TRUSTING}{LOGIN}")).await;
    let reply = ask(&server, "/check", "POST /a#/../login", "203.0.113.7", &[]).await;
    assert_eq!(reply.status, 400);
    assert_has(&reply.text, "fragment");
}

#[tokio::test]
async fn nginx_gets_a_403_that_holds_the_refusal() {
    let server = start(&format!("{TRUSTING}{LOGIN}")).await;
    assert_eq!(ask(&server, "/check/nginx", "POST /login", "203.0.113.7", &[]).await.status, 200);
    let refused = ask(&server, "/check/nginx", "POST /login", "203.0.113.7", &[]).await;
    assert_eq!((refused.status, refused.header("x-turnike-status")), (403, "429"));
    let problem: Value = serde_json::from_str(refused.header("x-turnike-problem")).unwrap();
    assert_eq!(problem["retryAfter"].to_string(), refused.header("retry-after"));
}

#[tokio::test]
async fn a_queue_delays_the_answer() {
    let server =
        start(&format!("{TRUSTING}[policies]\nglobal = {{ fixed = \"1/300ms\", queue = 2 }}"))
            .await;
    for _ in 0..3 {
        assert_eq!(ask(&server, "/check", "GET /", "203.0.113.7", &[]).await.status, 200);
    }
}

#[tokio::test]
async fn callers_are_verified_here_too() {
    let site = Site::with(&format!(
        "{SERVE}[serve.api_keys]\nfile = \"keys.toml\"\n{TRUSTING}{ONE_AN_HOUR}"
    ));
    let key = site.run(&["key", "new", "--file", "keys.toml"]).out;
    let (server, key) = (site.serve(&[]).await, key.trim());
    assert_eq!(
        ask(&server, "/check", "GET /", "203.0.113.7", &[("x-api-key", key)]).await.status,
        200
    );
    assert_eq!(
        ask(&server, "/check", "GET /", "203.0.113.8", &[("x-api-key", key)]).await.status,
        429
    );
    for ambiguous in [&[("x-api-key", "x"), ("x-api-key", key)][..], &[("x_api_key", key)]] {
        assert_eq!(ask(&server, "/check", "GET /", "203.0.113.9", ambiguous).await.status, 400);
    }
}

#[tokio::test]
async fn a_check_that_cannot_be_answered_is_never_permission() {
    let server = start(&format!("{TRUSTING}{LOGIN}")).await;
    let undescribed = server.get("/check", &[("x-forwarded-method", "GET")]).await;
    assert_eq!(undescribed.status, 400);
    assert_has(&undescribed.text, "x-forwarded-uri");
    assert_eq!(
        ask(&server, "/check", "GET /", "203.0.113.7", &[("x-forwarded-uri", "/login")])
            .await
            .status,
        400
    );
    assert_eq!(ask(&server, "/", "GET /", "203.0.113.7", &[]).await.status, 404);

    let server = start(&format!("[clients]\ntrusted_proxies = [\"10.1.0.0/16\"]\n{LOGIN}")).await;
    let untrusted = ask(&server, "/check", "GET /", "203.0.113.7", &[]).await;
    assert_eq!(untrusted.status, 403);
    assert_has(&untrusted.text, "127.0.0.1 is not in trusted_proxies");
    server.logged("trusted_proxies").await;
}

#[test]
fn what_cannot_work_is_an_error_at_start_up() {
    let refunds = "[policies]\nglobal = { fixed = \"1/1h\", refund_on = [302] }";
    for (rules, cause) in [
        (LOGIN.to_owned(), "requires trusted_proxies"),
        (
            format!("{TRUSTING}{ONE_AT_ONCE}"),
            "turnike.toml:6:1: policies.global: a concurrency limit cannot work",
        ),
        (format!("{TRUSTING}{refunds}"), "refund_on cannot work"),
    ] {
        for command in ["serve", "check"] {
            let ran = Site::with(&format!("{SERVE}{rules}")).run(&[command]);
            assert_eq!(ran.status, 1);
            assert_has(&ran.err, cause);
        }
    }
}

#[tokio::test]
async fn and_on_reload_even_if_the_file_has_turned_into_a_proxy() {
    for serve in [SERVE, "[serve]\nupstream = \"http://upstream.invalid\"\n"] {
        let server = start(&format!("{TRUSTING}{ONE_AN_HOUR}")).await;
        server.site.write("turnike.toml", &format!("{serve}{TRUSTING}{ONE_AT_ONCE}"));
        server.signal(Signal::HUP);
        assert_has(&server.logged("not reloaded").await, "a concurrency limit cannot work");
        assert_eq!(
            ask(&server, "/check", "GET /", "203.0.113.7", &[]).await.header("x-ratelimit-limit"),
            "1"
        );
    }
}
