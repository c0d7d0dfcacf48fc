//! Where Redis is and how to use it, as plain data.

mod error;
mod redis_settings;
mod url;

pub use error::SettingsError;
pub(crate) use error::invalid;
pub use redis_settings::RedisSettings;
pub(crate) use url::ServerAddress;
