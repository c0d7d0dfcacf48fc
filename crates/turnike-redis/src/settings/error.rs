//! The error for settings that cannot be used.

use std::{io, path::PathBuf};

/// Why a [`RedisStore`](crate::RedisStore) could not be made. It never holds a URL or a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SettingsError {
    /// A setting is malformed, out of range or at odds with another.
    #[error("{problem}")]
    Invalid {
        /// The name of the setting.
        setting: &'static str,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// A certificate or a key cannot be used.
    #[error("cannot use {}: {problem}", path.display())]
    File {
        /// The name of the setting.
        setting: &'static str,
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// The system refused the store its thread.
    #[error("cannot start the Redis store's thread: {0}")]
    Thread(io::Error),
}

impl SettingsError {
    /// The setting at fault: `url`, `cluster_slots`, `sentinel`, `sentinel_password`, `ca_file`,
    /// `cert_file`, `key_file`, `prefix`, `timeout` or `lease`.
    pub fn setting(&self) -> Option<&'static str> {
        match self {
            Self::Invalid { setting, .. } | Self::File { setting, .. } => Some(setting),
            Self::Thread(_) => None,
        }
    }
}

/// Shorthand for [`SettingsError::Invalid`].
pub(crate) fn invalid(setting: &'static str, problem: &'static str) -> SettingsError {
    SettingsError::Invalid { setting, problem }
}
