//! Opening the store that the config or the program chose.

use std::sync::Arc;

use turnike_core::store::Store;
#[cfg(feature = "redis")]
use turnike_redis::RedisStore;

use crate::{Config, error::Problem};

#[derive(Debug, Default)]
pub(crate) enum StoreChoice {
    /// Counts are kept in Redis if the config names one, and else in memory.
    #[default]
    Configured,
    Memory,
    Given(Arc<dyn Store>),
}

/// Where a running Turnike keeps its counts.
#[derive(Debug, Default)]
pub(crate) struct OpenStore {
    /// This is `None` if the counts are in memory.
    pub(super) shared: Option<Arc<dyn Store>>,
    /// The same store, if it was made from the config.
    #[cfg(feature = "redis")]
    pub(crate) redis: Option<RedisStore>,
    /// Whether the program chose its store, so that no config has a say.
    #[cfg(feature = "redis")]
    is_overruled: bool,
}

#[cfg(not(feature = "redis"))]
impl OpenStore {
    pub(super) fn open(_: &mut Config, choice: StoreChoice) -> Result<Self, Problem> {
        Ok(Self { shared: if let StoreChoice::Given(store) = choice { Some(store) } else { None } })
    }

    pub(super) fn check_unchanged(&self, _: &Config, _: &mut Config) -> Option<Problem> {
        None
    }
}

#[cfg(feature = "redis")]
impl OpenStore {
    pub(super) fn open(config: &mut Config, choice: StoreChoice) -> Result<Self, Problem> {
        let is_overruled = !matches!(choice, StoreChoice::Configured);
        let shared = if let StoreChoice::Given(store) = choice { Some(store) } else { None };
        let mut open = Self { shared, redis: None, is_overruled };
        let redis = open.in_effect(config);
        redis.warn_if_unused();
        if redis.is_set() {
            let store = RedisStore::new(redis.resolve()?).map_err(|error| redis.problem(&error))?;
            open.shared = Some(Arc::new(store.clone()));
            open.redis = Some(store);
        }
        Ok(open)
    }

    pub(super) fn check_unchanged(&self, running: &Config, next: &mut Config) -> Option<Problem> {
        let (running, next) = (&running.store.redis, self.in_effect(next));
        if running == next {
            return None;
        }
        if !(running.is_set() || next.is_set()) {
            next.warn_if_unused();
            return None;
        }
        let message = "the Redis settings have changed, and that needs a restart";
        let help = "restart, or change them back to reload the rest".to_owned();
        Some(Problem::new(crate::error::SettingPath::section("store"), message).with_help(help))
    }

    fn in_effect<'a>(&self, config: &'a mut Config) -> &'a crate::config::redis::Redis {
        if self.is_overruled {
            config.store.redis = Default::default();
        }
        &config.store.redis
    }
}
