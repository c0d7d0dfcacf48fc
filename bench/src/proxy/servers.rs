//! The contestants' configurations. None logs a request, and each counts by `X-Forwarded-For`
//! unless there are JWTs.

use std::{
    env, fs,
    net::TcpListener,
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
    thread,
    time::Duration,
};

use jsonwebtoken::Algorithm;
use turnike_bench::{Expect, Result};

use super::{
    cells::{Ask, Cell, GET, Wire},
    clients::{Clients, JWT_SECRET},
    load::probe,
    process::Server,
};

/// Since all callers come from one address, a cell is admitted throughout only if each token is
/// verified, and counted by itself.
const TIERS: &str =
    r#"[{ tier = "member", sliding = "100/1m" }, { tier = "*", sliding = "1/1h" }]"#;

/// A directory for the servers' files.
pub struct Lab {
    directory: PathBuf,
    turnike: PathBuf,
    pub clients: Clients,
}

impl Lab {
    /// Builds the binary as a user would, unless `TURNIKE_BIN` names one.
    pub fn new() -> Result<Self> {
        let turnike = env::var_os("TURNIKE_BIN")
            .map_or_else(turnike_bench::build, |path| Ok(fs::canonicalize(path)?))?;
        let clients = Clients::new()?;
        let directory = env::temp_dir().join(format!("turnike-bench-proxy-{}", process::id()));
        fs::create_dir(&directory)?;
        let lab = Self { directory, turnike, clients };
        let Clients { certificate, issuer, .. } = &lab.clients;
        fs::write(lab.path("cert.pem"), certificate.cert.pem())?;
        fs::write(lab.path("key.pem"), certificate.signing_key.serialize_pem())?;
        fs::write(lab.path("issuer.pem"), issuer.public_key_pem())?;
        fs::write(lab.path("large"), vec![b'x'; 100_000])?;
        Ok(lab)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    pub fn upstream(&self) -> Result<Server> {
        let locations = r#"
            default_type application/json;
            location / { return 200 '{"id":7,"name":"turnstile","in_stock":true}'; }
            location = /large { root .; sendfile on; }"#;
        self.start_nginx("", locations, &GET)
    }

    pub fn turnike(&self, upstream: &Server, cell: &Cell) -> Result<Server> {
        let (port, upstream, workers) = (free_port()?, upstream.port, cell.workers);
        let role = match cell.ask {
            Ask::Check => format!("forward_auth = '127.0.0.1:{port}'"),
            _ => format!("listen = '127.0.0.1:{port}'\nupstream = 'http://127.0.0.1:{upstream}'"),
        };
        let tls = match cell.wire {
            Wire::Plain => "",
            _ => "tls = { cert_file = 'cert.pem', key_file = 'key.pem' }",
        };
        let (jwt, limits) = match cell.jwt {
            Some(Algorithm::HS256) => {
                ("jwt = { secret_env = 'SECRET', tier_claim = 'plan' }", TIERS)
            }
            Some(_) => ("jwt = { public_key_file = 'issuer.pem', tier_claim = 'plan' }", TIERS),
            None if cell.expect == Expect::Admitted => ("", "{ sliding = '1000000/1m' }"),
            None => ("", "{ sliding = '1/1h' }"),
        };
        let config = format!(
            "clients.trusted_proxies = ['127.0.0.1']
            policies.global = {limits}
            [serve]
            workers = {workers}
            {role}
            {tls}
            {jwt}"
        );
        fs::write(self.path(&format!("{port}.toml")), config)?;
        let mut command = Command::new(&self.turnike);
        command.env("SECRET", JWT_SECRET).args(["serve", "--config", &format!("{port}.toml")]);
        self.start(&mut command, port, cell)
    }

    pub fn nginx(&self, upstream: &Server, cell: &Cell) -> Result<Server> {
        let admits = cell.expect == Expect::Admitted;
        let (rate, burst) =
            if admits { ("1000000r/m", "burst=1000000 nodelay") } else { ("1r/m", "") };
        let http = format!(
            "limit_req_zone $binary_remote_addr zone=clients:16m rate={rate};
            upstream api {{ server 127.0.0.1:{}; keepalive 128; keepalive_requests 100000000; }}",
            upstream.port
        );
        // `return` would answer before `limit_req` has run.
        let answer = if cell.ask == Ask::Check { "empty_gif" } else { "proxy_pass http://api" };
        let server = format!(
            r#"set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For;
            limit_req zone=clients {burst}; limit_req_status 429; limit_req_log_level info;
            proxy_http_version 1.1; proxy_buffers 8 32k; proxy_max_temp_file_size 0;
            proxy_set_header Connection ""; proxy_set_header Host $host;
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
            location / {{ {answer}; }}"#
        );
        self.start_nginx(&http, &server, cell)
    }

    pub fn traefik(&self, upstream: &Server, cell: &Cell) -> Result<Server> {
        let admits = cell.expect == Expect::Admitted;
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
        self.start(&mut command, port, cell)
    }

    fn start_nginx(&self, http: &str, server: &str, cell: &Cell) -> Result<Server> {
        let port = free_port()?;
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path {it};"));
        // Without `reuseport`, one worker takes most connections.
        let (processes, sharing) = match cell.workers {
            1 => ("master_process off".into(), ""),
            workers => (format!("worker_processes {workers}"), "reuseport"),
        };
        let wire = match cell.wire {
            Wire::Plain => "",
            Wire::Tls => "ssl",
            Wire::Http2OverTls => "ssl http2",
        };
        let config = format!(
            "daemon off; {processes}; pid {port}.pid; events {{ worker_connections 1024; }}
            http {{ access_log off; keepalive_requests 100000000; {} {http}
            ssl_protocols TLSv1.3; ssl_certificate cert.pem; ssl_certificate_key key.pem;
            server {{ listen 127.0.0.1:{port} {wire} {sharing}; {server} }} }}",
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
        self.start(&mut command, port, cell)
    }

    fn start(&self, command: &mut Command, port: u16, cell: &Cell) -> Result<Server> {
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
            if probe(port, cell, &self.clients).is_ok_and(|status| status == 200) {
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

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}
