//! Reloading and stopping.

use std::cell::Cell;

use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::net::TcpStream;

use crate::support::*;

async fn limit(server: &Server) -> String {
    server.get("/", &[]).await.header("x-ratelimit-limit").to_owned()
}

#[tokio::test]
async fn a_changed_file_applies_and_usage_stays() {
    let (server, _upstream) = proxied(ONE_AN_HOUR).await;
    assert_eq!(server.get("/", &[]).await.status, 200);
    server.edit("1/1h", "2/1h");
    server.logged("the rules were reloaded").await;
    assert_eq!([server.get("/", &[]).await.status, server.get("/", &[]).await.status], [200, 429]);
}

#[tokio::test]
async fn a_bad_file_changes_nothing() {
    let (server, _upstream) = proxied(ROOMY).await;
    server.edit("fixed", "fxied");
    server.signal(Signal::HUP);
    assert_has(&server.logged("not reloaded").await, "turnike.toml:5");
    assert_eq!(limit(&server).await, "1000000");
}

#[tokio::test]
async fn a_reload_cannot_make_the_proxy_its_own_upstream() {
    let (server, upstream) = proxied(ROOMY).await;
    server.edit(&upstream.url, &format!("http://{}", server.address));
    server.signal(Signal::HUP);
    assert_has(&server.logged("reloaded").await, "own address");
    assert_eq!((server.get("/", &[]).await.status, upstream.requests()), (200, 1));
}

#[tokio::test]
async fn a_setting_applies_or_asks_for_a_restart() {
    let (server, old) = proxied(&format!("workers = 1\nadmin = \"127.0.0.1:0\"\n{ROOMY}")).await;
    let (new, mut client) = (Upstream::start().await, Client::http1(server.address).await);
    client.get("/", &[]).await;
    server.edit(&format!("{}\"\nworkers = 1", old.url), &format!("{}\"\nworkers = 3", new.url));
    server.signal(Signal::HUP);
    assert_has(&server.logged("a restart is needed").await, "serve.workers");
    assert_eq!(client.get("/", &[]).await.status, 200);
    assert_eq!((old.requests(), new.requests()), (1, 1));
    assert_eq!(
        get(server.admin(), "/api/statistics", &[]).await.json()["awaiting_restart"][0],
        "serve.workers"
    );
}

#[tokio::test]
async fn reloads_under_load_fail_no_request() {
    let (server, upstream) = proxied(ROOMY).await;
    let is_done = Cell::new(false);
    let load = join_all((0..16).map(|_| async {
        let (mut client, mut sent) = (Client::http1(server.address).await, 0);
        while !is_done.get() {
            assert_eq!(client.send("POST /", &[], whole("x")).await.status, 200);
            sent += 1;
        }
        sent
    }));
    let reloads = async {
        for count in 1_000_000..1_000_010 {
            server.edit(&format!("{count}/1h"), &format!("{}/1h", count + 1));
            server.signal(Signal::HUP);
            eventually(async || {
                get(server.address, "/", &[]).await.header("x-ratelimit-limit")
                    == (count + 1).to_string()
            })
            .await;
        }
        is_done.set(true);
    };
    let (sent, ()) = tokio::join!(load, reloads);
    assert!(upstream.requests() > sent.iter().sum::<usize>());
    let last = server.get("/", &[]).await;
    assert_eq!(last.header("x-ratelimit-remaining"), (1_000_010 - upstream.requests()).to_string());
}

#[tokio::test]
async fn sigterm_under_load_fails_no_request() {
    let (mut server, upstream) = proxied(&format!("admin = \"127.0.0.1:0\"\n{ROOMY}")).await;
    let [mut first, mut second] = Client::both(server.address).await;
    let held = join_all([first.get("/held", &[]), second.get("/held", &[])]);
    let clients = join_all((0..16).map(|_| Client::http1(server.address))).await;
    let load = join_all(clients.into_iter().map(async |mut client| {
        loop {
            let reply = client.send("POST /", &[], whole("x")).await;
            assert_eq!(reply.status, 200);
            if reply.header("connection") == "close" {
                break;
            }
        }
    }));
    let stop = async {
        upstream.has_seen(200).await;
        server.signal(Signal::TERM);
        server.logged("draining").await;
        assert_eq!(get(server.admin(), "/healthz", &[]).await.status, 503);
        eventually(async || TcpStream::connect(server.address).await.is_err()).await;
        upstream.release(2);
    };
    let (held, ..) = tokio::join!(held, load, stop);
    assert!(held.iter().all(|reply| reply.text == "released"));
    assert_eq!(server.exit_status().await, Some(0));
    assert!(!server.logged("stopped").await.contains("still open"));
}

#[tokio::test]
async fn draining_has_an_end() {
    let (mut server, upstream) =
        proxied(&format!("[serve.timeouts]\ndrain = \"200ms\"\n{ROOMY}")).await;
    let _endless = opened_with(server.address, "GET /events HTTP/1.1\r\nhost: a\r\n\r\n").await;
    upstream.has_seen(1).await;
    server.signal(Signal::TERM);
    assert_eq!(server.exit_status().await, Some(0));
    server.logged("connections still open").await;
}

#[tokio::test]
async fn waiters_are_answered_when_the_drain_ends() {
    let rules = "admin = \"127.0.0.1:0\"\n[serve.timeouts]\ndrain = \"200ms\"\n[policies]\nglobal = { fixed = \"1/1h\", queue = 2, max_wait = \"3h\" }\n";
    let (proxy, _upstream) = proxied(rules).await;
    let checker =
        Site::with(&format!("[serve]\nforward_auth = \"127.0.0.1:0\"\n{rules}{TRUSTING}"));
    let described = [("x-forwarded-method", "GET"), ("x-forwarded-uri", "/")];
    for mut server in [proxy, checker.serve(&[]).await] {
        assert_eq!(server.get("/check", &described).await.status, 200);
        let clients = Client::both(server.address).await;
        let waiters = clients.map(async |mut client| client.get("/check", &described).await);
        let (replies, ()) = tokio::join!(join_all(waiters), async {
            server.has_waiting(2).await;
            server.signal(Signal::TERM);
        });
        for reply in replies {
            assert_eq!((reply.status, reply.header("retry-after")), (503, "1"));
        }
        assert_eq!(server.exit_status().await, Some(0));
    }
}
