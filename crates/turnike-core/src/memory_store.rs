//! The memory store behind the [`Store`] trait.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::store::{
    Adjustment, LimitStatus, Responder, Store, StoreCharge, StoreError, StoreRequest, StoreResponse,
};
use crate::{
    Order,
    clock::Clock,
    config::LimitConfig,
    engine::{Claim, Counter, Engine, Options, Place},
    memory::Change,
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

    fn counter(&self, counters: &mut HashMap<Arc<str>, Counter>, charge: &StoreCharge) -> Counter {
        let StoreCharge { rule, shadow, .. } = *charge;
        let terms = LimitConfig {
            rule,
            shadow,
            queue: 0,
            max_wait: 0,
            order: Order::default(),
            local: true,
        };
        let counter = counters.entry(Arc::clone(&charge.limit));
        let counter =
            counter.or_insert_with(|| self.engine.counter(Arc::clone(&charge.limit), terms));
        counter.set_terms(terms);
        counter.clone()
    }

    fn readings(&self, question: &StoreRequest) -> Vec<LimitStatus> {
        let mut counters = self.counters.lock();
        let claim = |(index, charge): (usize, &StoreCharge)| {
            Claim::new(self.counter(&mut counters, charge), charge.key, charge.cost).tagged(index)
        };
        let mut claims: Vec<_> = question.charges.iter().enumerate().map(claim).collect();
        crate::engine::sort_for_locking(&mut claims);
        self.engine.core().decide_in_memory(&mut claims, Place::Newcomer, question.commit);
        claims.sort_by_key(Claim::tag);
        claims.iter().map(|claim| claim.reading).collect()
    }
}

impl Store for MemoryStore {
    fn try_respond(&self, question: &StoreRequest) -> Option<StoreResponse> {
        Some(Ok(self.readings(question)))
    }

    fn submit(&self, question: StoreRequest, reply: Responder) {
        reply.send(Ok(self.readings(&question)));
    }

    fn adjust(&self, charge: StoreCharge, adjustment: Adjustment) {
        let counter = self.counter(&mut self.counters.lock(), &charge);
        counter.change(&charge.key, Change::Amend(adjustment, charge.cost));
    }

    fn health(&self) -> Result<(), StoreError> {
        Ok(())
    }
}
