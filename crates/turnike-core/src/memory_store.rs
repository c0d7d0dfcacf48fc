//! A [`Store`] that keeps its counts in this process.

use std::{collections::HashMap, sync::Arc};

use crate::{
    Order,
    algorithm::{Adjustment, LimitStatus},
    clock::Clock,
    config::LimitConfig,
    engine::{Charge, Counter, Engine, Options},
    store_api::{Responder, Store, StoreCharge, StoreError, StoreRequest, StoreResponse},
    sync::Mutex,
};

/// A store that the limiters of one process share, as instances share Redis. It stands in for
/// Redis in tests; a [`Limiter`](crate::Limiter) needs no store and is faster. Clones share their
/// counts.
#[derive(Clone, Debug)]
pub struct MemoryStore {
    engine: Engine,
    counters: Arc<Mutex<HashMap<Arc<str>, Counter>>>,
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::with_clock(Clock::default())
    }
}

impl MemoryStore {
    /// An empty store on the given clock.
    pub fn with_clock(clock: impl Into<Clock>) -> Self {
        let options = Options { clock: clock.into(), ..Options::default() };
        Self { engine: Engine::new(options), counters: Arc::default() }
    }

    /// The counter for a charge. Every charge brings its own rule, so the counter's own rule is
    /// never updated.
    fn counter(&self, counters: &mut HashMap<Arc<str>, Counter>, charge: &StoreCharge) -> Counter {
        let StoreCharge { ref limit, rule, shadow, .. } = *charge;
        let config = LimitConfig {
            rule,
            shadow,
            queue: 0,
            max_wait: 0,
            order: Order::default(),
            local: true,
        };
        let new = || self.engine.counter(Arc::clone(limit), config);
        let counter = counters.entry(Arc::clone(limit)).or_insert_with(new);
        counter.set_config(LimitConfig { shadow, ..counter.config() });
        counter.clone()
    }

    fn decide(&self, request: &StoreRequest) -> Vec<LimitStatus> {
        let mut known = self.counters.lock();
        let counters =
            Vec::from_iter(request.charges.iter().map(|it| self.counter(&mut known, it)));
        let charges = request.charges.iter().enumerate().map(|(tag, it)| {
            let mut charge = Charge::new(&counters[tag], it.key, it.cost);
            (charge.rule, charge.tag) = (Some(&it.rule), tag);
            charge
        });
        let mut charges = Vec::from_iter(charges);
        self.engine.decide_for_store(&mut charges, request.commit);
        charges.sort_by_key(|charge| charge.tag);
        charges.iter().map(|charge| charge.status).collect()
    }
}

impl Store for MemoryStore {
    fn try_respond(&self, request: &StoreRequest) -> Option<StoreResponse> {
        Some(Ok(self.decide(request)))
    }

    fn submit(&self, request: StoreRequest, responder: Responder) {
        responder.send(Ok(self.decide(&request)));
    }

    fn adjust(&self, charge: StoreCharge, adjustment: Adjustment) {
        let counter = self.counter(&mut self.counters.lock(), &charge);
        counter.adjust(charge.key, Some(&charge.rule), adjustment, charge.cost);
    }

    fn health(&self) -> Result<(), StoreError> {
        Ok(())
    }
}
