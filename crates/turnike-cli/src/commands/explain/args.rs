//! These are the arguments of `turnike explain`.

use std::net::IpAddr;

use http::{HeaderName, HeaderValue, Uri};

use crate::{
    commands::attribute,
    error::{Error, Result},
    settings::ConfigArg,
};

const EXAMPLES: &str = "\
Examples:
  turnike explain POST /api/auth/login
  turnike explain GET /api/products/7 --caller 42 --tier premium
  turnike explain POST /api/products/7 -H 'X-HTTP-Method-Override: DELETE'
  turnike explain GET /api/search --ip 10.0.0.5";

/// This address is reserved for documentation, so no rule should name it.
pub(crate) const STRANGER: &str = "192.0.2.1";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct ExplainArgs {
    /// Such as GET
    pub(super) method: String,
    /// Such as /api/products/7, or a whole URL
    pub(super) path: String,
    /// The address that the request comes from
    #[arg(long, default_value = STRANGER)]
    pub(super) ip: IpAddr,
    /// The verified caller: a user's ID, or api-key:ID with its entry in the file of keys
    #[arg(long, value_name = "ID")]
    pub(super) caller: Option<String>,
    /// The caller's tier. May be repeated, as a list of roles
    #[arg(long)]
    pub(super) tier: Vec<String>,
    /// An attribute of the caller. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = attribute)]
    pub(super) attr: Vec<(String, String)>,
    /// A request header, such as an API key to verify. May be repeated
    #[arg(short = 'H', long, value_name = "NAME: VALUE", value_parser = header)]
    pub(super) header: Vec<(HeaderName, HeaderValue)>,
    #[command(flatten)]
    pub(super) config: ConfigArg,
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
}

impl ExplainArgs {
    pub(super) fn target(&self) -> Result<&str> {
        let is_url = || self.path.parse::<Uri>().is_ok_and(|url| url.scheme().is_some());
        (self.path.starts_with('/') || is_url())
            .then_some(&*self.path)
            .ok_or_else(|| Error::Failed("a path starts with a slash, as in /api/search".into()))
    }
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parsed = text
        .split_once(':')
        .and_then(|(name, value)| Some((name.trim().parse().ok()?, value.trim().parse().ok()?)));
    parsed.ok_or("write NAME: VALUE")
}
