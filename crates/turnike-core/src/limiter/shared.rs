//! The limiter that counts in a shared store.

use std::sync::Arc;

use super::{
    Permit, Reservation,
    chain::{AcquireOptions, Chain},
};
use crate::{AsKey, Limit, LimitError, Refusal, Stats, Usage, store_api::StoreError};

/// A [`Limiter`](super::Limiter) whose counts live in a [`Store`](crate::store::Store), so that
/// several processes share them. Its methods mean the same, and wait for the store's response;
/// dropping one of their futures gives back what the store grants to it. Queues are ordered within
/// one process.
///
/// For other settings, see [`LimiterBuilder::build_shared`](super::LimiterBuilder::build_shared).
#[derive(Clone, Debug)]
pub struct SharedLimiter(pub(super) Arc<Chain>);

impl SharedLimiter {
    /// Takes a permit, and never waits in a queue.
    pub async fn try_acquire(&self, key: impl AsKey) -> Result<Permit, Refusal> {
        self.try_acquire_n(key, 1).await
    }

    /// Takes `cost` permits, and never waits in a queue.
    pub async fn try_acquire_n(&self, key: impl AsKey, cost: u64) -> Result<Permit, Refusal> {
        self.0.acquire(self.0.key(key), cost, AcquireOptions::TRY).await.map(Permit::from)
    }

    /// Takes a permit, waiting for it if the limit has a [`queue`](Limit::queue).
    pub async fn acquire(&self, key: impl AsKey) -> Result<Permit, Refusal> {
        self.acquire_n(key, 1).await
    }

    /// Takes `cost` permits, waiting for them if the limit has a [`queue`](Limit::queue).
    pub async fn acquire_n(&self, key: impl AsKey, cost: u64) -> Result<Permit, Refusal> {
        self.0.acquire(self.0.key(key), cost, AcquireOptions::WAIT).await.map(Permit::from)
    }

    /// Takes an estimated cost that can be settled afterwards, and never waits in a queue.
    pub async fn try_reserve(&self, key: impl AsKey, cost: u64) -> Result<Reservation, Refusal> {
        self.0
            .acquire(self.0.key(key), cost, AcquireOptions::TRY_RESERVE)
            .await
            .map(Reservation::from)
    }

    /// Takes an estimated cost that can be settled afterwards, waiting if the limit has a queue.
    pub async fn reserve(&self, key: impl AsKey, cost: u64) -> Result<Reservation, Refusal> {
        self.0.acquire(self.0.key(key), cost, AcquireOptions::RESERVE).await.map(Reservation::from)
    }

    /// The key's usage of each limit that counts, in the order given.
    pub async fn usage(&self, key: impl AsKey) -> Result<Vec<Usage>, StoreError> {
        self.0.usage(self.0.key(key)).await
    }

    /// Forgets what the key has used. Concurrency permits stay with their holders.
    pub async fn reset(&self, key: impl AsKey) -> Result<(), StoreError> {
        let key = self.0.key(key);
        self.0.reset(key);
        // The store responds to this check only after it has made the reset.
        self.0.usage(key).await.map(drop)
    }

    /// This process's statistics of each limit that counts, in the order given.
    pub fn stats(&self) -> Vec<Stats> {
        self.0.stats()
    }

    /// Changes this process's limits as [`Limiter::update`](super::Limiter::update) does.
    pub fn update(&self, limits: impl IntoIterator<Item = Limit>) -> Result<(), LimitError> {
        self.0.update(&Vec::from_iter(limits))
    }
}
