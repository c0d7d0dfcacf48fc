//! Parses Redis URLs. No error quotes a URL, because it may hold a password.

use std::{fmt, path::PathBuf};

use redis::{ConnectionAddr, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo};

use super::error::{SettingsError, invalid};

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ServerAddress {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl ServerAddress {
    /// Parses the `host:port` that this server redirects to. An empty host means the server's own.
    pub(crate) fn redirected(&self, target: &str) -> Option<Self> {
        let (host, port) = target.rsplit_once(':')?;
        let host = match self {
            Self::Tcp(own, _) if host.is_empty() => own,
            _ => host,
        };
        Some(Self::Tcp(host.to_owned(), port.parse().ok()?))
    }
}

impl fmt::Display for ServerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Url {
    pub(crate) address: ServerAddress,
    pub(crate) is_tls: bool,
    pub(crate) login: RedisConnectionInfo,
}

impl Url {
    pub(crate) fn parse(text: &str) -> Result<Self, SettingsError> {
        let malformed = || {
            invalid(
                "url",
                "a Redis URL reads redis://[[user]:password@]host[:port][/database], or rediss:// \
                 for TLS, with any / ? # or % in the password percent-encoded",
            )
        };
        let mut url = redis::parse_redis_url(text).ok_or_else(malformed)?;
        // A delimiter in a password can make its first part pass for the host, which logs show.
        let is_cut = |part: &str| url.has_host() && part.contains('@');
        if url.fragment().is_some() || is_cut(url.path()) || url.query().is_some_and(is_cut) {
            return Err(malformed());
        }
        // This crate sets up TLS itself, because the client library would use the process's default
        // crypto provider.
        let is_tls = matches!(url.scheme(), "rediss" | "valkeys");
        if is_tls {
            url.set_scheme("redis").map_err(|()| malformed())?;
        }
        let info = url.into_connection_info().map_err(|_| malformed())?;
        let address = match info.addr() {
            ConnectionAddr::Tcp(host, port) => ServerAddress::Tcp(host.clone(), *port),
            ConnectionAddr::Unix(path) => ServerAddress::Unix(path.clone()),
            _ => return Err(malformed()),
        };
        let login = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP2);
        if login.username().is_some() && login.password().is_none() {
            return Err(invalid(
                "url",
                "the URL has a user but no password; a password alone reads redis://:password@host",
            ));
        }
        Ok(Self { address, is_tls, login })
    }

    /// Whether this URL's TLS, login and database are those of `first`, or are left out.
    pub(crate) fn agrees_with(&self, first: &Self) -> bool {
        let (own, first_login) = (&self.login, &first.login);
        let is_same_user =
            (own.username(), own.password()) == (first_login.username(), first_login.password());
        self.is_tls == first.is_tls
            && (own.password().is_none() || is_same_user)
            && (own.db() == 0 || own.db() == first_login.db())
    }
}
