use std::{
    fs,
    io::{BufRead, BufReader},
    net::SocketAddr,
    path::Path,
    process::{Child, Command, Stdio},
    sync::Arc,
    thread,
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::{Reply, Upstream, eventually, get};

/// A directory for the binary to run in, and its environment.
pub(crate) struct Site {
    directory: TempDir,
    variables: Vec<(String, String)>,
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) status: i32,
    pub(crate) out: String,
    pub(crate) err: String,
}

/// A running `turnike serve`.
pub(crate) struct Server {
    pub(crate) site: Site,
    pub(crate) address: SocketAddr,
    admin: Option<SocketAddr>,
    child: Child,
    log: Arc<Mutex<String>>,
}

impl Site {
    pub(crate) fn new() -> Self {
        Self { directory: TempDir::new().unwrap(), variables: Vec::new() }
    }

    pub(crate) fn with(config: &str) -> Self {
        Self::new().file("turnike.toml", config)
    }

    pub(crate) fn path(&self) -> &Path {
        self.directory.path()
    }

    pub(crate) fn file(self, name: &str, text: &str) -> Self {
        self.write(name, text);
        self
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        let draft = self.path().join("draft");
        fs::write(&draft, text).unwrap();
        fs::rename(draft, self.path().join(name)).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path().join(name)).unwrap()
    }

    pub(crate) fn variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_turnike"));
        command.args(args).current_dir(self.path()).env_remove("TURNIKE_ADMIN_TOKEN");
        command.envs(self.variables.iter().cloned());
        command
    }

    pub(crate) fn run(&self, args: &[&str]) -> Ran {
        let output = self.command(args).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            status: output.status.code().unwrap(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    pub(crate) async fn serve(self, args: &[&str]) -> Server {
        let args = [&["serve", "--log-format", "json"], args].concat();
        let mut child = self.command(&args).stderr(Stdio::piped()).spawn().unwrap();
        let (lines, log) =
            (BufReader::new(child.stderr.take().unwrap()).lines(), Arc::<Mutex<String>>::default());
        let written = Arc::clone(&log);
        thread::spawn(move || {
            lines.map_while(Result::ok).for_each(|line| *written.lock() += &(line + "\n"))
        });
        let mut server =
            Server { site: self, address: ([127, 0, 0, 1], 0).into(), admin: None, child, log };
        let listening: Value = serde_json::from_str(&server.logged("listening").await).unwrap();
        let port =
            |field: &str| Some(listening[field].as_str()?.parse::<SocketAddr>().ok()?.port());
        server.address.set_port(port("address").unwrap());
        server.admin = port("admin").map(|port| ([127, 0, 0, 1], port).into());
        server
    }

    /// `config` starts inside `[serve]`.
    pub(crate) async fn proxy(self, upstream: &str, config: &str) -> Server {
        let serve = format!("[serve]\nlisten = \"127.0.0.1:0\"\nupstream = \"{upstream}\"\n");
        self.file("turnike.toml", &(serve + config)).serve(&[]).await
    }
}

impl Ran {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

/// An upstream, and a proxy in front of it whose `config` starts inside `[serve]`.
pub(crate) async fn proxied(config: &str) -> (Server, Upstream) {
    let upstream = Upstream::start().await;
    (Site::new().proxy(&upstream.url, config).await, upstream)
}

impl Server {
    pub(crate) fn admin(&self) -> SocketAddr {
        self.admin.unwrap()
    }

    pub(crate) async fn get(&self, target: &str, headers: &[(&str, &str)]) -> Reply {
        get(self.address, target, headers).await
    }

    /// Returns once this many requests are queued for the first limit.
    pub(crate) async fn has_waiting(&self, count: usize) {
        let statistics = async || get(self.admin(), "/api/statistics", &[]).await.json();
        eventually(async || statistics().await["limits"][0]["waiting"] == count).await;
    }

    /// The value of `api_rate_limit_SERIES`.
    #[cfg(target_os = "linux")]
    pub(crate) async fn metric(&self, series: &str) -> u64 {
        let (text, start) =
            (get(self.admin(), "/metrics", &[]).await.text, format!("api_rate_limit_{series} "));
        let value = text.lines().find_map(|line| line.strip_prefix(&start));
        value.unwrap_or_else(|| panic!("{text}")).parse().unwrap()
    }

    /// Stops reading the log for good, and fills its pipe.
    #[cfg(target_os = "linux")]
    pub(crate) fn stall_log(&mut self) {
        use std::{io::Write, os::unix::fs::OpenOptionsExt};
        // The reader keeps the lock on the old text, and waits for it at its next line.
        std::mem::forget(self.log.lock());
        self.log = Arc::default();
        let flags = rustix::fs::OFlags::NONBLOCK.bits() as i32;
        let path = format!("/proc/{}/fd/2", self.child.id());
        let mut pipe = fs::File::options().write(true).custom_flags(flags).open(path).unwrap();
        for _ in 0..3 {
            while pipe.write(b"\n").is_ok() {}
            thread::sleep(std::time::Duration::from_millis(50));
        }
    }

    pub(crate) fn log(&self) -> String {
        self.log.lock().clone()
    }

    /// Waits for a line that holds `part`.
    pub(crate) async fn logged(&self, part: &str) -> String {
        eventually(async || self.log().contains(part) || self.log().starts_with("error")).await;
        let log = self.log();
        log.lines().find(|line| line.contains(part)).unwrap_or_else(|| panic!("{log}")).to_owned()
    }

    pub(crate) fn edit(&self, from: &str, to: &str) {
        let config = self.site.read("turnike.toml");
        assert!(config.contains(from));
        self.site.write("turnike.toml", &config.replace(from, to));
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) async fn exit_status(&mut self) -> Option<i32> {
        eventually(async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap().code()
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn peak_memory_bytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("the server's log:\n{}", self.log());
        }
    }
}
