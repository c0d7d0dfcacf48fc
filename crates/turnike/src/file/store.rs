//! The `[store]` table.

use turnike_core::OnError;

use super::spec;
use crate::{
    config,
    document::Document,
    error::{Problem, SettingPath},
};

#[cfg_attr(not(feature = "redis"), expect(clippy::needless_pass_by_value))]
pub(super) fn lower(
    spec: spec::Store,
    document: &Document,
    problems: &mut Vec<Problem>,
) -> config::Store {
    #[cfg(not(feature = "redis"))]
    problems.extend(needs_feature(document, problems));
    let default = config::Store::default();
    config::Store {
        max_keys: spec.max_keys.unwrap_or(default.max_keys),
        on_error: match spec.on_error {
            None => default.on_error,
            Some(spec::OnError::Local) => OnError::Local,
            Some(spec::OnError::Allow) => OnError::Allow,
            Some(spec::OnError::Deny) => OnError::Deny,
        },
        #[cfg(feature = "redis")]
        redis: redis(spec, document, problems),
    }
}

#[cfg(not(feature = "redis"))]
fn needs_feature(document: &Document, problems: &[Problem]) -> Option<Problem> {
    let keys = document.root().get("store")?.entries().into_iter().map(|(key, _)| key);
    let at = keys
        .filter(|key| !["max_keys", "on_error"].contains(key))
        .map(|key| SettingPath::section("store").key(key))
        .find(|at| problems.iter().all(|problem| problem.at != *at))?;
    let help = r#"turn on turnike's feature in Cargo.toml: features = ["redis"]"#;
    Some(Problem::new(at, "this program was built without Redis").with_help(help.to_owned()))
}

#[cfg(feature = "redis")]
fn redis(
    spec: spec::Store,
    document: &Document,
    problems: &mut Vec<Problem>,
) -> config::redis::Redis {
    #[rustfmt::skip]
    let mistakes = [
        (spec.redis.as_ref().is_some_and(|urls| urls.0.is_empty()), "redis", "a URL is needed"),
        (spec.redis.is_some() && spec.redis_env.is_some(), "redis_env", "give `redis` or `redis_env`, not both"),
        (spec.sentinel_password.is_some() && spec.sentinel_password_env.is_some(), "sentinel_password_env", "give the password or its variable, not both"),
        (spec.cert_file.is_some() && spec.key_file.is_none(), "cert_file", "a client certificate needs its `key_file`"),
        (spec.key_file.is_some() && spec.cert_file.is_none(), "key_file", "a private key needs its `cert_file`"),
    ];
    let made = mistakes.into_iter().filter(|(is_made, ..)| *is_made);
    problems.extend(
        made.map(|(_, key, text)| Problem::new(SettingPath::section("store").key(key), text)),
    );
    // Paths are made absolute, so that another spelling of the config file's path is no change of
    // settings.
    let beside = |file| {
        let path = document.directory().join(file);
        std::path::absolute(&path).unwrap_or(path)
    };
    let mut settings = turnike_redis::RedisSettings::from_urls(spec.redis.unwrap_or_default().0);
    settings.prefix = spec.prefix.unwrap_or(settings.prefix);
    settings.timeout = spec.timeout.map_or(settings.timeout, Into::into);
    settings.lease = spec.lease.map_or(settings.lease, Into::into);
    settings.cluster = spec.cluster;
    settings.cluster_slots = spec.cluster_slots.unwrap_or(settings.cluster_slots);
    settings.sentinel = spec.sentinel;
    settings.sentinel_username = spec.sentinel_username;
    settings.sentinel_password = spec.sentinel_password;
    settings.ca_file = spec.ca_file.map(beside);
    settings.client_certificate = spec.cert_file.map(beside).zip(spec.key_file.map(beside));
    let redis = config::redis::Redis {
        settings,
        url_env: spec.redis_env,
        sentinel_password_env: spec.sentinel_password_env,
    };
    problems.extend(redis.check_values());
    redis
}
