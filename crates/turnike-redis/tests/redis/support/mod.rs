//! What the tests share.

mod cluster;
mod log;
mod relay;
mod server;
mod traffic;

use std::time::{Duration, Instant};

pub(crate) use cluster::{Cluster, SHARDS};
pub(crate) use log::Log;
pub(crate) use relay::Relay;
pub(crate) use server::{Server, free_port};
pub(crate) use traffic::Traffic;
use turnike_core::{HOUR, Limit, Limiter, ManualClock, OnError, SharedLimiter, store::Store};
use turnike_redis::{RedisSettings, RedisStore};

/// Long enough that nothing times out on a loaded machine.
pub(crate) const GENEROUS: Duration = Duration::from_secs(30);

pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);

/// A clock in the year 2096, so that the server expires no key that is dated by it.
pub(crate) fn future_clock() -> ManualClock {
    let clock = ManualClock::new();
    clock.advance(Duration::from_secs(4_000_000_000));
    clock
}

pub(crate) fn store(settings: RedisSettings) -> RedisStore {
    RedisStore::new(settings).unwrap()
}

/// A limiter that refuses what the store does not answer, so that a test cannot pass in memory.
pub(crate) fn strict(limits: impl IntoIterator<Item = Limit>, store: impl Store) -> SharedLimiter {
    Limiter::builder(limits).on_error(OnError::Deny).build_shared("test", store).unwrap()
}

/// Waits until `condition` holds, and tells how long that took.
pub(crate) async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) -> Duration {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < GENEROUS, "gave up waiting until {what}");
        tokio::time::sleep(10 * MILLISECOND).await;
    }
    start.elapsed()
}

/// The permits left under the first limit, as the store has it.
pub(crate) async fn remaining(limiter: &SharedLimiter, key: &str) -> u64 {
    limiter.usage(key).await.unwrap()[0].remaining
}

/// Why a store with these settings cannot count.
pub(crate) async fn complaint(settings: RedisSettings) -> String {
    let store = store(settings);
    assert!(strict(Limit::fixed(1, HOUR), store.clone()).try_acquire("k").await.is_err());
    store.health().unwrap_err().to_string()
}

pub(crate) async fn assert_counts(settings: RedisSettings) {
    let store = store(settings);
    let (limiter, key) =
        (strict(Limit::fixed(5, HOUR), store.clone()), fastrand::u64(..).to_string());
    assert!(limiter.try_acquire(&key).await.is_ok(), "{:?}", store.health());
    assert_eq!(remaining(&limiter, &key).await, 4);
}
