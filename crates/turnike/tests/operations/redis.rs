//! Instances made from one file, with a real Redis.

#![cfg(unix)]

use std::{
    env,
    net::SocketAddr,
    os::unix::net::UnixStream,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use axum::{Router, body::Body, extract::ConnectInfo, routing::get};
use http::{Request, Response};
use http_body_util::BodyExt;
use tempfile::TempDir;
use tower::ServiceExt;
use turnike::{Turnike, observe::UsageError};

use crate::support::{eventually, file, per_minute};

/// Long enough for a loaded machine, so that only a test that waits it out can take as long.
const TIMEOUT: Duration = Duration::from_secs(30);

struct Server {
    directory: TempDir,
    process: Option<Child>,
}

impl Server {
    fn stopped() -> Self {
        Self { directory: TempDir::new().unwrap(), process: None }
    }

    fn started() -> Self {
        let mut server = Self::stopped();
        server.start();
        server
    }

    fn socket(&self) -> PathBuf {
        self.directory.path().join("redis.sock")
    }

    fn start(&mut self) {
        let mut command =
            Command::new(env::var("TURNIKE_TEST_REDIS").unwrap_or("redis-server".into()));
        command.args(["--port", "0", "--save", "", "--unixsocket"]).arg(self.socket());
        let process = command.current_dir(&self.directory).stdout(Stdio::null()).spawn();
        self.process = Some(process.expect("redis-server is not installed"));
        eventually(|| UnixStream::connect(self.socket()).is_ok());
    }

    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// An instance that admits three requests a minute from each address.
    fn instance(&self, on_error: &str) -> Turnike {
        let (socket, rules) = (self.socket(), per_minute(3));
        let store = format!("redis = 'unix://{}'\ntimeout = '{TIMEOUT:?}'", socket.display());
        file(&format!("{rules}[store]\n{store}\non_error = '{on_error}'"))
            .builder()
            .build()
            .unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

async fn send(turnike: &Turnike, client: u8) -> Response<Body> {
    let peer = ConnectInfo(SocketAddr::from(([203, 0, 113, client], 1)));
    let request = Request::get("/").extension(peer).body(Body::empty()).unwrap();
    let (app, start) = (Router::new().route("/", get("ok")).layer(turnike.layer()), Instant::now());
    let response = app.oneshot(request).await.unwrap();
    assert!(start.elapsed() < TIMEOUT, "the request waited for a Redis that is known to be down");
    response
}

async fn statuses(turnike: &Turnike, client: u8, count: usize) -> Vec<u16> {
    let mut statuses = Vec::new();
    for _ in 0..count {
        statuses.push(send(turnike, client).await.status().as_u16());
    }
    statuses
}

#[track_caller]
fn await_health(turnike: &Turnike, is_up: bool) {
    eventually(|| turnike.store_health().unwrap().is_ok() == is_up);
    #[cfg(feature = "prometheus")]
    assert!(turnike.metrics().contains(&format!("api_rate_limit_store_up {}\n", u8::from(is_up))));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs redis-server"]
async fn two_instances_share_one_count() {
    let server = Server::started();
    let instances = [server.instance("deny"), server.instance("deny")];
    let requests = (0..40).map(|n| {
        let turnike = instances[n % 2].clone();
        tokio::spawn(async move { send(&turnike, 1).await.status().as_u16() })
    });
    let mut statuses = futures_util::future::try_join_all(requests).await.unwrap();
    statuses.sort_unstable();
    assert_eq!(statuses, [&[200; 3][..], &[429; 37]].concat());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs redis-server"]
async fn an_outage_resets_nobody_and_refuses_nobody_else() {
    let mut server = Server::started();
    let turnike = server.instance("local");
    assert_eq!(statuses(&turnike, 1, 4).await, [200, 200, 200, 429]);
    assert_eq!(statuses(&turnike, 2, 2).await, [200, 200]);
    await_health(&turnike, true);
    server.kill();
    for client in 10..110 {
        assert_eq!(send(&turnike, client).await.status(), 200);
    }
    assert_eq!(statuses(&turnike, 1, 2).await, [429, 429]);
    assert_eq!(statuses(&turnike, 2, 2).await, [200, 429]);
    await_health(&turnike, false);
    server.start();
    await_health(&turnike, true);
    assert_eq!(statuses(&server.instance("deny"), 3, 3).await, [200; 3]);
    assert_eq!(statuses(&turnike, 3, 1).await, [429]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs redis-server"]
async fn a_reset_in_an_outage_frees_the_client_here_and_says_so() {
    let mut server = Server::started();
    let (turnike, client) = (server.instance("local"), "203.0.113.1".parse().unwrap());
    assert_eq!(statuses(&turnike, 1, 4).await, [200, 200, 200, 429]);
    server.kill();
    await_health(&turnike, false);
    // First what was counted in Redis, then what was counted alone.
    for _ in 0..2 {
        let error = turnike.reset(&client).await.unwrap_err();
        assert!(matches!(error, UsageError::ResetHereOnly(_)), "{error}");
        assert_eq!(statuses(&turnike, 1, 4).await, [200, 200, 200, 429]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn instances_start_while_redis_is_down() {
    let server = Server::stopped();
    let (local, allow) = (server.instance("local"), server.instance("allow"));
    assert_eq!(statuses(&local, 1, 4).await, [200, 200, 200, 429]);
    assert_eq!(statuses(&allow, 1, 5).await, [200; 5]);
    await_health(&local, false);
    assert_eq!([&local, &allow].map(|it| it.statistics().store_errors), [4, 5]);
    #[cfg(feature = "prometheus")]
    assert!(local.metrics().contains("api_rate_limit_store_errors_total 4\n"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs redis-server"]
async fn under_deny_an_outage_is_a_503() {
    let mut server = Server::started();
    let turnike = server.instance("deny");
    assert_eq!(send(&turnike, 1).await.status(), 200);
    server.kill();
    let (head, body) = send(&turnike, 1).await.into_parts();
    assert_eq!(head.status, 503);
    assert_eq!(head.headers["content-type"], "application/problem+json");
    let problem: serde_json::Value =
        serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
    let kind = "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity";
    assert_eq!((&problem["type"], &problem["status"]), (&kind.into(), &503.into()));
    await_health(&turnike, false);
}
