//! The settings of a limiter.

use std::sync::Arc;

use super::{Limiter, SharedLimiter, chain::Chain};
use crate::{Limit, LimitError, OnError, clock::Clock, engine::Options, store_api::Store};

/// Builds a [`Limiter`] or a [`SharedLimiter`] with other settings than the defaults.
#[derive(Debug)]
#[must_use]
pub struct LimiterBuilder {
    limits: Vec<Limit>,
    options: Options,
}

impl Limiter {
    /// A limiter with the default settings.
    pub fn new(limits: impl IntoIterator<Item = Limit>) -> Result<Self, LimitError> {
        Self::builder(limits).build()
    }

    /// Starts a limiter with a clock or bounds of your choice.
    pub fn builder(limits: impl IntoIterator<Item = Limit>) -> LimiterBuilder {
        LimiterBuilder { limits: limits.into_iter().collect(), options: Options::default() }
    }
}

impl SharedLimiter {
    /// A limiter that shares its counts with all others of the same `name` in `store`.
    pub fn new(
        name: &str,
        limits: impl IntoIterator<Item = Limit>,
        store: impl Store,
    ) -> Result<Self, LimitError> {
        Limiter::builder(limits).build_shared(name, store)
    }
}

impl LimiterBuilder {
    /// Runs on this clock, such as a [`ManualClock`](crate::ManualClock).
    pub fn clock(mut self, clock: impl Into<Clock>) -> Self {
        self.options.clock = clock.into();
        self
    }

    /// The most keys that each limit tracks in memory (default 1,000,000). No key is evicted to
    /// make room: further keys share overflow cells, of which there are about as many.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.options.max_keys = max_keys;
        self
    }

    /// The most requests that wait at once, over all keys (default 100,000). At this bound, the key
    /// with the most waiters gives up a place to another key's newcomer.
    pub fn max_waiters(mut self, max_waiters: usize) -> Self {
        self.options.max_waiters = max_waiters;
        self
    }

    /// What a shared limiter does while its store is unavailable.
    pub fn on_error(mut self, on_error: OnError) -> Self {
        self.options.on_error = on_error;
        self
    }

    /// A limiter that counts in memory.
    pub fn build(self) -> Result<Limiter, LimitError> {
        Ok(Limiter(Arc::new(Chain::new("", &self.limits, self.options)?)))
    }

    /// A limiter that counts in `store`, together with all others of the same `name`.
    pub fn build_shared(
        mut self,
        name: &str,
        store: impl Store,
    ) -> Result<SharedLimiter, LimitError> {
        self.options.store = Some(Arc::new(store));
        Ok(SharedLimiter(Arc::new(Chain::new(name, &self.limits, self.options)?)))
    }
}
