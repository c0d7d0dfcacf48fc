//! Sharing the counts between instances, through Redis or Valkey.
//!
//! ```no_run
//! use turnike::{Limit, MINUTE, Turnike};
//!
//! let turnike = Turnike::builder()
//!     .global(Limit::sliding(100, MINUTE))
//!     .redis("redis://127.0.0.1:6379")
//!     .build()?;
//! # Ok::<(), turnike::ConfigError>(())
//! ```

use std::{env, fmt, sync::Arc};

pub use turnike_redis::{RedisSettings, RedisStore, SettingsError};

use crate::{
    Builder, Config, ConfigError, Turnike,
    builder::StoreChoice,
    error::{At, Problem},
};

/// Where Redis is, as a [`Config`] has it. A URL or [`RedisSettings`] converts into one. Without a
/// URL or a variable, the counts stay in memory.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Redis {
    /// All that does not come from the environment.
    pub settings: RedisSettings,
    /// The variable that holds the URL, or several with spaces between.
    pub url_env: Option<String>,
    /// The variable that holds the Sentinels' own password.
    pub sentinel_password_env: Option<String>,
}

impl Redis {
    fn is_set(&self) -> bool {
        !self.settings.urls.is_empty() || self.url_env.is_some()
    }

    /// Finds the mistakes that building would, in the variables and certificates too, and connects
    /// to nothing.
    pub fn check(&self) -> Result<(), ConfigError> {
        if self.is_set() {
            self.resolve()?.check().map_err(|error| self.problem(&error))?;
        }
        Ok(())
    }

    /// Finds a mistake that is one on every machine, whatever its variables and files.
    #[cfg(feature = "file")]
    pub(crate) fn check_values(&self) -> Option<Problem> {
        let mut settings = self.settings.clone();
        if settings.urls.is_empty() {
            let is_tls = settings.ca_file.is_some() || settings.client_certificate.is_some();
            settings.urls.push(if is_tls { "rediss://host" } else { "redis://host" }.to_owned());
        }
        if self.sentinel_password_env.is_some() {
            settings.sentinel_password.get_or_insert_default();
        }
        let error = settings.check().err()?;
        matches!(error, SettingsError::Invalid { .. }).then(|| self.problem(&error))
    }

    fn resolve(&self) -> Result<RedisSettings, Problem> {
        let mut settings = self.settings.clone();
        if let Some(name) = &self.url_env {
            let urls = variable(name, "redis_env")?;
            settings.urls = urls.split_whitespace().map(str::to_owned).collect();
        }
        if let Some(name) = &self.sentinel_password_env {
            settings.sentinel_password = Some(variable(name, "sentinel_password_env")?);
        }
        Ok(settings)
    }

    fn problem(&self, error: &SettingsError) -> Problem {
        let at = match error.setting() {
            Some("url") if self.url_env.is_some() => "redis_env",
            Some("url") | None => "redis",
            Some(setting) => setting,
        };
        let at = At::section("store").key(at);
        match error {
            SettingsError::Invalid { problem, .. } => Problem::of_fixed_text(at, problem),
            _ => Problem::new(at, error.to_string()),
        }
    }

    /// Not an error, since one file may serve programs that give a URL and programs that do not.
    fn warn_if_unused(&self) {
        if !self.is_set() && *self != Self::default() {
            tracing::warn!(
                target: "turnike",
                "there are Redis settings but no URL, so each instance counts alone, in memory; \
                 give `redis` or `redis_env` under [store]"
            );
        }
    }
}

fn variable(name: &str, key: &str) -> Result<String, Problem> {
    let at = At::section("store").key(key);
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        let help = format!("the value itself goes in `{}`", key.trim_end_matches("_env"));
        return Err(Problem::new(at, "this is not a variable's name").with_help(help));
    }
    env::var(name).ok().filter(|value| !value.trim().is_empty()).ok_or_else(|| {
        Problem::new(at, format!("the environment variable {name:?} is empty or not set"))
    })
}

impl Default for Redis {
    fn default() -> Self {
        RedisSettings::from_urls([""; 0]).into()
    }
}

impl From<RedisSettings> for Redis {
    fn from(settings: RedisSettings) -> Self {
        Self { settings, url_env: None, sentinel_password_env: None }
    }
}

impl From<&str> for Redis {
    fn from(url: &str) -> Self {
        RedisSettings::new(url).into()
    }
}

impl From<String> for Redis {
    fn from(url: String) -> Self {
        RedisSettings::new(url).into()
    }
}

/// Leaves out the variables' names, where a secret may have been written by mistake.
impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redis").field("settings", &self.settings).finish_non_exhaustive()
    }
}

impl Builder {
    /// Counts in Redis. A URL alone keeps the file's other Redis settings, and any other
    /// [`RedisSettings`] replace them all.
    ///
    /// Building succeeds while Redis is down: [`on_error`](Self::on_error) applies until it is up.
    pub fn redis(mut self, redis: impl Into<Redis>) -> Self {
        let given = redis.into();
        let is_url_alone = given == RedisSettings::from_urls(&given.settings.urls).into();
        self.store = StoreChoice::Configured;
        self.edit(move |config| {
            let redis = &mut config.store.redis;
            if is_url_alone {
                (redis.settings.urls, redis.url_env) = (given.settings.urls.clone(), None);
            } else {
                redis.clone_from(&given);
            }
        })
    }
}

impl Turnike {
    /// The store that was made from the config, for example to [flush](RedisStore::flush) it
    /// before the process exits.
    pub fn redis(&self) -> Option<&RedisStore> {
        self.0.redis.store.as_ref()
    }
}

/// What a running Turnike made of its config's Redis.
#[derive(Debug)]
pub(crate) struct RedisInUse {
    store: Option<RedisStore>,
    /// The program chose its store, so no config has a say.
    is_overruled: bool,
}

impl RedisInUse {
    /// The mistakes come apart, to be reported with those of the rules.
    pub(crate) fn open(
        config: &mut Config,
        choice: StoreChoice,
    ) -> (Self, StoreChoice, Result<(), ConfigError>) {
        let mut in_use =
            Self { store: None, is_overruled: !matches!(choice, StoreChoice::Configured) };
        let redis = in_use.in_effect(config);
        redis.warn_if_unused();
        if !redis.is_set() {
            return (in_use, choice, Ok(()));
        }
        let open = |settings| RedisStore::new(settings).map_err(|error| redis.problem(&error));
        match redis.resolve().and_then(open) {
            Ok(store) => {
                in_use.store = Some(store.clone());
                (in_use, StoreChoice::Given(Arc::new(store)), Ok(()))
            }
            Err(problem) => (in_use, choice, Err(problem.into())),
        }
    }

    pub(crate) fn check_unchanged(
        &self,
        running: &Config,
        next: &mut Config,
    ) -> Result<(), ConfigError> {
        let (running, next) = (&running.store.redis, self.in_effect(next));
        if running == next {
            return Ok(());
        }
        if !(running.is_set() || next.is_set()) {
            next.warn_if_unused();
            return Ok(());
        }
        let message = "the Redis settings have changed, and that needs a restart";
        let help = "restart, or change them back to reload the rest".to_owned();
        Err(Problem::new(At::section("store"), message).with_help(help).into())
    }

    fn in_effect<'a>(&self, config: &'a mut Config) -> &'a Redis {
        if self.is_overruled {
            config.store.redis = Redis::default();
        }
        &config.store.redis
    }
}
