//! The limiters' promises, through the public interface.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

mod allocations;
mod chain_model;
mod changes;
mod engine;
mod keys;
mod memory;
mod model;
mod promises;
mod queue;
mod queue_model;
mod ranges;
mod refunds;
mod shared;
#[path = "../support/mod.rs"]
mod support;
mod threads;

use std::time::Duration;

use support::Task;
use turnike_core::{AsKey, Limit, Limiter, ManualClock, Reason};

const NANOSECOND: Duration = Duration::from_nanos(1);
const MILLISECOND: Duration = Duration::from_millis(1);

const RATES: [fn(u64, Duration) -> Limit; 3] = [Limit::fixed, Limit::sliding, Limit::bucket];

const WAITING: Option<Result<(), Reason>> = None;
const ADMITTED: Option<Result<(), Reason>> = Some(Ok(()));

fn refused(reason: Reason) -> Option<Result<(), Reason>> {
    Some(Err(reason))
}

fn every_algorithm(count: u64, period: Duration) -> impl Iterator<Item = Limit> {
    RATES.into_iter().map(move |rate| rate(count, period)).chain(Limit::concurrency(count))
}

fn on_manual_clock(limits: impl IntoIterator<Item = Limit>) -> (Limiter, ManualClock) {
    let clock = ManualClock::new();
    (Limiter::builder(limits).clock(clock.clone()).build().unwrap(), clock)
}

/// How many of `tries` requests pass, all held at once.
fn admitted(limiter: &Limiter, key: impl AsKey, tries: usize) -> usize {
    Vec::from_iter((0..tries).filter_map(|_| limiter.try_acquire(&key).ok())).len()
}

fn remaining(limiter: &Limiter, key: impl AsKey) -> Vec<u64> {
    limiter.usage(key).iter().map(|usage| usage.remaining).collect()
}

fn retry_after(limiter: &Limiter, key: impl AsKey) -> Duration {
    limiter.try_acquire(key).unwrap_err().retry_after().unwrap()
}
