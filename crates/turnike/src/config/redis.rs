//! The config's Redis settings, and checking them.

use std::{env, fmt};

use turnike_redis::{RedisSettings, SettingsError};

use crate::error::{ConfigError, Problem, SettingPath};

/// Where Redis is, as a [`Config`](crate::Config) has it. A URL or [`RedisSettings`] converts into
/// one. Without a URL or a variable, the counts stay in memory.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Redis {
    /// The settings that do not come from the environment.
    pub settings: RedisSettings,
    /// The variable that holds the URL, or several with spaces between.
    pub url_env: Option<String>,
    /// The variable that holds the Sentinels' own password.
    pub sentinel_password_env: Option<String>,
}

impl Redis {
    pub(crate) fn is_set(&self) -> bool {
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

    /// Finds a mistake that does not depend on the machine's variables and files.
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

    pub(crate) fn resolve(&self) -> Result<RedisSettings, Problem> {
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

    pub(crate) fn problem(&self, error: &SettingsError) -> Problem {
        let at = match error.setting() {
            Some("url") if self.url_env.is_some() => "redis_env",
            Some("url") | None => "redis",
            Some(setting) => setting,
        };
        let at = SettingPath::section("store").key(at);
        match error {
            SettingsError::Invalid { problem, .. } => Problem::of_fixed_text(at, problem),
            _ => Problem::new(at, error.to_string()),
        }
    }

    /// Warns of Redis settings without a URL. That is no error, since one file may serve programs
    /// that give a URL and programs that do not.
    pub(crate) fn warn_if_unused(&self) {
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
    let at = SettingPath::section("store").key(key);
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
