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

pub use turnike_redis::{RedisSettings, RedisStore, SettingsError};

pub use crate::config::redis::Redis;
use crate::{Builder, Turnike, instance::StoreChoice};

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
        self.0.store.redis.as_ref()
    }
}
