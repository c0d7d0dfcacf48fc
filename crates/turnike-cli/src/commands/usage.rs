//! `turnike inspect` and `turnike reset` call a running server's admin listener.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    time::Duration,
};

use bytes::Bytes;
use http::{Request, StatusCode, header, request::Builder};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use turnike::{Client, file::Document};

use crate::{
    error::{Error, Result, ResultExt},
    listeners::admin::views::{ResetRequest, UsageView},
    net::Endpoint,
    settings::{ConfigArg, EnvVar, HostPort, HttpUrl, Serve, parse_option},
    terminal::{print_json, print_lines, table},
};

pub(crate) const EXAMPLES: &str = "\
Examples:
  turnike inspect 203.0.113.7
  turnike inspect user:42 --admin 127.0.0.1:9090
  turnike reset api-key:billing

The admin token, if there is one, comes from TURNIKE_ADMIN_TOKEN or the file's admin_token_env.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct UsageArgs {
    /// An address, user:ID, api-key:ID, attr:NAME=VALUE, header:NAME=VALUE, param:NAME=VALUE or everyone
    client: String,
    #[command(flatten)]
    config: ConfigArg,
    /// The admin listener, as HOST:PORT or a URL [default: the file's]
    #[arg(long, value_name = "ADDRESS")]
    admin: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn inspect(args: &UsageArgs) -> Result {
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair("client", &args.client)
        .finish();
    let usage = args.ask(Request::get(format!("/api/inspect?{query}")), Vec::new()).await?;
    args.print(&usage, &usage.client)
}

pub(crate) async fn reset(args: &UsageArgs) -> Result {
    let body = serde_json::to_vec(&ResetRequest { client: args.client.clone() })
        .context(|| "cannot write JSON")?;
    let usage = args
        .ask(Request::post("/api/reset").header(header::CONTENT_TYPE, "application/json"), body)
        .await?;
    args.print(&usage, &format!("{} has been reset. Before:", usage.client))
}

impl UsageArgs {
    async fn ask(&self, mut request: Builder, body: Vec<u8>) -> Result<UsageView> {
        self.client.parse::<Client>().context(|| "cannot tell who is meant")?;
        let serve = match admin_settings(&self.config.path) {
            Ok(serve) => serve,
            Err(_) if self.admin.is_some() => Serve::default(),
            Err(error) => {
                return Err(Error::Failed(format!(
                    "{error}\nTo do without the file, give --admin."
                )));
            }
        };
        let url = self.url(&serve)?;
        if let Some(token) = serve.admin_token()? {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let request =
            request.body(Bytes::from(body).into()).context(|| "cannot send the admin token")?;
        let response = Endpoint::new(url.clone(), None)?
            .fetch(request, 64 << 20, Duration::from_secs(15))
            .await;
        let response = response.context(|| format!("cannot reach the admin listener at {url}"))?;
        let refusal = match response.status() {
            StatusCode::OK => {
                return serde_json::from_slice(response.body())
                    .context(|| format!("{url} is not Turnike's admin listener"));
            }
            StatusCode::UNAUTHORIZED => "set TURNIKE_ADMIN_TOKEN to its token".to_owned(),
            _ => {
                let problem: Value = serde_json::from_slice(response.body()).unwrap_or_default();
                problem["detail"].as_str().unwrap_or("is it Turnike's admin listener?").to_owned()
            }
        };
        Err(Error::Failed(format!("{url} answered {}: {refusal}", response.status())))
    }

    fn url(&self, serve: &Serve) -> Result<HttpUrl> {
        let address = match (&self.admin, &serve.admin) {
            (Some(given), _) => Some(given.clone()),
            (None, Some(address)) => Some(
                reachable(address.resolve().context(|| format!("cannot find {address}"))?)
                    .to_string(),
            ),
            (None, None) => None,
        };
        let url = address.map(|it| if it.contains("://") { it } else { format!("http://{it}") });
        parse_option("--admin", url.as_ref())?.ok_or_else(|| {
            Error::Failed(format!(
                "{} has no admin listener: set admin under [serve], or give --admin",
                self.config.path.display()
            ))
        })
    }

    fn print(&self, usage: &UsageView, heading: &str) -> Result {
        if self.json {
            return print_json(usage);
        }
        if usage.limits.is_empty() {
            return print_lines(&[format!("{} has used nothing of any limit.", usage.client)]);
        }
        let rows = usage.limits.iter().map(|it| {
            let wait = Duration::from_secs(it.reset_after_seconds.ceil() as u64);
            [
                it.policy.clone(),
                it.description.clone(),
                it.route.clone().unwrap_or_default(),
                format!("{} of {} left", it.remaining, it.limit),
                if wait.is_zero() {
                    String::new()
                } else {
                    format!("whole in {}", humantime::format_duration(wait))
                },
                if it.queued == 0 { String::new() } else { format!("{} waiting", it.queued) },
            ]
        });
        print_lines(&[vec![heading.to_owned()], table(rows)].concat())
    }
}

/// Reads only the settings that locate the admin listener. A server keeps running when its file
/// becomes invalid, and these commands must still work then.
fn admin_settings(path: &Path) -> Result<Serve> {
    #[derive(Default, Deserialize)]
    struct AdminKeys {
        admin: Option<HostPort>,
        admin_token_env: Option<EnvVar>,
        #[serde(flatten)]
        _others: BTreeMap<String, IgnoredAny>,
    }
    let AdminKeys { admin, admin_token_env, .. } =
        Document::read(path)?.section("serve")?.unwrap_or_default();
    Ok(Serve { admin, admin_token_env, ..Serve::default() })
}

/// Replaces an unspecified address with loopback, where such a listener is also reachable.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}
