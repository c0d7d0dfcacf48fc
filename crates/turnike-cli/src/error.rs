//! Why a command failed, and the exit status that says so.

use std::fmt::Display;

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The command could not do its job: status 1.
    #[error("{0}")]
    Failed(String),
    /// A secret is missing from the environment: status 1.
    #[error("the environment variable {name} is not set, for {setting}")]
    Unset { setting: &'static str, name: String },
    /// The rules are invalid: status 1.
    #[error(transparent)]
    Rules(#[from] turnike::ConfigError),
}

/// Says what was being done when a cause arose: `cannot read keys.toml: permission denied`.
pub(crate) trait ResultExt<T> {
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Display> ResultExt<T> for Result<T, E> {
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| Error::Failed(format!("{}: {cause}", doing())))
    }
}
