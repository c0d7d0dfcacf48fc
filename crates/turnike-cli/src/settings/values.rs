//! These settings are written as text. In their errors, what follows the semicolon is the fix.

use std::{
    borrow::Cow,
    env::{self, VarError},
    fmt, io,
    net::{SocketAddr, ToSocketAddrs},
    ops::Deref,
    time::Duration,
};

use http::{
    HeaderName, Uri,
    uri::{Authority, PathAndQuery, Scheme},
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use turnike::{DAY, file::TimeSpan};

use crate::error::{Error, Result, ResultExt};

/// A length of time, such as "500ms", "30s" or "1h".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(crate) struct DurationSetting(Duration);

impl DurationSetting {
    pub(super) const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl TryFrom<String> for DurationSetting {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let TimeSpan(span) = text.parse::<TimeSpan>().map_err(|error| error.to_string())?;
        if !(Duration::from_millis(10)..=366 * DAY).contains(&span) {
            return Err(format!(r#"{text:?} is out of range; write from "10ms" to "366d""#));
        }
        Ok(Self(span))
    }
}

impl Deref for DurationSetting {
    type Target = Duration;

    fn deref(&self) -> &Duration {
        &self.0
    }
}

/// A host and a port, such as "127.0.0.1:8080" or "[::]:8080".
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(crate) struct HostPort(String);

impl HostPort {
    pub(super) fn default_listen() -> Self {
        Self("127.0.0.1:8080".into())
    }

    pub(crate) fn resolve(&self) -> io::Result<SocketAddr> {
        // IPv4 is preferred, because `localhost` has both kinds and some clients try only IPv4.
        let found = self.0.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
        found.ok_or_else(|| io::Error::other("the name has no address"))
    }
}

impl TryFrom<String> for HostPort {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        let is_whole =
            |it: Authority| it.port().is_some() && !it.host().is_empty() && !text.contains('@');
        if !text.parse().is_ok_and(is_whole) {
            return Err(r#"this is not a host and a port; write "127.0.0.1:8080", or "0.0.0.0:8080" for every interface"#.into());
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An http or https URL.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(crate) struct HttpUrl {
    scheme: Scheme,
    authority: Authority,
    target: PathAndQuery,
}

impl HttpUrl {
    pub(crate) fn scheme(&self) -> &Scheme {
        &self.scheme
    }

    pub(crate) fn is_https(&self) -> bool {
        self.scheme == Scheme::HTTPS
    }

    pub(crate) fn authority(&self) -> &Authority {
        &self.authority
    }

    /// Returns the host, without the brackets of an IPv6 address.
    pub(crate) fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub(crate) fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.is_https() { 443 } else { 80 })
    }

    pub(crate) fn target(&self) -> &PathAndQuery {
        &self.target
    }

    /// Returns whether the URL has no path and no query.
    pub(crate) fn is_bare(&self) -> bool {
        self.target.path() == "/" && self.target.query().is_none()
    }
}

/// The errors never repeat the text, which may hold a password.
impl TryFrom<String> for HttpUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let invalid = |what| {
            format!(r#"{what}; write it as "http://127.0.0.1:3000" or "https://api.example.com""#)
        };
        let parts =
            text.trim().parse::<Uri>().map_err(|_| invalid("this is not a URL"))?.into_parts();
        let scheme = parts.scheme.filter(|it| [Scheme::HTTP, Scheme::HTTPS].contains(it));
        let (Some(scheme), Some(authority)) = (scheme, parts.authority) else {
            return Err(invalid("the URL does not start with http:// or https://"));
        };
        if authority.as_str().contains('@') {
            return Err(invalid("the URL holds a user name or a password"));
        }
        let has_bad_port = authority.as_str() != authority.host()
            && authority.port_u16().is_none_or(|port| port == 0);
        if authority.host().is_empty() || has_bad_port {
            return Err(invalid("the URL has no valid host and port"));
        }
        Ok(Self {
            scheme,
            authority,
            target: parts.path_and_query.unwrap_or(PathAndQuery::from_static("/")),
        })
    }
}

/// Leaves out the query, which may hold a secret.
impl fmt::Display for HttpUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}://{}{}",
            self.scheme,
            self.authority,
            self.target.path().trim_end_matches('/')
        )
    }
}

/// A web page's origin, such as "https://app.example.com", or "*" for all.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(crate) struct CorsOrigin(String);

impl CorsOrigin {
    /// Returns the origin in the form that browsers send.
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for CorsOrigin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim().trim_end_matches('/').to_ascii_lowercase();
        let is_origin = |uri: Uri| {
            uri.scheme().is_some() && uri.path() == "/" && !text.contains(['*', '?', '#', '@'])
        };
        if text != "*" && !text.parse().is_ok_and(is_origin) {
            return Err(r#"this is not an origin; write a scheme and a host, as in "https://app.example.com", or "*""#.into());
        }
        let default_port = if text.starts_with("https:") { ":443" } else { ":80" };
        Ok(Self(text.trim_end_matches(default_port).to_owned()))
    }
}

/// A header's name.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(crate) struct HeaderSetting(pub(crate) HeaderName);

impl TryFrom<String> for HeaderSetting {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.trim()
            .parse()
            .map(Self)
            .map_err(|_| r#"this is not a header's name; write one such as "x-api-key""#)
    }
}

/// The file may give one name, or a list of at least one.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(crate) struct NameList(pub(super) Vec<String>);

impl TryFrom<Vec<String>> for NameList {
    type Error = &'static str;

    fn try_from(names: Vec<String>) -> Result<Self, Self::Error> {
        if names.is_empty() || names.iter().any(String::is_empty) {
            return Err(
                "no token could match an empty name or list; give a name, or remove the key",
            );
        }
        Ok(Self(names))
    }
}

impl Deref for NameList {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}

impl JsonSchema for NameList {
    fn schema_name() -> Cow<'static, str> {
        "Names".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let name = json_schema!({ "type": "string", "minLength": 1 });
        json_schema!({ "anyOf": [name, { "type": "array", "items": name, "minItems": 1 }] })
    }
}

/// The name of an environment variable that holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(crate) struct EnvVar(pub(super) String);

const LINE_BREAKS: [char; 2] = ['\r', '\n'];

impl EnvVar {
    /// Reads the variable, without the line break that a secret from a file usually ends with.
    pub(crate) fn read(&self, setting: &'static str) -> Result<String> {
        Ok(self.read_whole(setting)?.trim_end_matches(LINE_BREAKS).to_owned())
    }

    pub(crate) fn read_whole(&self, setting: &'static str) -> Result<String> {
        let value = match env::var(&self.0) {
            Err(VarError::NotUnicode(_)) => {
                let what = format!("the environment variable for {setting} is not UTF-8 text");
                return Err(Error::Failed(what));
            }
            value => value.unwrap_or_default(),
        };
        if value.trim_end_matches(LINE_BREAKS).is_empty() {
            // A name that is not in capitals may be the secret itself, so it is not shown.
            let is_name = self.0.len() < 64 && self.0.bytes().all(|it| !it.is_ascii_lowercase());
            return Err(Error::Unset {
                setting,
                name: if is_name { self.0.clone() } else { "that it names".into() },
            });
        }
        Ok(value)
    }
}

impl TryFrom<String> for EnvVar {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.is_empty() || !text.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_') {
            return Err(
                r#"this is not the name of an environment variable; write the name alone, as in "JWT_SECRET""#,
            );
        }
        Ok(Self(text))
    }
}

/// Parses an option's value. clap would exit with status 2 instead of 1, and would repeat a URL
/// with its password.
pub(crate) fn parse_option<T: TryFrom<String, Error = String>>(
    option: &str,
    text: Option<&String>,
) -> Result<Option<T>> {
    text.cloned().map(T::try_from).transpose().context(|| option)
}
