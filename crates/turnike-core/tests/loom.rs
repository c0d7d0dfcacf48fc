//! Models of the engine's races. Loom runs each under every order in which its threads can take
//! the engine's locks. `.ci/checks/loom` builds them with `--cfg loom`.

#![cfg(loom)]
#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

mod support;

use loom::thread;
use support::Task;
use turnike_core::{HOUR, Limit, Limiter, ManualClock, Order, Reason, SECOND};

const ADMITTED: Option<Result<(), Reason>> = Some(Ok(()));

fn on_manual_clock(limits: impl IntoIterator<Item = Limit>) -> (Limiter, ManualClock) {
    let clock = ManualClock::new();
    (Limiter::builder(limits).clock(clock.clone()).build().unwrap(), clock)
}

fn remaining(limiter: &Limiter) -> Vec<u64> {
    limiter.usage(()).iter().map(|usage| usage.remaining).collect()
}

#[test]
fn release_against_wait_strands_nobody() {
    for order in [Order::OldestFirst, Order::NewestFirst] {
        loom::model(move || {
            let (limiter, _) = on_manual_clock(Limit::concurrency(1).queue(1).order(order));
            let held = limiter.try_acquire(()).unwrap();
            let releaser = thread::spawn(move || drop(held));
            let mut waiter = Task::start(limiter.acquire(()));
            releaser.join().unwrap();
            assert_eq!(waiter.outcome(), ADMITTED);
        });
    }
}

#[test]
fn cancel_against_a_release_passes_the_permit_on() {
    loom::model(|| {
        let (limiter, _) = on_manual_clock(Limit::concurrency(1).queue(2));
        let held = limiter.try_acquire(()).unwrap();
        let [leaver, mut next] = [(); 2].map(|()| Task::start(limiter.acquire(())));
        let releaser = thread::spawn(move || drop(held));
        drop(leaver);
        releaser.join().unwrap();
        assert_eq!(next.outcome(), ADMITTED);
        let stats = &limiter.stats()[0];
        assert_eq!((stats.admitted, stats.refused, stats.waiting, stats.in_use), (2, 0, 0, 1));
    });
}

#[test]
fn cancel_against_a_grant_on_time_loses_no_permit() {
    loom::model(|| {
        let (limiter, clock) = on_manual_clock(Limit::fixed(1, SECOND).queue(1));
        limiter.try_acquire(()).unwrap();
        let leaver = Task::start(limiter.acquire(()));
        let timer = thread::spawn(move || clock.advance(SECOND));
        drop(leaver);
        timer.join().unwrap();
        let stats = &limiter.stats()[0];
        assert_eq!((stats.admitted, stats.refused, stats.waiting), (1, 0, 0));
        assert_eq!(remaining(&limiter), [1]);
    });
}

#[test]
fn two_requests_for_the_last_permit_of_a_chain_charge_it_once() {
    loom::model(|| {
        let (limiter, _) = on_manual_clock([Limit::fixed(3, HOUR), Limit::fixed(2, HOUR)]);
        limiter.try_acquire(()).unwrap();
        let rival = thread::spawn({
            let limiter = limiter.clone();
            move || limiter.try_acquire(()).is_ok()
        });
        assert_ne!(limiter.try_acquire(()).is_ok(), rival.join().unwrap());
        assert_eq!(remaining(&limiter), [1, 0]);
    });
}
