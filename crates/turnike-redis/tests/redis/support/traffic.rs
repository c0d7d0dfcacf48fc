//! Callers that keep a store busy while something happens to it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use tokio::{task::JoinSet, time};
use turnike_core::{HOUR, Limit, Limiter, OnError, Reason, SharedLimiter};
use turnike_redis::RedisStore;

use super::{GENEROUS, MILLISECOND, eventually, strict};

const CALLERS: usize = 32;
const KEYS: u64 = 200;
const PLENTY: u64 = 1_000_000_000;

/// What the callers saw. Their limits are so high that only an outage can refuse them.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) admitted: AtomicU64,
    pub(crate) unavailable: AtomicU64,
    is_over: AtomicBool,
}

pub(crate) struct Traffic {
    limiter: SharedLimiter,
    store: RedisStore,
    tally: Arc<Tally>,
    callers: JoinSet<()>,
}

impl Traffic {
    /// Returns once it flows. A third of the requests also take a concurrency permit.
    pub(crate) async fn start(store: &RedisStore, on_error: OnError) -> Self {
        let rates = [Limit::fixed(PLENTY, HOUR), Limit::sliding(PLENTY, HOUR)];
        let build = |limits: Vec<Limit>| {
            Limiter::builder(limits)
                .on_error(on_error)
                .build_shared("traffic", store.clone())
                .unwrap()
        };
        let limiter = build(rates.to_vec());
        let with_permits = build(rates.into_iter().chain(Limit::concurrency(PLENTY)).collect());
        let (tally, mut callers) = (Arc::<Tally>::default(), JoinSet::new());
        for caller in 0..CALLERS {
            let limiter = if caller % 3 == 0 { &with_permits } else { &limiter };
            callers.spawn(call(limiter.clone(), Arc::clone(&tally)));
        }
        let traffic = Self { limiter: with_permits, store: store.clone(), tally, callers };
        traffic.flow().await;
        traffic
    }

    /// Waits until some hundred more requests have had an answer.
    pub(crate) async fn flow(&self) {
        let answered = || self.tally.admitted.load(SeqCst) + self.tally.unavailable.load(SeqCst);
        let goal = answered() + 500;
        eventually("requests are answered", async || answered() >= goal).await;
    }

    /// Checks that every key is counted in the store again within 2 s of `ready`.
    pub(crate) async fn assert_shared_since(&self, ready: Instant) {
        let limiter = strict(Limit::fixed(PLENTY, HOUR), self.store.clone());
        let counts = async || {
            join_all((0..64).map(|key| limiter.try_acquire(key))).await.iter().all(Result::is_ok)
        };
        eventually("counting is shared", counts).await;
        assert!(ready.elapsed() < Duration::from_secs(2), "it took {:?}", ready.elapsed());
        self.flow().await;
    }

    /// Returns how many requests were admitted, how many found no store, and how many it counted.
    pub(crate) async fn stop(self) -> (u64, u64, u64) {
        self.tally.is_over.store(true, SeqCst);
        time::timeout(GENEROUS, self.callers.join_all()).await.expect("a caller hangs");
        let mut counted = 0;
        let mut usages = Vec::new();
        eventually("the store answers", async || {
            usages = join_all((0..KEYS).map(|key| self.limiter.usage(key))).await;
            usages.iter().all(Result::is_ok)
        })
        .await;
        for usage in usages.into_iter().flatten() {
            assert_eq!(usage[0].remaining, usage[1].remaining, "a chain was charged in part");
            assert_eq!(usage[2].remaining, PLENTY, "a permit has leaked");
            counted += PLENTY - usage[0].remaining;
        }
        (self.tally.admitted.load(SeqCst), self.tally.unavailable.load(SeqCst), counted)
    }
}

async fn call(limiter: SharedLimiter, tally: Arc<Tally>) {
    while !tally.is_over.load(SeqCst) {
        let permit = limiter.try_acquire(fastrand::u64(..KEYS)).await;
        let counter = match &permit {
            Ok(_) => &tally.admitted,
            Err(refusal) if refusal.reason() == Reason::StoreUnavailable => &tally.unavailable,
            Err(refusal) => panic!("a client within its quota was refused: {refusal}"),
        };
        counter.fetch_add(1, SeqCst);
        time::sleep(fastrand::u32(..4) * MILLISECOND).await;
    }
}
