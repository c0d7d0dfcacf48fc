//! The one decision path, on which [`Limiter`](crate::Limiter) and the HTTP layer are built. It is
//! internal to Turnike's crates, and may change in any release.
//!
//! A caller makes a [`Counter`] for each limit. For a request it fills in a [`Charge`] for each
//! limit that applies and calls [`Engine::acquire`], which makes all of them or none.

mod attempt;
mod blocked;
mod charge;
mod counter;
mod environment;
mod fast;
mod grant;
mod identity;
mod local;
mod oneshot;
mod owned;
mod scheduler;

use std::{
    hint::cold_path,
    sync::{Arc, atomic::Ordering::Relaxed},
};

pub use self::{
    charge::{Charge, Charges, takes_cost},
    counter::Counter,
    environment::{DEFAULT_MAX_KEYS, Options, check_max_keys},
    grant::Grant,
    identity::identities,
    owned::OwnedCharges,
    scheduler::{Decided, Outcome, Pending, WaitPolicy},
};
use self::{environment::Environment, scheduler::Scheduler};
pub use crate::config::LimitConfig;
use crate::{
    clock::Clock,
    key::KeyMaker,
    queue::WaitState,
    store_api::{OnError, Store, StoreError},
};

/// A set of counters that can be charged together, and their queue. Clones share them.
#[derive(Clone, Debug)]
pub struct Engine {
    env: Arc<Environment>,
    scheduler: Arc<Scheduler>,
}

impl Engine {
    /// An engine without counters.
    pub fn new(options: Options) -> Self {
        let scheduler = Scheduler::new(options);
        Self { env: Arc::clone(&scheduler.env), scheduler }
    }

    /// A counter with no usage in memory. A shared store knows it by `identity`.
    pub fn counter(&self, identity: impl Into<Arc<str>>, config: LimitConfig) -> Counter {
        Counter::new(Arc::clone(&self.env), identity.into(), config)
    }

    /// Makes every charge or none, and leaves each one's status in it. The charges must be on this
    /// engine's counters, no two on the same counter and key, and may be left in another order.
    #[inline(always)]
    pub fn acquire(&self, charges: &mut [Charge<'_>], wait: WaitPolicy<'_>) -> Outcome {
        if let Some(one) = charges.as_mut_array::<1>() {
            self.acquire_few(one, wait)
        } else if let Some(two) = charges.as_mut_array::<2>() {
            self.acquire_few(two, wait)
        } else {
            self.acquire_any(charges, wait)
        }
    }

    #[inline(always)]
    fn acquire_few<const N: usize>(
        &self,
        charges: &mut [Charge<'_>; N],
        wait: WaitPolicy<'_>,
    ) -> Outcome {
        let decided = match &mut charges[..] {
            [only] => fast::decide_one(&self.env, only, !matches!(wait, WaitPolicy::Never)),
            [a, b] => fast::admit_two(&self.env, a, b).map(Ok),
            _ => None,
        };
        match decided {
            Some(Ok(grant)) => return Outcome::Admitted(grant),
            Some(Err(refusal)) => return Outcome::Refused(refusal),
            None => cold_path(),
        }
        // The general routine gets a copy, so that the fast path's charges can stay in registers.
        let mut copy = *charges;
        let outcome = self.acquire_any(&mut copy, wait);
        *charges = copy;
        outcome
    }

    #[inline]
    fn acquire_any(&self, charges: &mut [Charge<'_>], wait: WaitPolicy<'_>) -> Outcome {
        match self.scheduler.acquire(charges, wait) {
            Ok(Ok(grant)) => Outcome::Admitted(grant),
            Ok(Err(refusal)) => Outcome::Refused(refusal),
            Err(pending) => Outcome::Pending(pending),
        }
    }

    /// Fills in the status of each charge, and charges and counts nothing. The charges are left in
    /// the order of their tags.
    pub async fn inspect(&self, charges: &mut [Charge<'_>]) -> Result<(), StoreError> {
        attempt::inspect(&self.env, charges).await?;
        charges.sort_by_key(|charge| charge.tag);
        Ok(())
    }

    /// Checks the charges in memory, and makes them if `commit` is set, for a store built on this
    /// engine. Such a store has no queue and counts no refusals.
    pub(crate) fn decide_for_store(&self, charges: &mut [Charge<'_>], commit: bool) {
        local::sort_for_locking(charges);
        local::decide(&self.env, charges, WaitState::New, commit);
    }

    /// Has the waiters decided again after [`Counter::set_config`]. Those with a charge on one of
    /// the `retired` counters end as [`Decided::Outdated`].
    pub fn review(&self, retired: &[Counter]) {
        self.scheduler.review(retired);
    }

    /// Changes [`Options::max_keys`] and [`Options::on_error`]. No key is evicted.
    pub fn reconfigure(&self, max_keys: usize, on_error: OnError) {
        *self.env.on_error.lock() = on_error;
        self.env.max_keys.store(max_keys, Relaxed);
        self.env.sweeper.tables().iter().for_each(|table| table.set_max_keys(max_keys));
    }

    /// The maker of this engine's keys.
    #[inline]
    pub fn keys(&self) -> &KeyMaker {
        &self.env.keys
    }

    /// This engine's clock.
    #[inline]
    pub fn clock(&self) -> &Clock {
        &self.env.clock
    }

    /// The shared store, if there is one.
    pub fn store(&self) -> Option<&dyn Store> {
        self.env.store.as_deref()
    }

    /// How many decisions have followed [`Options::on_error`] because the store gave no response.
    pub fn store_errors(&self) -> u64 {
        self.env.store_errors.load(Relaxed)
    }
}
