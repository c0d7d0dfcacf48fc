//! The limiter that counts in memory.

use std::sync::Arc;

use super::{
    Permit, Reservation,
    chain::{AcquireOptions, Chain},
};
use crate::{AsKey, Limit, LimitError, Refusal, Stats, Usage};

/// Limits by key, in memory, from any thread and under any async runtime or none. A request is
/// charged to all of its limits or to none. Clones share their counts.
///
/// ```
/// use turnike_core::{Limit, Limiter};
///
/// let exports = Limiter::new(Limit::concurrency(1))?;
/// let running = exports.try_acquire("acme")?;
/// assert!(exports.try_acquire("acme").is_err());
/// drop(running);
/// assert!(exports.try_acquire("acme").is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Costs
///
/// A cost is charged to every limit. If some limits are [`weighted`](Limit::weighted), it is
/// charged to those, and the others count 1. A cost of 0 takes nothing, never waits, and passes if
/// a permit is left.
#[derive(Clone, Debug)]
pub struct Limiter(pub(super) Arc<Chain>);

impl Limiter {
    /// Takes a permit, and never waits.
    #[inline]
    pub fn try_acquire(&self, key: impl AsKey) -> Result<Permit, Refusal> {
        self.try_acquire_n(key, 1)
    }

    /// Takes `cost` permits, and never waits.
    #[inline(always)]
    pub fn try_acquire_n(&self, key: impl AsKey, cost: u64) -> Result<Permit, Refusal> {
        self.0.acquire_blocking(self.0.key(key), cost, AcquireOptions::TRY).map(Permit::from)
    }

    /// Takes a permit, waiting for it if the limit has a [`queue`](Limit::queue).
    ///
    /// The request joins the queue when the future is first polled. Dropping the future frees its
    /// place, and loses no permit.
    pub async fn acquire(&self, key: impl AsKey) -> Result<Permit, Refusal> {
        self.acquire_n(key, 1).await
    }

    /// Takes `cost` permits, waiting as [`acquire`](Self::acquire) does.
    pub async fn acquire_n(&self, key: impl AsKey, cost: u64) -> Result<Permit, Refusal> {
        self.0.acquire(self.0.key(key), cost, AcquireOptions::WAIT).await.map(Permit::from)
    }

    /// [`acquire`](Self::acquire) for a plain thread, which it blocks while it waits.
    pub fn acquire_blocking(&self, key: impl AsKey) -> Result<Permit, Refusal> {
        self.acquire_n_blocking(key, 1)
    }

    /// [`acquire_n`](Self::acquire_n) for a plain thread, which it blocks while it waits.
    pub fn acquire_n_blocking(&self, key: impl AsKey, cost: u64) -> Result<Permit, Refusal> {
        self.0.acquire_blocking(self.0.key(key), cost, AcquireOptions::WAIT).map(Permit::from)
    }

    /// Takes an estimated cost that can be settled or refunded afterwards, and never waits.
    pub fn try_reserve(&self, key: impl AsKey, cost: u64) -> Result<Reservation, Refusal> {
        self.0
            .acquire_blocking(self.0.key(key), cost, AcquireOptions::TRY_RESERVE)
            .map(Reservation::from)
    }

    /// Takes an estimated cost that can be settled or refunded afterwards, waiting as
    /// [`acquire`](Self::acquire) does.
    pub async fn reserve(&self, key: impl AsKey, cost: u64) -> Result<Reservation, Refusal> {
        self.0.acquire(self.0.key(key), cost, AcquireOptions::RESERVE).await.map(Reservation::from)
    }

    /// The key's usage of each limit that counts, in the order given.
    pub fn usage(&self, key: impl AsKey) -> Vec<Usage> {
        // Without a store, the result is ready at once and is never an error.
        pollster::block_on(self.0.usage(self.0.key(key))).unwrap_or_default()
    }

    /// Forgets what the key has used. Concurrency permits stay with their holders.
    pub fn reset(&self, key: impl AsKey) {
        self.0.reset(self.0.key(key));
    }

    /// The statistics of each limit that counts, in the order given.
    pub fn stats(&self) -> Vec<Stats> {
        self.0.stats()
    }

    /// Changes counts, capacities, segments and queues at once. Usage is kept, and waiters are
    /// decided again. Each limit must keep its place, algorithm, period and weighting.
    pub fn update(&self, limits: impl IntoIterator<Item = Limit>) -> Result<(), LimitError> {
        self.0.update(&Vec::from_iter(limits))
    }
}
