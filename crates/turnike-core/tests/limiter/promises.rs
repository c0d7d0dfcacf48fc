//! What each algorithm promises, and the places where other limiters break it.

use std::time::Duration;

use fastrand::Rng;
use turnike_core::{DAY, HOUR, Limit, MINUTE, Reason, SECOND};

use crate::{
    ADMITTED, MILLISECOND, NANOSECOND, RATES, Task, admitted, every_algorithm, on_manual_clock,
    remaining, retry_after,
};

#[test]
fn no_span_of_a_sliding_window_holds_more_than_the_limit() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let (count, period) = (rng.usize(1..30), MILLISECOND * rng.u32(1..9000));
        let (limiter, clock) =
            on_manual_clock(Limit::sliding(count as u64, period).segments(rng.u32(1..70)));
        let mut grants = Vec::new();
        for _ in 0..200 {
            grants.extend(vec![clock.elapsed(); admitted(&limiter, (), rng.usize(..=count))]);
            clock.advance(period * rng.u32(..100) / 300);
        }
        assert!(grants.len() > 5 * count);
        assert!(grants.windows(count + 1).all(|it| it[count] - it[0] >= period), "seed {seed}");
    }
}

#[test]
fn a_client_that_paces_itself_is_never_refused() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let (count, segments, period) =
            (rng.u32(1..200), rng.u32(1..=1000), MILLISECOND * rng.u32(1..100_000));
        let segments = rng.choice([1, 2, 60, segments]).unwrap();
        let (limiter, clock) =
            on_manual_clock(Limit::sliding(count.into(), period).segments(segments));
        let start = period * rng.u32(..1000) / 1000;
        for request in 0..4 * count {
            clock.advance(
                start + period * (segments + 1) * request / (segments * count) - clock.elapsed(),
            );
            assert!(limiter.try_acquire(()).is_ok(), "seed {seed}, request {request}");
        }
    }
}

#[test]
fn a_fixed_window_opens_with_the_first_request_after_the_last_one_closed() {
    let (limiter, clock) = on_manual_clock(Limit::fixed(2, MINUTE));
    for _ in 0..2 {
        clock.advance(100 * SECOND);
        assert_eq!(admitted(&limiter, (), 3), 2);
        assert_eq!(retry_after(&limiter, ()), MINUTE);
    }
}

#[test]
fn a_bucket_does_not_drift() {
    for (count, period) in
        [(3, SECOND), (5_000_000, SECOND), (7, 3 * MILLISECOND), (999_999_999_989, DAY)]
    {
        let (limiter, clock) = on_manual_clock(Limit::bucket(count, period));
        let mut rng = Rng::with_seed(count);
        let mut taken = 0;
        for _ in 0..5000 {
            let left = remaining(&limiter, ())[0];
            assert_eq!(limiter.try_acquire_n((), left).is_ok(), left > 0);
            taken += u128::from(left);
            let refilled = clock.elapsed().as_nanos() * u128::from(count) / period.as_nanos();
            assert_eq!(taken, u128::from(count) + refilled);
            clock.advance(Duration::from_nanos(rng.u64(..period.as_nanos() as u64 / 2)));
        }
    }
}

#[test]
fn a_full_bucket_saves_up_nothing() {
    let (limiter, clock) = on_manual_clock(Limit::bucket(10, SECOND));
    clock.advance(HOUR - MILLISECOND);
    assert_eq!(admitted(&limiter, (), 30), 10);
    clock.advance(200 * MILLISECOND);
    assert_eq!(admitted(&limiter, (), 30), 2);
}

#[test]
fn a_window_of_100_a_minute_admits_100_in_the_first_minute() {
    for window in [Limit::fixed, Limit::sliding] {
        let (limiter, clock) = on_manual_clock(window(100, MINUTE));
        let second = |_| (admitted(&limiter, (), 10), clock.advance(SECOND)).0;
        assert_eq!((0..60).map(second).sum::<usize>(), 100);
    }
}

#[test]
fn each_key_has_a_budget_of_its_own() {
    for limit in every_algorithm(5, MINUTE) {
        let (limiter, _) = on_manual_clock(limit);
        let _held = limiter.try_acquire_n("ann", 5).unwrap();
        assert_eq!([admitted(&limiter, "ann", 9), admitted(&limiter, "bob", 9)], [0, 5]);
    }
}

#[test]
fn the_retry_time_counts_the_time_that_has_passed() {
    for rate in RATES {
        let (limiter, clock) = on_manual_clock(rate(1, MINUTE));
        limiter.try_acquire(()).unwrap();
        clock.advance(45 * SECOND);
        let refusal = limiter.try_acquire(()).unwrap_err();
        let quota = refusal.quota().unwrap();
        assert_eq!((refusal.reason(), refusal.retry_after()), (Reason::Rate, Some(15 * SECOND)));
        assert_eq!((quota.limit(), quota.remaining(), quota.reset_after()), (1, 0, 15 * SECOND));
    }
}

#[test]
fn a_concurrency_refusal_suggests_a_second_and_has_no_quota() {
    let (limiter, _) = on_manual_clock(Limit::concurrency(1));
    let _held = limiter.try_acquire(()).unwrap();
    for refusal in [limiter.try_acquire(()).unwrap_err(), limiter.acquire_blocking(()).unwrap_err()]
    {
        assert_eq!(
            (refusal.reason(), refusal.retry_after(), refusal.quota()),
            (Reason::Concurrency, Some(SECOND), None)
        );
    }
    let stats = &limiter.stats()[0];
    assert_eq!((stats.admitted, stats.refused, stats.in_use), (1, 2, 1));
}

#[test]
fn a_refusal_costs_nothing_in_any_limit_of_a_chain() {
    for limit in every_algorithm(10, HOUR) {
        let (limiter, _) = on_manual_clock([limit.clone(), Limit::fixed(1, MINUTE), limit]);
        let _held = limiter.try_acquire(()).unwrap();
        assert_eq!(admitted(&limiter, (), 20), 0);
        assert_eq!(remaining(&limiter, ()), [9, 0, 9]);
        let totals = limiter.stats().into_iter().map(|stats| (stats.admitted, stats.refused));
        assert_eq!(Vec::from_iter(totals), [(1, 0), (1, 20), (1, 0)]);
    }
}

#[test]
fn a_cost_of_zero_takes_nothing_from_an_unweighted_limit() {
    let (limiter, _) =
        on_manual_clock([Limit::fixed(100, MINUTE).weighted(), Limit::fixed(5, MINUTE)]);
    limiter.try_acquire_n((), 0).unwrap();
    assert_eq!(remaining(&limiter, ()), [100, 5]);
    limiter.try_acquire_n((), 30).unwrap();
    assert_eq!(remaining(&limiter, ()), [70, 4]);
}

#[test]
fn a_shadow_limit_counts_what_it_has_room_for_and_stands_in_nobodys_way() {
    for limit in every_algorithm(2, MINUTE) {
        let (limiter, _) = on_manual_clock([limit.queue(5).shadow(), Limit::fixed(5, MINUTE)]);
        let mut tasks = Vec::from_iter((0..5).map(|_| Task::start(limiter.acquire(()))));
        assert!(tasks.iter_mut().all(|task| task.outcome() == ADMITTED));
        assert_eq!(limiter.try_acquire(()).unwrap_err().quota().unwrap().limit(), 5);
        let stats = &limiter.stats()[0];
        assert_eq!((stats.admitted, stats.shadow_refused, stats.refused), (2, 3, 0));
    }
}

#[test]
fn a_step_of_the_wall_clock_changes_nothing() {
    for rate in RATES {
        let (limiter, clock) = on_manual_clock(rate(2, 10 * SECOND));
        assert_eq!(admitted(&limiter, (), 3), 2);
        clock.set_wall_time(clock.wall_time() + HOUR);
        assert_eq!(admitted(&limiter, (), 3), 0);
        clock.set_wall_time(clock.wall_time() - 2 * HOUR);
        clock.advance(10 * SECOND);
        assert_eq!(admitted(&limiter, (), 3), 2);
    }
}

#[test]
fn a_limit_of_a_year_lasts_a_year() {
    for rate in RATES {
        let (limiter, clock) = on_manual_clock(rate(1, 365 * DAY));
        limiter.try_acquire(()).unwrap();
        clock.advance(DAY);
        assert_eq!(retry_after(&limiter, ()), 364 * DAY);
        clock.advance(364 * DAY - NANOSECOND);
        assert_eq!(admitted(&limiter, (), 1), 0);
    }
}
