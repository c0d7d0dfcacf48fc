//! The settings of a limiter.

use std::sync::Arc;

use super::{Chain, Limiter, SharedLimiter, chain::validate};
use crate::{
    Limit, LimitError, OnError,
    clock::Clock,
    engine::{Engine, Options, check_max_keys, identities},
    store::Store,
};

/// Builds a [`Limiter`] or a [`SharedLimiter`] with other settings than the defaults.
#[derive(Debug)]
#[must_use]
pub struct LimiterBuilder {
    limits: Vec<Limit>,
    options: Options,
}

impl LimiterBuilder {
    pub(super) fn new(limits: impl IntoIterator<Item = Limit>) -> Self {
        Self { limits: limits.into_iter().collect(), options: Options::default() }
    }

    /// Runs on this clock, such as a [`ManualClock`](crate::ManualClock).
    pub fn clock(mut self, clock: impl Into<Clock>) -> Self {
        self.options.clock = clock.into();
        self
    }

    /// The most keys that each limit tracks in memory (default 1,000,000). No key is evicted to
    /// make availability: further keys share as many overflow cells.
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
        self.chain("").map(Limiter)
    }

    /// A limiter that counts in `store`, together with all others of the same `name`.
    pub fn build_shared(
        mut self,
        name: &str,
        store: impl Store,
    ) -> Result<SharedLimiter, LimitError> {
        self.options.store = Some(Arc::new(store));
        self.chain(name).map(SharedLimiter)
    }

    fn chain(self, name: &str) -> Result<Arc<Chain>, LimitError> {
        check_max_keys(self.options.max_keys)?;
        let limits = validate(&self.limits)?;
        let engine = Engine::new(self.options);
        let identities = identities(name, limits.iter().map(|(limit, _)| *limit));
        let links = limits.into_iter().zip(identities);
        let links: Vec<_> = links
            .map(|((limit, terms), identity)| (engine.counter(identity, terms), limit))
            .collect();
        Ok(Arc::new(Chain::new(engine, links)))
    }
}
