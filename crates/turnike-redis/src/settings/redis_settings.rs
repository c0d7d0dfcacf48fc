//! The settings that users give, and their validation.

use std::{fmt, ops::RangeInclusive, path::PathBuf, time::Duration};

use super::{
    error::{SettingsError, invalid},
    url::Url,
};

const TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(5)..=Duration::from_secs(60);
const LEASES: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(1);
const SLOTS: RangeInclusive<u16> = 1..=256;

/// The settings of a [`RedisStore`](crate::RedisStore), which checks them.
///
/// Each field is described at the method of the same name.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct RedisSettings {
    /// The server, or some nodes of a Cluster, or the Sentinels.
    pub urls: Vec<String>,
    /// Whether the URLs are nodes of a Cluster.
    pub cluster: bool,
    /// How many hash slots a Cluster's keys are spread over.
    pub cluster_slots: u16,
    /// The name by which the Sentinels know the master.
    pub sentinel: Option<String>,
    /// The Sentinels' own ACL user.
    pub sentinel_username: Option<String>,
    /// The Sentinels' own password.
    pub sentinel_password: Option<String>,
    /// The certificate authorities to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// The files of a certificate and of its private key.
    pub client_certificate: Option<(PathBuf, PathBuf)>,
    /// What every key starts with.
    pub prefix: String,
    /// The longest that a request waits for Redis.
    pub timeout: Duration,
    /// How long a dead instance's concurrency permits stay taken.
    pub lease: Duration,
}

impl RedisSettings {
    /// The defaults for `redis://[[user]:password@]host[:port][/database]`, `rediss://` for TLS, or
    /// `unix:///path`.
    pub fn new(url: impl Into<String>) -> Self {
        Self::from_urls([url])
    }

    /// The defaults for several nodes of a [Cluster](Self::cluster) or several
    /// [Sentinels](Self::sentinel). The first URL's user, password and database serve for all.
    pub fn from_urls(urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            urls: urls.into_iter().map(Into::into).collect(),
            cluster: false,
            cluster_slots: 16,
            sentinel: None,
            sentinel_username: None,
            sentinel_password: None,
            ca_file: None,
            client_certificate: None,
            prefix: "turnike".to_owned(),
            timeout: Duration::from_millis(100),
            lease: Duration::from_secs(10),
        }
    }

    /// Treats the URLs as nodes of a Cluster. The store finds the other nodes through them.
    pub fn cluster(self) -> Self {
        Self { cluster: true, ..self }
    }

    /// How many hash slots a Cluster's keys are spread over, from 1 to 256 (default 16). More
    /// slots serve more shards, and fewer batch better. All instances must agree, and a change
    /// starts the counts afresh.
    pub fn cluster_slots(self, cluster_slots: u16) -> Self {
        Self { cluster_slots, ..self }
    }

    /// Treats the URLs as Sentinels that watch the master of this name. The user, password and
    /// database in the URLs are the master's.
    pub fn sentinel(self, master_name: impl Into<String>) -> Self {
        Self { sentinel: Some(master_name.into()), ..self }
    }

    /// The ACL user for the Sentinels themselves.
    pub fn sentinel_username(self, username: impl Into<String>) -> Self {
        Self { sentinel_username: Some(username.into()), ..self }
    }

    /// The password for the Sentinels themselves.
    pub fn sentinel_password(self, password: impl Into<String>) -> Self {
        Self { sentinel_password: Some(password.into()), ..self }
    }

    /// Trusts the certificate authorities in this PEM file, in place of the system's. It is read
    /// again for each new connection.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(path.into()), ..self }
    }

    /// Shows the server the certificate in the PEM file `cert_file`, whose key is in `key_file`.
    /// Both are read again for each new connection.
    pub fn client_certificate(
        self,
        cert_file: impl Into<PathBuf>,
        key_file: impl Into<PathBuf>,
    ) -> Self {
        Self { client_certificate: Some((cert_file.into(), key_file.into())), ..self }
    }

    /// What every key starts with (default `turnike`). Apps with different prefixes share nothing.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// The longest that a request waits for Redis, from 5 ms to 60 s (default 100 ms).
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long the concurrency permits of an instance that has died stay taken, from 1 s to 1 h
    /// (default 10 s). A live instance renews its permits for as long as it holds them.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Checks that the settings make sense together, and returns the parsed URLs.
    pub(crate) fn validate(&self) -> Result<Vec<Url>, SettingsError> {
        let urls = self.urls.iter().map(|url| Url::parse(url)).collect::<Result<Vec<_>, _>>()?;
        let Some(first) = urls.first() else { return Err(invalid("url", "a URL is needed")) };
        let has_nodes = self.cluster || self.sentinel.is_some();
        let has_sentinel_login =
            self.sentinel_username.is_some() || self.sentinel_password.is_some();
        let is_plain = |letter: char| letter.is_ascii_graphic();
        #[rustfmt::skip]
        let mistakes = [
            (urls.len() > 1 && !has_nodes, "url", "several URLs need `cluster` or `sentinel`"),
            (urls.iter().any(|url| !url.agrees_with(first)), "url", "the URLs differ in TLS, user, password or database"),
            (self.cluster && first.login.db() != 0, "url", "a Cluster has only database 0"),
            (self.cluster && self.sentinel.is_some(), "sentinel", "choose `cluster` or `sentinel`, not both"),
            (self.sentinel.as_deref() == Some(""), "sentinel", "the master's name is empty"),
            (has_sentinel_login && self.sentinel.is_none(), "sentinel", "a Sentinel login needs the master's name in `sentinel`"),
            (has_sentinel_login && self.sentinel_password.is_none(), "sentinel_password", "a Sentinel user needs a password"),
            (self.ca_file.is_some() && !first.is_tls, "ca_file", "a CA file needs a rediss:// URL"),
            (self.client_certificate.is_some() && !first.is_tls, "cert_file", "a client certificate needs a rediss:// URL"),
            (!(1..=128).contains(&self.prefix.len()) || !self.prefix.chars().all(is_plain), "prefix", "the prefix must be 1 to 128 ASCII characters, without spaces"),
            (self.cluster && self.prefix.contains(['{', '}']), "prefix", "on a Cluster, braces in the prefix would put every key on one node"),
            (!SLOTS.contains(&self.cluster_slots), "cluster_slots", "cluster_slots must be from 1 to 256"),
            (!TIMEOUTS.contains(&self.timeout), "timeout", "the timeout must be from 5 ms to 60 s"),
            (!LEASES.contains(&self.lease), "lease", "the lease must be from 1 s to 1 h"),
        ];
        match mistakes.into_iter().find(|(is_made, ..)| *is_made) {
            Some((_, setting, problem)) => Err(invalid(setting, problem)),
            None => Ok(urls),
        }
    }
}

impl fmt::Debug for RedisSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = |url: &String| Url::parse(url).ok().map(|url| url.address.to_string());
        f.debug_struct("RedisSettings")
            .field("addresses", &self.urls.iter().map(address).collect::<Vec<_>>())
            .field("cluster", &self.cluster)
            .field("cluster_slots", &self.cluster_slots)
            .field("sentinel", &self.sentinel)
            .field("ca_file", &self.ca_file)
            .field("client_certificate", &self.client_certificate)
            .field("prefix", &self.prefix)
            .field("timeout", &self.timeout)
            .field("lease", &self.lease)
            .finish_non_exhaustive()
    }
}
