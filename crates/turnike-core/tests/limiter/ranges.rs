//! Settings at the ends of their ranges work, and those beyond are errors that name the cause.

use std::time::Duration;

use turnike_core::{DAY, Limit, LimitError, Limiter, Per, Reason, SECOND};

use crate::{
    MILLISECOND, NANOSECOND, RATES, Task, admitted, every_algorithm, on_manual_clock, remaining,
    retry_after,
};

const MOST: u64 = 1_000_000_000_000;

#[test]
fn the_ends_of_the_ranges_work_at_any_age_of_the_clock() {
    for age in [Duration::ZERO, 140 * 365 * DAY] {
        for (count, period) in
            [(1, MILLISECOND), (1, 366 * DAY), (MOST, MILLISECOND), (MOST, 366 * DAY)]
        {
            let segmented =
                [1, 1000].map(|segments| Limit::sliding(count, period).segments(segments));
            for limit in RATES.map(|rate| rate(count, period)).into_iter().chain(segmented) {
                let (limiter, clock) = on_manual_clock(limit.queue(MOST).max_wait(366 * DAY));
                clock.advance(age);
                limiter.try_acquire_n((), count).unwrap();
                assert_eq!(
                    limiter.try_acquire_n((), count).unwrap_err().retry_after(),
                    Some(period)
                );
                let mut waiter = Task::start(limiter.acquire_n((), count));
                clock.advance(period - NANOSECOND);
                assert!(waiter.is_waiting() && retry_after(&limiter, ()) > Duration::ZERO);
                clock.advance(NANOSECOND);
                assert_eq!(waiter.outcome(), crate::ADMITTED);
            }
        }
    }
}

#[test]
fn any_cost_above_the_limit_can_never_pass() {
    for limit in every_algorithm(5, SECOND) {
        let (limiter, _) = on_manual_clock(limit.queue(MOST));
        for cost in [6, u64::MAX] {
            for refusal in [limiter.try_acquire_n((), cost), limiter.acquire_n_blocking((), cost)]
                .map(Result::unwrap_err)
            {
                assert_eq!((refusal.reason(), refusal.retry_after()), (Reason::TooLarge, None));
            }
        }
        assert_eq!(remaining(&limiter, ()), [5]);
    }
}

#[test]
fn the_largest_settled_costs_do_not_wrap_around() {
    for (count, period) in
        [(3, 366 * DAY), (3, MILLISECOND), (MOST, MILLISECOND), (MOST, 366 * DAY)]
    {
        for rate in RATES {
            let (limiter, _) = on_manual_clock(rate(count, period).queue(1));
            let [first, second, third] = [(); 3].map(|()| limiter.try_reserve((), 1).unwrap());
            first.settle(u64::MAX);
            second.settle(u64::MAX);
            third.refund();
            limiter.update(rate(1, period).queue(1)).unwrap();
            let _waiter = Task::start(limiter.acquire(()));
            assert!(retry_after(&limiter, ()) >= period);
        }
    }
}

#[test]
fn a_bad_setting_is_named() {
    let bad = [
        ("count", Limit::fixed(0, SECOND)),
        ("count", Limit::concurrency(MOST + 1)),
        ("period", Limit::sliding(1, MILLISECOND - NANOSECOND)),
        ("period", Limit::bucket(1, 366 * DAY + NANOSECOND)),
        ("period", Limit::fixed(1, Duration::MAX)),
        ("segments", Limit::sliding(1, SECOND).segments(0)),
        ("segments", Limit::sliding(1, SECOND).segments(1001)),
        ("segments", Limit::fixed(1, SECOND).segments(2)),
        ("capacity", Limit::bucket(1, SECOND).capacity(0)),
        ("capacity", Limit::bucket(1, DAY).capacity(3654)),
        ("capacity", Limit::sliding(1, SECOND).capacity(2)),
        ("queue", Limit::fixed(1, SECOND).queue(u64::MAX)),
        ("max_wait", Limit::fixed(1, SECOND).max_wait(Duration::MAX)),
        ("per", Limit::fixed(1, SECOND).per(Per::Ip)),
    ];
    for (setting, limit) in bad {
        let error = Limiter::new(limit).unwrap_err();
        assert_eq!(error.setting(), Some(setting));
        assert!(error.to_string().contains(setting), "{error}");
    }
    assert_eq!(Limiter::new([]).unwrap_err(), LimitError::Empty);
    let no_keys = Limiter::builder(Limit::concurrency(1)).max_keys(0).build();
    assert_eq!(no_keys.unwrap_err().setting(), Some("max_keys"));
}

#[test]
fn an_unlimited_limiter_admits_everything() {
    assert_eq!(admitted(&Limiter::new(Limit::unlimited()).unwrap(), (), 100), 100);
}

#[test]
fn settled_costs_stop_at_their_ceilings() {
    use turnike_core::store::{MAX_DEBT, MAX_USED};

    let (bucket, _) = on_manual_clock(Limit::bucket(1, SECOND));
    bucket.try_reserve((), 1).unwrap().settle(10_000_000_000);
    assert_eq!(bucket.usage(())[0].reset_after, std::time::Duration::from_nanos(MAX_DEBT));

    let (window, _) = on_manual_clock(Limit::fixed(100, SECOND));
    let reservations = [(); 100].map(|()| window.try_reserve((), 1).unwrap());
    reservations.into_iter().for_each(|reservation| reservation.settle(u64::MAX - MAX_USED));
    assert_eq!(window.usage(())[0].remaining, 0);
}
