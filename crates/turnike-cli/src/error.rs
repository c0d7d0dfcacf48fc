//! A command that fails returns one of these errors, and the process exits with status 1.

use std::fmt::Display;

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Failed(String),
    /// A secret is missing from the environment. `turnike check` only notes this.
    #[error("the environment variable {name} is not set, for {setting}")]
    Unset { setting: &'static str, name: String },
    #[error(transparent)]
    Rules(#[from] turnike::ConfigError),
}

/// Prefixes an error with what was being done, as in `cannot read keys.toml: permission denied`.
pub(crate) trait ResultExt<T> {
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Display> ResultExt<T> for Result<T, E> {
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| Error::Failed(format!("{}: {cause}", doing())))
    }
}
