//! A server process of the test's own.

use std::{
    env, fs,
    net::TcpListener,
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering::Relaxed},
    },
    thread,
    time::Instant,
};

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;
use turnike_redis::RedisSettings;

use super::{GENEROUS, MILLISECOND};

/// No two tests get the same one, and it is below the range of outgoing connections, so it is still
/// free when a server restarts.
pub(crate) fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(10_000..30_000).into());
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Relaxed));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub(crate) struct Server {
    pub(crate) port: u16,
    pub(crate) directory: TempDir,
    is_sentinel: bool,
    process: Option<Child>,
}

impl Server {
    pub(crate) fn start() -> Self {
        Self::with("")
    }

    /// With these lines in its config file.
    pub(crate) fn with(config: &str) -> Self {
        let mut server = Self::stopped(config);
        server.restart();
        server
    }

    pub(crate) fn stopped(config: &str) -> Self {
        let (port, directory) = (free_port(), tempfile::tempdir().unwrap());
        let is_sentinel = config.starts_with("sentinel");
        let storage = if is_sentinel {
            ""
        } else {
            "save \"\"\nrepl-diskless-sync-delay 0\nunixsocket redis.sock"
        };
        let config = format!("bind 127.0.0.1\nport {port}\nlogfile log\n{storage}\n{config}\n");
        fs::write(directory.path().join("conf"), config).unwrap();
        Self { port, directory, is_sentinel, process: None }
    }

    /// Returns once it accepts commands.
    pub(crate) fn restart(&mut self) {
        self.kill();
        let program = env::var("TURNIKE_TEST_REDIS").unwrap_or_else(|_| "redis-server".to_owned());
        let mut command = Command::new(&program);
        command.arg("./conf").args(self.is_sentinel.then_some("--sentinel"));
        let started = command.current_dir(&self.directory).stdin(Stdio::null()).spawn();
        self.process = Some(started.unwrap_or_else(|error| {
            panic!("cannot run {program} ({error}): install Redis 7 or Valkey, or set TURNIKE_TEST_REDIS")
        }));
        let start = Instant::now();
        while self
            .try_run::<()>("PING")
            .is_err_and(|error| matches!(error.code(), None | Some("LOADING")))
        {
            let has_ended = self.process.as_mut().unwrap().try_wait().unwrap().is_some();
            let log = || fs::read_to_string(self.directory.path().join("log")).unwrap_or_default();
            assert!(
                !has_ended && start.elapsed() < GENEROUS,
                "{program} did not start:\n{}",
                log()
            );
            thread::sleep(5 * MILLISECOND);
        }
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// `STOP` freezes it, and `CONT` thaws it.
    pub(crate) fn signal(&self, signal: &str) {
        let id = self.process.as_ref().unwrap().id();
        assert!(
            Command::new("sh")
                .arg("-c")
                .arg(format!("kill -{signal} {id}"))
                .status()
                .unwrap()
                .success()
        );
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub(crate) fn settings(&self) -> RedisSettings {
        RedisSettings::new(self.url()).timeout(GENEROUS)
    }

    pub(crate) fn connection(&self) -> RedisResult<redis::Connection> {
        redis::Client::open(self.url())?.get_connection()
    }

    /// Runs a command whose arguments hold no spaces.
    pub(crate) fn try_run<T: FromRedisValue>(&self, line: &str) -> RedisResult<T> {
        redis::Cmd::new().arg(line.split(' ').collect::<Vec<_>>()).query(&mut self.connection()?)
    }

    pub(crate) fn run<T: FromRedisValue>(&self, line: &str) -> T {
        self.try_run(line).unwrap_or_else(|error| panic!("{line}: {error}"))
    }

    pub(crate) fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.run("KEYS *");
        keys.sort();
        keys
    }

    /// How often the command has run.
    pub(crate) fn calls(&self, command: &str) -> u64 {
        let info: redis::InfoDict = self.run("INFO commandstats");
        let line: Option<String> = info.get(&format!("cmdstat_{command}"));
        line.map_or(0, |line| line.split(['=', ',']).nth(1).unwrap().parse().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
