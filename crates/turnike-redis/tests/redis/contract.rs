//! What a limiter promises, on the memory store and on Redis alike.

use std::{pin::pin, time::Duration};

use futures_util::future::join_all;
use turnike_core::{
    DAY, HOUR, Limit, Limiter, MINUTE, ManualClock, OnError, Reason, SECOND, SharedLimiter,
    store::MemoryStore,
};
use turnike_redis::RedisStore;

use crate::support::{GENEROUS, MILLISECOND, Server, eventually, future_clock, remaining};

/// Instances that share a store and a manual clock.
struct Fleet {
    clock: ManualClock,
    memory: MemoryStore,
    server: Option<Server>,
}

impl Fleet {
    fn new(server: Option<Server>) -> Self {
        let clock = future_clock();
        Self { memory: MemoryStore::with_clock(clock.clone()), clock, server }
    }

    fn instance(&self, limits: impl IntoIterator<Item = Limit>) -> SharedLimiter {
        let builder = Limiter::builder(limits).clock(self.clock.clone()).on_error(OnError::Deny);
        let Some(server) = &self.server else {
            return builder.build_shared("test", self.memory.clone()).unwrap();
        };
        let store = RedisStore::on_manual_clock(server.settings(), self.clock.clone());
        builder.build_shared("test", store.unwrap()).unwrap()
    }

    fn pair(
        &self,
        limits: impl IntoIterator<Item = Limit> + Clone,
    ) -> (SharedLimiter, SharedLimiter) {
        (self.instance(limits.clone()), self.instance(limits))
    }
}

macro_rules! contract {
    ($(async fn $name:ident($fleet:ident) $body:block)+) => {$(
        mod $name {
            use super::*;

            async fn run($fleet: Fleet) $body

            #[tokio::test]
            async fn in_memory() {
                run(Fleet::new(None)).await;
            }

            #[tokio::test]
            #[ignore = "needs redis-server"]
            async fn in_redis() {
                run(Fleet::new(Some(Server::start()))).await;
            }
        }
    )+};
}

fn rates(count: u64, period: Duration) -> [Limit; 3] {
    [Limit::fixed, Limit::sliding, Limit::bucket].map(|limit| limit(count, period))
}

async fn admitted(limiter: &SharedLimiter, key: &str, tries: usize) -> usize {
    join_all((0..tries).map(|_| limiter.try_acquire(key))).await.iter().flatten().count()
}

async fn retry_after(limiter: &SharedLimiter, key: &str) -> Duration {
    limiter.try_acquire(key).await.unwrap_err().retry_after().unwrap()
}

contract! {
    async fn instances_share_each_keys_count(fleet) {
        for limit in rates(5, MINUTE) {
            let (a, b) = fleet.pair(limit);
            assert_eq!(admitted(&a, "k", 3).await, 3);
            assert_eq!(admitted(&b, "k", 9).await, 2);
            assert_eq!(admitted(&a, "k", 1).await, 0);
            assert_eq!(admitted(&a, "other", 9).await, 5);
        }
    }

    async fn each_of_many_callers_is_told_its_own_remainder(fleet) {
        for limit in rates(40, MINUTE) {
            let limiter = fleet.instance(limit);
            let permits = join_all((0..50).map(|_| limiter.try_acquire("k"))).await;
            let mut left: Vec<_> = permits.iter().flatten().map(|permit| permit.quota().unwrap().remaining()).collect();
            left.sort_unstable();
            assert_eq!(left, Vec::from_iter(0..40));
        }
    }

    async fn the_retry_time_is_exact(fleet) {
        for period in [MINUTE, 365 * DAY] {
            for limit in rates(1, period) {
                let limiter = fleet.instance(limit);
                assert_eq!(admitted(&limiter, "k", 1).await, 1);
                fleet.clock.advance(45 * SECOND);
                assert_eq!(retry_after(&limiter, "k").await, period - 45 * SECOND);
                fleet.clock.advance(period - 45 * SECOND - 2 * MILLISECOND);
                for left in [2, 1] {
                    assert_eq!(retry_after(&limiter, "k").await, left * MILLISECOND);
                    fleet.clock.advance(MILLISECOND);
                }
                assert_eq!(admitted(&limiter, "k", 2).await, 1);
            }
        }
    }

    async fn a_sliding_window_returns_permits_as_they_were_taken(fleet) {
        let (a, b) = fleet.pair(Limit::sliding(10, MINUTE));
        assert_eq!(admitted(&a, "k", 4).await, 4);
        fleet.clock.advance(50 * SECOND);
        assert_eq!(admitted(&b, "k", 10).await, 6);
        fleet.clock.advance(10 * SECOND);
        assert_eq!(admitted(&a, "k", 10).await, 4);
        assert_eq!(retry_after(&b, "k").await, 50 * SECOND);
    }

    async fn a_bucket_refills_without_drift(fleet) {
        let limiter = fleet.instance(Limit::bucket(3, SECOND));
        let mut total = admitted(&limiter, "k", 5).await;
        for _ in 0..100 {
            fleet.clock.advance(70 * MILLISECOND);
            total += admitted(&limiter, "k", 1).await;
        }
        assert_eq!(total, 3 + 21);
    }

    async fn costs_are_weighed(fleet) {
        for limit in rates(10, MINUTE) {
            let limiter = fleet.instance(limit);
            assert_eq!(limiter.try_acquire_n("k", 11).await.unwrap_err().reason(), Reason::TooLarge);
            assert_eq!(limiter.try_acquire_n("k", u64::MAX).await.unwrap_err().retry_after(), None);
            limiter.try_acquire_n("k", 7).await.unwrap();
            limiter.try_acquire_n("k", 0).await.unwrap();
            assert_eq!(limiter.try_acquire_n("k", 4).await.unwrap_err().reason(), Reason::Rate);
            limiter.try_acquire_n("k", 3).await.unwrap();
        }
    }

    async fn a_chain_is_charged_whole_or_not_at_all(fleet) {
        let limiter = fleet.instance([Limit::sliding(10, HOUR), Limit::fixed(2, SECOND), Limit::bucket(3, MINUTE)]);
        assert_eq!(admitted(&limiter, "k", 8).await, 2);
        assert_eq!(remaining(&limiter, "k").await, 8);
        fleet.clock.advance(SECOND);
        assert_eq!(admitted(&limiter, "k", 8).await, 1);
        assert_eq!(retry_after(&limiter, "k").await, 19 * SECOND);
    }

    async fn refunds_settlements_and_resets_apply_at_once(fleet) {
        for limit in rates(10, MINUTE) {
            let limiter = fleet.instance(limit);
            let reservation = limiter.try_reserve("k", 10).await.unwrap();
            assert_eq!(admitted(&limiter, "k", 1).await, 0);
            reservation.refund();
            assert_eq!(admitted(&limiter, "k", 1).await, 1);
            limiter.try_reserve("k", 5).await.unwrap().settle(2);
            assert_eq!(remaining(&limiter, "k").await, 7);
            limiter.try_reserve("k", 1).await.unwrap().settle(50);
            assert_eq!(admitted(&limiter, "k", 1).await, 0);
            limiter.reset("k").await.unwrap();
            assert_eq!(admitted(&limiter, "k", 11).await, 10);
        }
    }

    async fn a_late_refund_reaches_no_later_window(fleet) {
        for limit in rates(2, MINUTE) {
            let limiter = fleet.instance(limit);
            let reservation = limiter.try_reserve("k", 2).await.unwrap();
            fleet.clock.advance(MINUTE);
            assert_eq!(admitted(&limiter, "k", 2).await, 2);
            reservation.refund();
            assert_eq!(remaining(&limiter, "k").await, 0);
        }
    }

    async fn another_instances_reset_shows_within_a_second(fleet) {
        let (a, b) = fleet.pair(Limit::fixed(1, HOUR));
        assert_eq!(admitted(&a, "k", 1).await + admitted(&a, "k", 1).await, 1);
        b.reset("k").await.unwrap();
        fleet.clock.advance(SECOND);
        assert_eq!(admitted(&a, "k", 1).await, 1);
    }

    async fn a_raised_limit_applies_at_once_and_keeps_the_usage(fleet) {
        for (old, new) in rates(3, MINUTE).into_iter().zip(rates(5, MINUTE)) {
            let limiter = fleet.instance(old);
            assert_eq!(admitted(&limiter, "k", 3).await + admitted(&limiter, "k", 1).await, 3);
            limiter.update(new).unwrap();
            assert_eq!(admitted(&limiter, "k", 3).await, 2);
        }
    }

    async fn local_limits_mix_with_shared_ones(fleet) {
        let (a, b) = fleet.pair([Limit::fixed(3, MINUTE).local(), Limit::sliding(5, MINUTE)]);
        assert_eq!(admitted(&a, "k", 4).await, 3);
        assert_eq!(admitted(&b, "k", 3).await, 2);
        assert_eq!(remaining(&b, "k").await, 1);
    }

    async fn a_shadow_limit_counts_and_refuses_nothing(fleet) {
        let limiter = fleet.instance([Limit::fixed(2, MINUTE).shadow(), Limit::sliding(5, MINUTE)]);
        assert_eq!(admitted(&limiter, "k", 9).await, 5);
        assert_eq!(remaining(&limiter, "k").await, 0);
        assert_eq!(limiter.stats()[0].shadow_refused, 3);
    }

    async fn concurrency_permits_return_when_dropped(fleet) {
        let (a, b) = fleet.pair(Limit::concurrency(3));
        let held = (a.try_acquire_n("k", 2).await.unwrap(), b.try_acquire("k").await.unwrap());
        assert_eq!(a.try_acquire("k").await.unwrap_err().reason(), Reason::Concurrency);
        drop(held.0);
        let again = a.try_acquire("k").await.unwrap();
        assert_eq!(remaining(&b, "k").await, 1);
        drop((again, held.1));
        eventually("all are back", async || remaining(&b, "k").await == 3).await;
    }

    async fn waiters_are_served_in_order(fleet) {
        let limiter = fleet.instance(Limit::fixed(1, SECOND).queue(2));
        limiter.try_acquire("k").await.unwrap();
        let mut waiters = Vec::new();
        for place in 1..=2 {
            let waiter = limiter.clone();
            waiters.push(tokio::spawn(async move { waiter.acquire("k").await.is_ok() }));
            eventually("it waits", async || limiter.stats()[0].waiting == place).await;
        }
        assert!(limiter.acquire("k").await.is_err());
        while !waiters.is_empty() {
            assert!(!waiters.iter().any(|waiter| waiter.is_finished()));
            // The next waiter's question is answered before the clock moves on.
            for _ in 0..2 {
                tokio::time::sleep(20 * MILLISECOND).await;
                assert_eq!(remaining(&limiter, "k").await, 0);
            }
            fleet.clock.advance(SECOND);
            let served = tokio::time::timeout(GENEROUS, waiters.remove(0)).await;
            assert!(served.unwrap().unwrap());
        }
    }

    async fn a_caller_that_leaves_keeps_nothing(fleet) {
        let limiter = fleet.instance([Limit::concurrency(1), Limit::fixed(5, MINUTE)]);
        let is_done = futures_util::FutureExt::now_or_never(pin!(limiter.try_acquire("k"))).is_some();
        let left = async || limiter.usage("k").await.unwrap().iter().map(|usage| usage.remaining).collect::<Vec<_>>();
        eventually("it is given back", async || left().await == [1, 5 - u64::from(is_done)]).await;
    }
}
