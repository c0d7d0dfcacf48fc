//! The contestants' configurations. None logs a request, and each counts by `X-Forwarded-For`.

use std::{
    env, fs,
    net::TcpListener,
    path::{Path, PathBuf},
    process::{self, Child, Command, Stdio},
    thread,
    time::Duration,
};

use turnike_bench::Result;

use super::load::probe;

/// A directory for the servers' files.
pub struct Lab {
    directory: PathBuf,
    turnike: PathBuf,
}

/// One process, which ends with this.
pub struct Server {
    child: Child,
    pub port: u16,
}

impl Lab {
    /// Builds the binary as a user would, unless `TURNIKE_BIN` names one.
    pub fn new() -> Result<Self> {
        let turnike = env::var_os("TURNIKE_BIN")
            .map_or_else(turnike_bench::build, |path| Ok(fs::canonicalize(path)?))?;
        let directory = env::temp_dir().join(format!("turnike-bench-proxy-{}", process::id()));
        fs::create_dir(&directory)?;
        Ok(Self { directory, turnike })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    pub fn upstream(&self) -> Result<Server> {
        let locations = r#"
            default_type application/json;
            location / { return 200 '{"id":7,"name":"turnstile","in_stock":true}'; }
            location = /large { root .; sendfile on; }"#;
        self.start_nginx("", locations)
    }

    pub fn turnike(&self, upstream: &Server, admits: bool) -> Result<Server> {
        let (port, upstream) = (free_port()?, upstream.port);
        let rate = if admits { "1000000/1m" } else { "1/1h" };
        let config = format!(
            r#"serve = {{ listen = "127.0.0.1:{port}", upstream = "http://127.0.0.1:{upstream}", workers = 1 }}
            clients.trusted_proxies = ["127.0.0.1"]
            policies.global.sliding = "{rate}""#
        );
        fs::write(self.path(&format!("{port}.toml")), config)?;
        self.start(
            Command::new(&self.turnike).args(["serve", "--config", &format!("{port}.toml")]),
            port,
        )
    }

    pub fn nginx(&self, upstream: &Server, admits: bool) -> Result<Server> {
        let (rate, burst) =
            if admits { ("1000000r/m", "burst=1000000 nodelay") } else { ("1r/m", "") };
        let http = format!(
            "limit_req_zone $binary_remote_addr zone=clients:16m rate={rate};
            upstream api {{ server 127.0.0.1:{}; keepalive 128; keepalive_requests 100000000; }}",
            upstream.port
        );
        let server = format!(
            r#"set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For;
            limit_req zone=clients {burst}; limit_req_status 429; limit_req_log_level info;
            proxy_http_version 1.1; proxy_buffers 8 32k; proxy_max_temp_file_size 0;
            proxy_set_header Connection ""; proxy_set_header Host $host;
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
            location / {{ proxy_pass http://api; }}"#
        );
        self.start_nginx(&http, &server)
    }

    pub fn traefik(&self, upstream: &Server, admits: bool) -> Result<Server> {
        let (port, upstream) = (free_port()?, upstream.port);
        let (count, period) = if admits { (1_000_000, "1m") } else { (1, "1h") };
        let routes = format!(
            r#"[http]
            routers.api = {{ rule = "PathPrefix(`/`)", middlewares = ["limit"], service = "api" }}
            services.api.loadBalancer.servers = [{{ url = "http://127.0.0.1:{upstream}" }}]
            [http.middlewares.limit.rateLimit]
            average = {count}
            burst = {count}
            period = "{period}"
            sourceCriterion.ipStrategy.depth = 1"#
        );
        fs::write(self.path(&format!("{port}.toml")), routes)?;
        let mut command = Command::new("traefik");
        command.env("GOMAXPROCS", "1").args([
            "--global.checkNewVersion=false",
            "--entryPoints.web.forwardedHeaders.trustedIPs=127.0.0.1",
            &format!("--entryPoints.web.address=127.0.0.1:{port}"),
            &format!("--providers.file.filename={port}.toml"),
        ]);
        self.start(&mut command, port)
    }

    fn start_nginx(&self, http: &str, server: &str) -> Result<Server> {
        let port = free_port()?;
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path {it};"));
        let config = format!(
            "daemon off; master_process off; pid {port}.pid; events {{ worker_connections 1024; }}
            http {{ access_log off; keepalive_requests 100000000; {} {http}
            server {{ listen 127.0.0.1:{port}; {server} }} }}",
            temporary.concat()
        );
        fs::write(self.path(&format!("{port}.conf")), config)?;
        let mut command = Command::new("nginx");
        command.arg("-p").arg(&self.directory).args([
            "-e",
            "stderr",
            "-c",
            &format!("{port}.conf"),
        ]);
        self.start(&mut command, port)
    }

    fn start(&self, command: &mut Command, port: u16) -> Result<Server> {
        let (name, log) =
            (command.get_program().display().to_string(), self.path(&format!("{port}.log")));
        let path = format!(
            "{}:/usr/sbin:{}",
            env::var("PATH")?,
            root().join("target/tools/bin").display()
        );
        command.env("PATH", path).current_dir(&self.directory).stdout(Stdio::null());
        let child = command.stderr(fs::File::create(&log)?).spawn();
        let child = child.map_err(|error| {
            format!("cannot start {name}, which scripts/need can install: {error}")
        })?;
        let server = Server { child, port };
        for _ in 0..300 {
            if probe(port).is_ok_and(|status| status == 200) {
                return Ok(server);
            }
            thread::sleep(Duration::from_millis(100));
        }
        Err(format!("{name} did not answer:\n{}", fs::read_to_string(log)?).into())
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.directory);
    }
}

impl Server {
    /// Of all its threads, in the kernel too.
    pub fn cpu_time(&self) -> Result<Duration> {
        let mut nanos = 0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.child.id()))? {
            let figures = fs::read_to_string(thread?.path().join("schedstat"))?;
            nanos += figures.split(' ').next().unwrap_or_default().parse::<u64>()?;
        }
        Ok(Duration::from_nanos(nanos))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}
