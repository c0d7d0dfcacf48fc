use serde_json::json;

use crate::{identity, support::*};

const ADMIN: &str = "admin = \"127.0.0.1:0\"\n";
const JSON: (&str, &str) = ("content-type", "application/json");
const READS: [&str; 5] = [
    "/metrics",
    "/api/statistics",
    "/api/rules",
    "/api/most-refused",
    "/api/inspect?client=everyone",
];

/// A server that has refused 127.0.0.1 once.
async fn exhausted(site: Site) -> (Server, Upstream) {
    let upstream = Upstream::start().await;
    let server = site.proxy(&upstream.url, &format!("{ADMIN}{ONE_AN_HOUR}")).await;
    assert_eq!([server.get("/", &[]).await.status, server.get("/", &[]).await.status], [200, 429]);
    (server, upstream)
}

async fn reset(server: &Server, headers: &[(&str, &str)]) -> u16 {
    let mut client = Client::http1(server.admin()).await;
    client.send("POST /api/reset", headers, whole(r#"{"client":"127.0.0.1"}"#)).await.status
}

#[tokio::test]
async fn it_shows_what_happened() {
    let (server, _upstream) = exhausted(Site::new()).await;
    let read = async |target| get(server.admin(), target, &[]).await;
    assert_has(
        &read("/metrics").await.text,
        r#"api_rate_limit_rejected_total{policy="global",path="*",method="GET"} 1"#,
    );
    let global = &read("/api/statistics").await.json()["policies"][0];
    assert_eq!((&global["admitted"], &global["refused"]), (&json!(1), &json!(1)));
    assert_eq!(read("/api/most-refused?count=1").await.json()["clients"][0]["client"], "127.0.0.1");
    assert_eq!(
        read("/api/rules").await.json()["policies"][0]["limits"],
        json!(["fixed 1/1h per caller"])
    );
    assert_eq!(read("/api/inspect?client=nonsense").await.status, 400);
    assert_eq!(read("/api/inspect?client=apikey:billing").await.status, 400);
    assert_eq!(read("/api/reset?client=127.0.0.1").await.status, 405);
}

#[tokio::test]
async fn inspect_and_reset_reach_a_running_server() {
    let (server, _upstream) = exhausted(Site::new()).await;
    let admin = server.admin().to_string();
    let operator = Site::with(&format!("[serve]\nadmin = \"{admin}\""));
    assert_has(&operator.run(&["inspect", "127.0.0.1"]).out, "0 of 1 left");
    assert_has(
        &operator.run(&["inspect", "user:a&b \x1b"]).out,
        r"user:a&b \u{1b} has used nothing",
    );
    let before = Site::new().run(&["reset", "127.0.0.1", "--admin", &admin, "--json"]).json();
    assert_eq!(before["limits"][0]["remaining"], 0);
    assert_eq!(server.get("/", &[]).await.status, 200);
}

#[tokio::test]
async fn a_key_in_place_of_its_id_is_neither_shown_nor_logged() {
    let (site, upstream) = (Site::new(), Upstream::start().await);
    let key = identity::new_key(&site, &["billing"]);
    let config = format!("admin = \"127.0.0.1:0\"\n{}{}", identity::KEYS, identity::TIERS);
    let server = site.proxy(&upstream.url, &config).await;
    let admin = server.admin().to_string();
    for command in ["inspect", "reset"] {
        let ran = Site::new().run(&[command, &format!("api-key:{key}"), "--admin", &admin]);
        assert_has(&ran.err, "a key, not its id");
        assert!(!ran.err.contains(&key) && ran.out.is_empty());
    }
    assert_eq!(Site::new().run(&["reset", "api-key:billing", "--admin", &admin]).status, 0);
    server.logged("api-key:billing").await;
    assert!(!server.log().contains(&key));
}

#[tokio::test]
async fn inspect_and_reset_work_while_the_file_is_broken() {
    let (server, _upstream) =
        exhausted(Site::new().variable("TURNIKE_ADMIN_TOKEN", "sesame")).await;
    let admin = server.admin().to_string();
    let slips = format!(
        "[serve]\nadmin = \"{admin}\"\nadmin_token_env = \"TOKEN\"\nwrokers = 2\n[serve.timeouts]\nidle = 1\n[policies]\nglobal = {{ fxied = 1 }}"
    );
    let operator = Site::with(&slips).variable("TOKEN", "sesame");
    assert_has(&operator.run(&["inspect", "127.0.0.1"]).out, "0 of 1 left");

    let operator = Site::with("not even TOML").variable("TURNIKE_ADMIN_TOKEN", "sesame");
    assert_has(&operator.run(&["reset", "127.0.0.1"]).err, "give --admin");
    assert_eq!(operator.run(&["reset", "127.0.0.1", "--admin", &admin]).status, 0);
    assert_eq!(server.get("/", &[]).await.status, 200);
}

#[tokio::test]
async fn only_its_own_page_can_use_it_from_a_browser() {
    let (server, _upstream) = exhausted(Site::new()).await;
    let rebound = format!("rebound.test:{}", server.admin().port());
    for page in [
        &[("origin", "http://other.test")][..],
        &[("origin", "http://127.0.0.1:1")],
        &[("origin", "null")],
        &[("sec-fetch-site", "cross-site")],
        &[("sec-fetch-site", "same-site")],
        &[
            ("host", &rebound),
            ("origin", &format!("http://{rebound}")),
            ("sec-fetch-site", "same-origin"),
        ],
        &[("host", "localhost.rebound.test")],
    ] {
        assert_eq!(reset(&server, &[page, &[JSON]].concat()).await, 403, "{page:?}");
        for target in READS {
            let reply = get(server.admin(), target, page).await;
            assert_eq!(
                (reply.status, reply.header("access-control-allow-origin")),
                (403, ""),
                "{page:?}"
            );
        }
    }
    assert_eq!(reset(&server, &[("content-type", "text/plain")]).await, 415);
    assert_eq!(server.get("/", &[]).await.status, 429);

    let own = format!("http://{}", server.admin());
    assert_eq!(
        reset(&server, &[JSON, ("origin", &own), ("sec-fetch-site", "same-origin")]).await,
        200
    );
    assert_eq!(server.get("/", &[]).await.status, 200);
}

#[tokio::test]
async fn a_token_guards_all_but_health() {
    let (server, _upstream) =
        exhausted(Site::new().variable("TURNIKE_ADMIN_TOKEN", "sesame")).await;
    assert_eq!(get(server.admin(), "/healthz", &[("host", "pod.test")]).await.status, 200);
    for target in READS {
        assert_eq!(get(server.admin(), target, &[]).await.status, 401);
        assert_eq!(
            get(server.admin(), target, &[("authorization", "Bearer sesam")]).await.status,
            401
        );
        assert_eq!(
            get(
                server.admin(),
                target,
                &[("authorization", "Bearer sesame"), ("host", "pod.test")]
            )
            .await
            .status,
            200
        );
    }
    assert_eq!(reset(&server, &[JSON]).await, 401);

    let args = ["reset", "127.0.0.1", "--admin", &server.admin().to_string()];
    let without = Site::new().run(&args);
    assert_eq!(without.status, 1);
    assert_has(&without.err, "TURNIKE_ADMIN_TOKEN");
    assert_eq!(server.site.run(&args).status, 0);
}

#[test]
fn off_loopback_it_does_not_start_without_a_token() {
    let args = [
        "serve",
        "--upstream",
        "http://upstream.invalid",
        "--limit",
        "1/1s",
        "--listen",
        "127.0.0.1:0",
        "--admin",
        "0.0.0.0:0",
    ];
    let ran = Site::new().run(&args);
    assert_eq!(ran.status, 1);
    assert_has(&ran.err, "TURNIKE_ADMIN_TOKEN");
}
