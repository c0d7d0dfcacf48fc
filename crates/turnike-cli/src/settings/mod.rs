//! This is the `[serve]` table. The doc comments on its keys become the schema's descriptions.

mod identity;
mod limits;
mod setup;
mod values;

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    num::NonZero,
    path::PathBuf,
    thread,
};

use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use self::{
    identity::{ApiKeys, Jwt, SecretEncoding},
    limits::LimitArgs,
    setup::{ConfigArg, Setup},
    values::{
        CorsOrigin, DurationSetting, EnvVar, HeaderSetting, HostPort, HttpUrl, NameList,
        parse_option,
    },
};
use crate::error::{Error, Result};

/// The settings of `turnike serve`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Serve {
    /// Where the reverse proxy listens. Default: "127.0.0.1:8080".
    pub(crate) listen: Option<HostPort>,
    /// The API that requests go to.
    pub(crate) upstream: Option<HttpUrl>,
    /// Instead of `listen` and `upstream`: where to answer another proxy's forward-auth requests.
    pub(crate) forward_auth: Option<HostPort>,
    /// Where /metrics, /healthz and the dashboard are served. Off unless given.
    pub(crate) admin: Option<HostPort>,
    /// The environment variable that holds the admin token. Default: TURNIKE_ADMIN_TOKEN, if it is set.
    pub(crate) admin_token_env: Option<EnvVar>,
    /// The threads that serve. Default: one for each core.
    pub(crate) workers: Option<u16>,
    /// The most client connections at once, and as many to the upstream.
    pub(crate) max_connections: u32,
    /// The most memory for connections, requests and bodies on their way.
    pub(crate) max_buffered_bytes: usize,
    /// The largest request line and headers, together.
    pub(crate) max_header_bytes: usize,
    /// Whether connections from trusted_proxies start with a PROXY protocol header, v1 or v2.
    pub(crate) proxy_protocol: bool,
    /// The HTTP version that the upstream is spoken to in.
    pub(crate) upstream_protocol: UpstreamProtocol,
    /// The authorities that an https upstream is checked against, as PEM. Default: the system's.
    pub(crate) upstream_ca_file: Option<PathBuf>,
    /// Whether the upstream gets the client's Host header, or its own name. Default: true for http, false for https.
    pub(crate) preserve_host: Option<bool>,
    /// The web pages that may read refusals and quota headers.
    pub(crate) cors_origins: Vec<CorsOrigin>,
    /// How log lines are written.
    pub(crate) log_format: LogFormat,
    /// The least severe events that are logged. Refusals are warnings.
    pub(crate) log_level: LogLevel,
    /// Serves clients over TLS.
    pub(crate) tls: Option<TlsSettings>,
    /// How long clients and the upstream may take.
    pub(crate) timeouts: Timeouts,
    /// Identifies callers by API key.
    pub(crate) api_keys: Option<ApiKeys>,
    /// Identifies callers by a JWT in `Authorization`.
    pub(crate) jwt: Option<Jwt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum UpstreamProtocol {
    /// HTTP/2 for gRPC calls, and HTTP/1.1 for the rest.
    Auto,
    /// HTTP/1.1 for everything.
    Http1,
    /// HTTP/2 for everything but WebSockets.
    Http2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogLevel {
    Error,
    Warn,
    Info,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TlsSettings {
    /// The certificate and its chain, as PEM.
    pub(crate) cert_file: PathBuf,
    /// Its private key, as PEM.
    pub(crate) key_file: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Timeouts {
    /// For a client to send a request's headers. Default: "10s".
    pub(crate) header: DurationSetting,
    /// For a client that stalls in its request's body, or stops reading. Default: "30s".
    pub(crate) client: DurationSetting,
    /// For a connection between requests. Keep it above your load balancer's. Default: "75s".
    pub(crate) idle: DurationSetting,
    /// For connecting to the upstream. Default: "5s".
    pub(crate) connect: DurationSetting,
    /// For the upstream to answer, and to send each further piece. Default: "60s".
    pub(crate) upstream: DurationSetting,
    /// For silence on a WebSocket, an event stream or a gRPC stream. Default: "1h".
    pub(crate) stream: DurationSetting,
    /// For requests to finish after SIGTERM. Default: "25s".
    pub(crate) drain: DurationSetting,
}

impl Default for Serve {
    fn default() -> Self {
        Self {
            listen: None,
            upstream: None,
            forward_auth: None,
            admin: None,
            admin_token_env: None,
            workers: None,
            max_connections: 10_000,
            max_buffered_bytes: 320 * 1024 * 1024,
            max_header_bytes: 32 * 1024,
            proxy_protocol: false,
            upstream_protocol: UpstreamProtocol::Auto,
            upstream_ca_file: None,
            preserve_host: None,
            cors_origins: Vec::new(),
            log_format: LogFormat::Text,
            log_level: LogLevel::Info,
            tls: None,
            timeouts: Timeouts::default(),
            api_keys: None,
            jwt: None,
        }
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            header: DurationSetting::seconds(10),
            client: DurationSetting::seconds(30),
            // This exceeds the 60 s of common load balancers, which must be the side that closes.
            idle: DurationSetting::seconds(75),
            connect: DurationSetting::seconds(5),
            upstream: DurationSetting::seconds(60),
            stream: DurationSetting::seconds(3600),
            // Kubernetes kills the process after 30 s.
            drain: DurationSetting::seconds(25),
        }
    }
}

impl Serve {
    /// Returns the address that clients, or the other proxy, connect to.
    pub(crate) fn address(&self) -> HostPort {
        self.forward_auth
            .clone()
            .or_else(|| self.listen.clone())
            .unwrap_or_else(HostPort::default_listen)
    }

    pub(crate) fn workers(&self) -> u16 {
        let cores = || thread::available_parallelism().map_or(1, NonZero::get).min(1024) as u16;
        self.workers.unwrap_or_else(cores)
    }

    pub(crate) fn admin_token(&self) -> Result<Option<String>> {
        const SETTING: &str = "serve.admin_token_env";
        let token = match &self.admin_token_env {
            Some(variable) => Some(variable.read(SETTING)?),
            None => EnvVar("TURNIKE_ADMIN_TOKEN".into()).read(SETTING).ok(),
        };
        Ok(token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty()))
    }

    /// Refuses an upstream that is the server's `own` address, an easy slip with the default port.
    pub(crate) fn refuse_loop(&self, own: SocketAddr) -> Result {
        let Some(url) = self.upstream.as_ref().filter(|url| url.port() == own.port()) else {
            return Ok(());
        };
        let own = own.ip();
        let is_own = match url.host().parse::<IpAddr>() {
            Ok(host) if !host.is_unspecified() => {
                host == own || (own.is_unspecified() && host.is_loopback())
            }
            Err(_) if !url.host().eq_ignore_ascii_case("localhost") => false,
            // Both `localhost` and an unspecified address lead to loopback.
            _ => own.is_unspecified() || own == Ipv4Addr::LOCALHOST || own == Ipv6Addr::LOCALHOST,
        };
        if is_own {
            return Err(Error::Failed(format!(
                "the upstream {url} is Turnike's own address: listen on another port"
            )));
        }
        Ok(())
    }

    /// Returns the paths of the other files that these settings name.
    pub(crate) fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let tls = self.tls.iter_mut().flat_map(|tls| [&mut tls.cert_file, &mut tls.key_file]);
        tls.chain(&mut self.upstream_ca_file)
            .chain(self.api_keys.iter_mut().map(|keys| &mut keys.file))
            .chain(self.jwt.iter_mut().flat_map(|jwt| &mut jwt.public_key_file))
    }

    /// Copies from `running` the settings that only a restart can change, and returns the names of
    /// those that differed.
    pub(crate) fn keep_fixed(&mut self, running: &Self) -> Vec<&'static str> {
        fn keep<T: Clone + PartialEq>(
            name: &'static str,
            new: &mut T,
            old: &T,
        ) -> Option<&'static str> {
            (std::mem::replace(new, old.clone()) != *old).then_some(name)
        }
        if self.forward_auth.is_some() != running.forward_auth.is_some() {
            self.upstream.clone_from(&running.upstream);
        }
        let changes = [
            keep("serve.listen", &mut self.listen, &running.listen),
            keep("serve.forward_auth", &mut self.forward_auth, &running.forward_auth),
            keep("serve.admin", &mut self.admin, &running.admin),
            keep("serve.workers", &mut self.workers, &running.workers),
            keep("serve.max_connections", &mut self.max_connections, &running.max_connections),
            keep(
                "serve.max_buffered_bytes",
                &mut self.max_buffered_bytes,
                &running.max_buffered_bytes,
            ),
            keep("serve.proxy_protocol", &mut self.proxy_protocol, &running.proxy_protocol),
            keep("serve.log_format", &mut self.log_format, &running.log_format),
            keep("serve.log_level", &mut self.log_level, &running.log_level),
        ];
        changes.into_iter().flatten().collect()
    }
}
