//! Naming one client.

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::Ipv6Net;
use turnike_core::Per;

/// Whose usage to [inspect](crate::Turnike::inspect) or [reset](crate::Turnike::reset). It reads
/// from and prints as the text given with each variant, whose kind may be in any case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Client {
    /// An address, as in `203.0.113.7`. An IPv6 address stands for its prefix.
    Address(IpAddr),
    /// A user, as in `user:42`.
    User(String),
    /// An API key by its id, as in `api-key:billing`.
    ApiKey(String),
    /// `caller:42`: the user and the API key of that id.
    Caller(String),
    /// `attr:org=acme` (or `org:acme`), `header:x-tenant=acme`, `param:id=7`, `key:tenant=acme`:
    /// all who have this value, in any spelling that shares its budget.
    Value(Per, String),
    /// `text:ada@example.com`: a key that a handler gave to a
    /// [`PolicyLimiter`](crate::PolicyLimiter).
    Text(String),
    /// `everyone`: the budgets that all clients share.
    Everyone,
}

/// Text that names no [`Client`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a client is an IP address, user:ID, api-key:ID, caller:ID, attr:NAME=VALUE, header:NAME=VALUE, \
     param:NAME=VALUE, key:NAME=VALUE, text:KEY or everyone"
)]
#[non_exhaustive]
pub struct ParseClientError;

impl From<IpAddr> for Client {
    fn from(address: IpAddr) -> Self {
        Self::Address(address)
    }
}

impl FromStr for Client {
    type Err = ParseClientError;

    fn from_str(text: &str) -> Result<Self, ParseClientError> {
        if let Some(address) = address(text) {
            return Ok(Self::Address(address));
        }
        if text.trim().eq_ignore_ascii_case("everyone") {
            return Ok(Self::Everyone);
        }
        let (kind, rest) =
            text.split_once(':').filter(|(_, rest)| !rest.is_empty()).ok_or(ParseClientError)?;
        let value = |per: fn(String) -> Per| {
            let (name, value) = rest.split_once('=').ok_or(ParseClientError)?;
            Ok(Self::Value(per(name.to_owned()), value.to_owned()))
        };
        match kind.to_ascii_lowercase().as_str() {
            "user" => Ok(Self::User(rest.to_owned())),
            "api-key" => Ok(Self::ApiKey(rest.to_owned())),
            "caller" => Ok(Self::Caller(rest.to_owned())),
            "text" => Ok(Self::Text(rest.to_owned())),
            "ip" => address(rest).map(Self::Address).ok_or(ParseClientError),
            "attr" => value(Per::Attr),
            "header" => value(|name| Per::Header(name.to_ascii_lowercase())),
            "param" => value(Per::Param),
            "key" => value(Per::Key),
            // Any other kind is an attribute, unless the text is a mistyped address or has a port.
            _ if kind.starts_with(char::is_alphabetic) && !text.contains("::") => {
                Ok(Self::Value(Per::attr(kind), rest.to_owned()))
            }
            _ => Err(ParseClientError),
        }
    }
}

fn address(text: &str) -> Option<IpAddr> {
    let text = text.trim();
    text.parse().ok().or_else(|| Some(text.parse::<Ipv6Net>().ok()?.addr().into()))
}

/// Ids are printed as they are: escape them for a terminal or a page.
impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::User(id) => write!(f, "user:{id}"),
            Self::ApiKey(id) => write!(f, "api-key:{id}"),
            Self::Caller(id) => write!(f, "caller:{id}"),
            Self::Value(per, value) => write!(f, "{per}={value}"),
            Self::Text(text) => write!(f, "text:{text}"),
            Self::Everyone => f.write_str("everyone"),
        }
    }
}
