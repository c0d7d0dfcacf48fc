use std::process::{Child, Command, Stdio};

use futures_util::future::join_all;
use rustix::process::Signal;

use crate::support::*;

struct Redis {
    process: Child,
    url: String,
    _site: Site,
}

impl Redis {
    async fn start() -> Self {
        let site = Site::new();
        let socket = site.path().join("redis.sock");
        let mut command = Command::new("redis-server");
        command.args(["--port", "0", "--save", "", "--unixsocket"]).arg(&socket);
        let process = command.current_dir(site.path()).stdout(Stdio::null()).spawn().unwrap();
        let redis = Self { process, url: format!("unix://{}", socket.display()), _site: site };
        eventually(async || tokio::net::UnixStream::connect(&socket).await.is_ok()).await;
        redis
    }

    async fn proxy(&self, upstream: &Upstream, rules: &str) -> Server {
        let store = "[store]\nredis_env = \"REDIS_URL\"\ntimeout = \"10s\"\nlease = \"1h\"";
        let config = format!("admin = \"127.0.0.1:0\"\n{store}\n{rules}");
        Site::new().variable("REDIS_URL", &self.url).proxy(&upstream.url, &config).await
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn two_proxies_share_one_limit_and_stay_healthy_without_redis() {
    let (redis, upstream) = (Redis::start().await, Upstream::start().await);
    let rules = "[policies]\nglobal = { sliding = \"100/1h\" }";
    let servers = [redis.proxy(&upstream, rules).await, redis.proxy(&upstream, rules).await];
    join_all(servers.iter().cycle().take(16).map(async |server| {
        let mut client = Client::http1(server.address).await;
        for _ in 0..20 {
            client.get("/", &[]).await;
        }
    }))
    .await;
    assert_eq!(upstream.requests(), 100);

    let admin = servers[0].admin();
    assert_eq!(Site::new().run(&["reset", "127.0.0.1", "--admin", &admin.to_string()]).status, 0);
    // The other instance repeats a refusal from memory for a moment.
    eventually(async || servers[1].get("/", &[]).await.header("x-ratelimit-remaining") == "99")
        .await;

    drop(redis);
    assert_eq!(servers[1].get("/", &[]).await.status, 200);
    let admin = servers[1].admin();
    eventually(async || {
        get(admin, "/api/statistics", &[]).await.json()["store"]["healthy"] == false
    })
    .await;
    assert_eq!(get(admin, "/healthz", &[]).await.status, 200);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_proxy_that_stops_returns_its_shared_permits() {
    for (drain, is_finished) in [("25s", true), ("100ms", false)] {
        let (redis, upstream) = (Redis::start().await, Upstream::start().await);
        let rules = format!("[serve.timeouts]\ndrain = \"{drain}\"\n{ONE_AT_ONCE}");
        let (mut leaving, staying) =
            (redis.proxy(&upstream, &rules).await, redis.proxy(&upstream, &rules).await);
        let _holder = opened_with(leaving.address, "GET /held HTTP/1.1\r\nhost: a\r\n\r\n").await;
        upstream.has_seen(1).await;
        assert_eq!(staying.get("/", &[]).await.status, 429);
        leaving.signal(Signal::TERM);
        upstream.release(usize::from(is_finished));
        assert_eq!(leaving.exit_status().await, Some(0));
        eventually(async || staying.get("/", &[]).await.status == 200).await;
    }
}

#[test]
fn check_needs_neither_redis_nor_its_variable() {
    let ran = Site::with(&format!("[store]\nredis_env = \"ABSENT_URL\"\n{ROOMY}")).run(&["check"]);
    assert_eq!(ran.status, 0);
    assert_has(&ran.out, "note: store.redis_env");
}
