//! Decisions in memory, through `Limiter`.

mod keyed;
mod load;
mod waiters;

use std::{net::IpAddr, sync::Arc};

use dashmap::DashMap;
use governor::RateLimiter;
use load::{BenchKey, Load, ROUNDS};
use tokio::sync::Semaphore;
use turnike_bench::{Expect, Report, Result};
use turnike_core::{Limit, Limiter, MINUTE, SECOND};

/// More in a second than any contestant can ask for.
const PLENTY: u32 = 500_000_000;

pub fn run(report: &mut Report) -> Result {
    keyed::run(report)?;
    for threads in [1, 2] {
        for keys in [1, 10_000] {
            chain(report, &Load::<IpAddr>::new(keys, threads))?;
            chain(report, &Load::<String>::new(keys, threads))?;
            concurrency(report, &Load::<IpAddr>::new(keys, threads))?;
            concurrency(report, &Load::<String>::new(keys, threads))?;
        }
    }
    report.summarise("chain", "two governor calls");
    report.summarise("concurrency", "semaphores in DashMap");
    waiters::run(report)
}

fn chain<K: BenchKey>(report: &mut Report, load: &Load<K>) -> Result {
    let limits = [(PLENTY, SECOND), (u32::MAX, MINUTE)];
    let ours = Limiter::new(limits.map(|(count, period)| Limit::fixed(count.into(), period)))?;
    let [first, second] =
        limits.map(|(count, period)| RateLimiter::keyed(keyed::quota(count, period)));
    let both = |key: &K| first.check_key(key).is_ok() && second.check_key(key).is_ok();
    let contestants = [load.turnike(&ours), load.contestant("two governor calls", both)];
    report.race(&format!("chain of two, {load}"), Expect::Admitted, ROUNDS, contestants)
}

fn concurrency<K: BenchKey>(report: &mut Report, load: &Load<K>) -> Result {
    let ours = Limiter::new(Limit::concurrency(8))?;
    let semaphores = DashMap::<K, Arc<Semaphore>>::new();
    let take_and_release = |key: &K| {
        let known = semaphores.get(key).map(|semaphore| Arc::clone(&semaphore));
        let new = || Arc::new(Semaphore::new(8));
        let semaphore =
            known.unwrap_or_else(|| semaphores.entry(key.clone()).or_insert_with(new).clone());
        semaphore.try_acquire_owned().is_ok()
    };
    let contestants =
        [load.turnike(&ours), load.contestant("semaphores in DashMap", take_and_release)];
    report.race(&format!("concurrency, {load}"), Expect::Admitted, ROUNDS, contestants)
}
