//! The example shop with the reference setup, over real sockets.

#[path = "../../examples/shop/api.rs"]
mod api;
#[path = "../../examples/shop/auth.rs"]
mod auth;

use std::net::SocketAddr;

use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use turnike::{Builder, Turnike, testing::TestApp};

use crate::support::{budget, eventually, get, send_from, serve, total};

fn limits() -> Builder {
    Turnike::from_file(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/turnike.toml"))
        .unwrap()
        .identify(auth::caller)
}

async fn shop() -> (Turnike, SocketAddr) {
    let turnike = limits().build().unwrap();
    let server = serve(api::app(&turnike).unwrap()).await;
    (turnike, server)
}

async fn login(server: SocketAddr, from: &str, password: &str) -> Response<Incoming> {
    let request = Request::post("/api/auth/login")
        .header("content-type", "application/json")
        .header("origin", "https://app.example");
    let body = format!(r#"{{"email":"ada@example.com","password":"{password}"}}"#);
    send_from(from, server, request.body(Full::from(body)).unwrap()).await
}

#[tokio::test]
async fn the_sixth_failed_login_is_refused_in_a_way_that_a_browser_can_read() {
    let (_, server) = shop().await;
    for _ in 0..5 {
        assert_eq!(login(server, "127.0.0.1", "guess").await.status(), 401);
    }
    let (refused, body) = login(server, "127.0.0.1", "guess").await.into_parts();
    assert_eq!(refused.status, 429);
    assert!(
        (1..=900)
            .contains(&refused.headers["retry-after"].to_str().unwrap().parse::<u32>().unwrap())
    );
    assert_eq!(
        [
            &refused.headers["access-control-allow-origin"],
            &refused.headers["access-control-expose-headers"]
        ],
        ["*", "*"]
    );
    let problem: serde_json::Value =
        serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
    assert_eq!(problem["violated-policies"][0], "auth-strict");

    // Other systems have only the one loopback address.
    if cfg!(target_os = "linux") {
        assert_eq!(login(server, "127.0.0.2", "guess").await.status(), 401);
        assert_eq!(login(server, "127.0.0.2", "premium-password").await.status(), 200);
    }
}

#[tokio::test]
async fn three_exports_run_two_wait_and_the_sixth_is_refused() {
    let (turnike, server) = shop().await;
    let export = move || {
        tokio::spawn(async move {
            get(server, "/api/products/export").await.collect().await.unwrap().to_bytes()
        })
    };
    let exports = [(); 5].map(|()| export());
    eventually("three run and two wait", || {
        [total(&turnike, |it| it.in_use), total(&turnike, |it| it.waiting)] == [3, 2]
    })
    .await;
    assert_eq!(get(server, "/api/products/export").await.status(), 429);
    for export in exports {
        assert!(export.await.unwrap().ends_with(b"4,coffee pot,2400\n"));
    }
}

#[test]
fn each_tier_and_route_has_its_budget() {
    let app = TestApp::around(limits(), api::app).unwrap();
    assert_eq!(
        budget(|| app.get("/api/account").header("authorization", "Bearer demo-premium-token")),
        1000
    );
    assert_eq!(budget(|| app.get("/api/account").header("x-api-key", "demo-api-key")), 500);
    assert_eq!(
        budget(|| app
            .get("/api/account")
            .header("authorization", "Bearer demo-plain-token")
            .header("x-api-key", "demo-api-key")),
        100
    );
    assert_eq!(budget(|| app.get("/api/search?q=tea")), 5);
    assert_eq!(budget(|| app.get("/api/products/1").header("x-api-key", "invented")), 15);
    assert_eq!(budget(|| app.post("/api/webhooks/payments")), 50);
    // What the others, and the refusal that ended each, have left of the 2,000 for the address.
    assert_eq!(budget(|| app.get("/api/account").header("authorization", "Bearer wrong")), 324);
    assert_eq!(budget(|| app.get("/api/products/health")), 2000);
    assert_eq!(budget(|| app.get("/api/account").from("192.168.1.9")), 2000);
}
