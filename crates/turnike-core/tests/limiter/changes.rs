//! Changing a running limiter.

use std::{
    pin::pin,
    sync::Arc,
    task::{Context, Wake, Waker},
};

use parking_lot::Mutex;
use turnike_core::{HOUR, Limit, LimitError, Limiter, MINUTE, Order, Reason, SECOND};

use crate::{
    ADMITTED, RATES, Task, WAITING, admitted, every_algorithm, on_manual_clock, refused, remaining,
    retry_after,
};

#[test]
fn a_changed_count_applies_at_once_and_keeps_the_usage() {
    for count in [5, 3, 2] {
        for (before, after) in every_algorithm(3, MINUTE).zip(every_algorithm(count, MINUTE)) {
            let (limiter, clock) = on_manual_clock(before);
            clock.advance(HOUR);
            let _held = limiter.try_acquire_n((), 3).unwrap();
            limiter.update(after).unwrap();
            assert_eq!(admitted(&limiter, (), 9) as u64, count.saturating_sub(3));
        }
    }
}

#[test]
fn a_bucket_refills_at_the_old_rate_until_the_change() {
    let (limiter, clock) = on_manual_clock(Limit::bucket(1, SECOND).capacity(100));
    limiter.try_acquire_n((), 100).unwrap();
    clock.advance(10 * SECOND);
    limiter.update(Limit::bucket(20, SECOND).capacity(100)).unwrap();
    clock.advance(2 * SECOND);
    assert_eq!(remaining(&limiter, ()), [50]);
}

#[test]
fn changed_segments_return_no_permit_early() {
    for (before, after) in [(60, 1), (1, 60)] {
        let (limiter, clock) = on_manual_clock(Limit::sliding(2, MINUTE).segments(before));
        limiter.try_acquire(()).unwrap();
        clock.advance(20 * SECOND);
        limiter.update(Limit::sliding(2, MINUTE).segments(after)).unwrap();
        assert_eq!(admitted(&limiter, (), 3), 1);
        assert!((40 * SECOND..=MINUTE).contains(&retry_after(&limiter, ())));
    }
}

#[test]
fn waiters_are_decided_again() {
    for (before, after) in every_algorithm(1, SECOND).zip(every_algorithm(2, SECOND)) {
        let (limiter, _) = on_manual_clock(before.queue(3));
        let mut tasks = [(); 4].map(|()| Task::start(limiter.acquire(())));
        limiter.update(after.queue(1)).unwrap();
        assert_eq!(
            tasks.each_mut().map(Task::outcome),
            [ADMITTED, ADMITTED, WAITING, refused(Reason::Evicted)]
        );
    }
}

#[test]
fn a_waiter_that_no_longer_fits_the_limit_is_refused() {
    let (limiter, _) = on_manual_clock(Limit::concurrency(3).queue(3));
    let mut tasks = [1, 3].map(|cost| Task::start(limiter.acquire_n((), cost)));
    limiter.update(Limit::concurrency(2).queue(3)).unwrap();
    assert_eq!(tasks[1].outcome(), refused(Reason::TooLarge));
}

#[test]
fn a_changed_order_applies_to_those_who_wait() {
    let limit = Limit::fixed(1, SECOND).queue(2);
    let (limiter, clock) = on_manual_clock(limit.clone());
    let mut tasks = [(); 3].map(|()| Task::start(limiter.acquire(())));
    limiter.update(limit.order(Order::NewestFirst)).unwrap();
    clock.advance(SECOND);
    assert_eq!(tasks.each_mut().map(Task::outcome), [ADMITTED, WAITING, ADMITTED]);
}

#[test]
fn a_limit_moves_in_and_out_of_shadow_with_its_usage() {
    let limit = Limit::fixed(1, MINUTE).queue(1);
    let (limiter, _) = on_manual_clock(limit.clone());
    let mut tasks = [(); 2].map(|()| Task::start(limiter.acquire(())));
    limiter.update(limit.clone().shadow()).unwrap();
    assert_eq!((tasks[1].outcome(), admitted(&limiter, (), 3)), (ADMITTED, 3));
    limiter.update(limit).unwrap();
    assert_eq!(admitted(&limiter, (), 3), 0);
}

#[test]
fn an_update_to_other_limits_changes_nothing() {
    let (limiter, _) = on_manual_clock([Limit::fixed(1, MINUTE), Limit::fixed(1, HOUR)]);
    let raised = Limit::fixed(9, MINUTE);
    for second in [
        None,
        Some(Limit::fixed(9, SECOND)),
        Some(Limit::sliding(9, HOUR)),
        Some(Limit::fixed(9, HOUR).weighted()),
    ] {
        assert_eq!(
            limiter.update(raised.clone().into_iter().chain(second)),
            Err(LimitError::NotTheSame)
        );
    }
    assert!(limiter.update([raised, Limit::fixed(0, HOUR)]).is_err());
    assert_eq!(remaining(&limiter, ()), [1, 1]);
}

#[test]
fn a_reset_frees_one_key_and_its_waiters() {
    for rate in RATES {
        let (limiter, _) = on_manual_clock(rate(1, MINUTE).queue(1));
        let mut tasks = ["a", "b", "a", "b"].map(|key| Task::start(limiter.acquire(key)));
        limiter.reset("a");
        assert_eq!(tasks.each_mut().map(Task::outcome), [ADMITTED, ADMITTED, ADMITTED, WAITING]);
    }
}

#[test]
fn on_the_real_clock_a_raised_count_serves_waiters_before_a_shorter_queue_evicts() {
    let limiter =
        turnike_core::Limiter::new(Limit::fixed(1, MINUTE).queue(5).max_wait(9 * MINUTE)).unwrap();
    limiter.try_acquire(()).unwrap();
    let mut waiters = [(); 5].map(|()| Task::start(limiter.acquire(())));
    limiter.update(Limit::fixed(100, MINUTE).queue(2)).unwrap();
    assert_eq!(waiters.each_mut().map(Task::outcome), [ADMITTED; 5]);
}

/// Makes a request when it is woken, and notes how many waited then and whether it passed.
struct Newcomer(Limiter, Mutex<Option<(u64, bool)>>);

impl Wake for Newcomer {
    fn wake(self: Arc<Self>) {
        *self.1.lock() = Some((self.0.stats()[0].waiting, self.0.try_acquire(()).is_ok()));
    }
}

#[test]
fn a_limit_that_turns_to_shadow_refuses_nobody_while_its_queue_empties() {
    for limit in every_algorithm(1, MINUTE) {
        let limit = limit.queue(3).max_wait(HOUR);
        let (limiter, _) = on_manual_clock(limit.clone());
        let _held = limiter.try_acquire(()).unwrap();
        let newcomer = Arc::new(Newcomer(limiter.clone(), Mutex::default()));
        let waker = Waker::from(Arc::clone(&newcomer));
        let mut first = pin!(limiter.acquire(()));
        assert!(first.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        let mut others = [(); 2].map(|()| Task::start(limiter.acquire(())));
        limiter.update(limit.clone().shadow()).unwrap();
        assert_eq!(*newcomer.1.lock(), Some((2, true)), "{limit:?}");
        assert!(pollster::block_on(first).is_ok());
        assert_eq!(others.each_mut().map(Task::outcome), [ADMITTED; 2]);
        assert_eq!(limiter.stats()[0].refused, 0);
    }
}
