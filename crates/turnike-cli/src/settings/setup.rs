//! A setup holds the rules and the `[serve]` settings, and runs the checks that need both.

use std::path::{Path, PathBuf};

use jsonwebtoken::AlgorithmFamily;
use turnike::{
    Algorithm, Builder, Config,
    file::{ConfigFile, Document, MAX_BYTES, read_bytes},
};

use super::{Jwt, SecretEncoding, Serve};
use crate::error::{Error, Result};

/// The `--config` option.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct ConfigArg {
    /// The rules
    #[arg(
        id = "config",
        short = 'c',
        long = "config",
        value_name = "FILE",
        default_value = "turnike.toml"
    )]
    pub(crate) path: PathBuf,
}

#[derive(Clone, Debug)]
pub(crate) struct Setup {
    /// There is no file if the rules came from the command line.
    pub(crate) file: Option<ConfigFile>,
    pub(crate) config: Config,
    pub(crate) serve: Serve,
}

/// An error holds a key's path, what is wrong with it, and the fix.
type SettingError<'a> = (Vec<&'a str>, String, &'static str);

impl Setup {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Self::parse(path, Self::contents(path)?)
    }

    pub(crate) fn contents(path: &Path) -> Result<Vec<u8>> {
        Ok(read_bytes(path, MAX_BYTES)?)
    }

    pub(crate) fn parse(path: &Path, contents: Vec<u8>) -> Result<Self> {
        let file = ConfigFile::try_from(Document::from_bytes(path, contents)?)?;
        let mut serve: Serve = file.section("serve")?.unwrap_or_default();
        serve.files().for_each(|path| *path = file.directory().join(&*path));
        Ok(Self { config: file.config().clone(), file: Some(file), serve })
    }

    pub(crate) fn builder(&self) -> Builder {
        self.file.as_ref().map_or_else(|| self.config.clone().into(), ConfigFile::builder)
    }

    /// Reports every setting that cannot work with the others.
    pub(crate) fn validate(&self) -> Result {
        let mut mistakes = self.serve_mistakes();
        mistakes.extend(self.serve.jwt.iter().flat_map(jwt_mistakes));
        if self.serve.forward_auth.is_some() {
            mistakes.extend(self.forward_auth_mistakes());
        }
        let Some(file) = &self.file else {
            let first = mistakes
                .first()
                .map(|(keys, what, fix)| format!("--{}: {what}; {fix}", keys[1..].join(".")));
            return first.map_or(Ok(()), |text| Err(Error::Failed(text)));
        };
        let errors =
            mistakes.into_iter().map(|(keys, what, fix)| file.error_at(&keys, what, Some(fix)));
        errors.reduce(|all, next| all.and(next)).map_or(Ok(()), |error| Err(error.into()))
    }

    fn serve_mistakes(&self) -> Vec<SettingError<'_>> {
        let serve = &self.serve;
        let checks = [
            (
                serve.forward_auth.is_some()
                    && (serve.upstream.is_some() || serve.listen.is_some()),
                "forward_auth",
                "forward_auth takes the place of listen and upstream",
                "remove it, or remove them",
            ),
            (
                serve.upstream.as_ref().is_some_and(|url| !url.is_bare()),
                "upstream",
                "the upstream's URL has a path or a query",
                "give the scheme, host and port alone, since each request keeps its own path",
            ),
            (
                serve.upstream_ca_file.is_some()
                    && serve.upstream.as_ref().is_some_and(|url| !url.is_https()),
                "upstream_ca_file",
                "the upstream is not reached over TLS",
                "start its URL with https://, or remove this key",
            ),
            (
                serve.workers.is_some_and(|it| !(1..=1024).contains(&it)),
                "workers",
                "out of range",
                "give from 1 to 1024",
            ),
            (
                !(1..=1_000_000).contains(&serve.max_connections),
                "max_connections",
                "out of range",
                "give from 1 to 1000000",
            ),
            (
                serve.max_buffered_bytes < 1 << 24,
                "max_buffered_bytes",
                "out of range",
                "give at least 16777216, which is 16 MiB",
            ),
            (
                !(1024..=1 << 20).contains(&serve.max_header_bytes),
                "max_header_bytes",
                "out of range",
                "give from 1024 to 1048576",
            ),
            (
                serve.proxy_protocol && self.config.clients.trusted_proxies.is_empty(),
                "proxy_protocol",
                "the PROXY protocol is read only from trusted_proxies, and there are none",
                r#"under [clients], write trusted_proxies = ["10.0.0.0/16"] with your balancer's range"#,
            ),
        ];
        let failed = checks.into_iter().filter(|check| check.0);
        failed.map(|(_, key, what, fix)| (vec!["serve", key], what.to_owned(), fix)).collect()
    }

    /// Finds what forward-auth cannot enforce, as it never learns how or when a request ends.
    fn forward_auth_mistakes(&self) -> Vec<SettingError<'_>> {
        const FIX: &str = "remove it, or let Turnike be the proxy with listen and upstream";
        let mut mistakes = Vec::new();
        if self.config.clients.trusted_proxies.is_empty() {
            let what = "forward_auth requires trusted_proxies, the addresses that may ask it";
            let fix = r#"under [clients], write trusted_proxies = ["127.0.0.1"] with your proxy's address"#;
            mistakes.push((vec!["serve", "forward_auth"], what.to_owned(), fix));
        }
        for (name, limits) in &self.config.policies {
            let needs = [
                (
                    limits.iter().any(|it| it.algorithm == Some(Algorithm::Concurrency)),
                    "a concurrency limit",
                    "when a request ends",
                ),
                (
                    limits.iter().any(|it| !it.refund_on.is_empty()),
                    "refund_on",
                    "the response's status",
                ),
            ];
            mistakes.extend(needs.into_iter().filter(|need| need.0).map(|(_, what, unknown)| {
                (
                    vec!["policies", name],
                    format!("{what} cannot work with forward_auth, which never learns {unknown}"),
                    FIX,
                )
            }));
        }
        mistakes
    }
}

fn jwt_mistakes(jwt: &Jwt) -> Vec<SettingError<'_>> {
    let sources = [jwt.secret_env.is_some(), jwt.public_key_file.is_some(), jwt.jwks_url.is_some()];
    let is_for_secret = jwt.algorithm.map(|it| it.family() == AlgorithmFamily::Hmac);
    let checks = [
        (
            sources.iter().filter(|is_given| **is_given).count() != 1,
            None,
            "tokens need one source of keys",
            "give one of secret_env, public_key_file and jwks_url",
        ),
        (
            jwt.secret_encoding != SecretEncoding::Text && jwt.secret_env.is_none(),
            Some("secret_encoding"),
            "there is no secret to decode",
            "remove this key, or give secret_env",
        ),
        (
            is_for_secret.is_some_and(|it| it != jwt.secret_env.is_some()),
            Some("algorithm"),
            "this is for another kind of key than the one given",
            "HS256, HS384 and HS512 go with secret_env, and the others with public keys",
        ),
        (
            jwt.audience.is_none() && jwt.audience_claim != Jwt::default().audience_claim,
            Some("audience_claim"),
            "there is no audience to look for in this claim",
            "set audience to this API's name at the issuer",
        ),
    ];
    let failed = checks.into_iter().filter(|check| check.0);
    let at = |key| ["serve", "jwt"].into_iter().chain(key).collect();
    failed.map(|(_, key, what, fix)| (at(key), what.to_owned(), fix)).collect()
}
