//! Refunds and costs that are settled afterwards.

use fastrand::Rng;
use turnike_core::{HOUR, Limit, MINUTE, SECOND};

use crate::{
    ADMITTED, MILLISECOND, RATES, Task, admitted, on_manual_clock, remaining, retry_after,
};

#[test]
fn a_refund_reaches_no_later_window() {
    for rate in RATES {
        let (limiter, clock) = on_manual_clock(rate(3, MINUTE));
        let old = limiter.try_reserve((), 3).unwrap();
        clock.advance(MINUTE);
        assert_eq!(admitted(&limiter, (), 5), 3);
        old.refund();
        assert_eq!(remaining(&limiter, ()), [0]);
    }
}

#[test]
fn a_refund_reaches_only_its_own_segment() {
    let (limiter, clock) = on_manual_clock(Limit::sliding(2, MINUTE));
    let early = limiter.try_reserve((), 1).unwrap();
    clock.advance(30 * SECOND);
    limiter.try_acquire(()).unwrap();
    early.refund();
    assert_eq!(admitted(&limiter, (), 5), 1);
    assert_eq!(retry_after(&limiter, ()), MINUTE);
}

#[test]
fn a_refund_covers_every_limit_and_settling_only_the_weighted() {
    let (limiter, _) =
        on_manual_clock([Limit::bucket(100, MINUTE).weighted(), Limit::fixed(5, MINUTE)]);
    limiter.try_reserve((), 40).unwrap().refund();
    assert_eq!(remaining(&limiter, ()), [100, 5]);
    limiter.try_reserve((), 40).unwrap().settle(10);
    assert_eq!(remaining(&limiter, ()), [90, 4]);
}

#[test]
fn a_refund_serves_a_waiter() {
    for rate in RATES {
        let (limiter, _) = on_manual_clock(rate(1, MINUTE).queue(1));
        let first = limiter.try_reserve((), 1).unwrap();
        let mut waiter = Task::start(limiter.acquire(()));
        assert!(waiter.is_waiting());
        first.refund();
        assert_eq!(waiter.outcome(), ADMITTED);
    }
}

#[test]
fn a_higher_cost_ends_with_its_window_and_stays_in_a_bucket_as_debt() {
    for (rate, wait) in RATES.into_iter().zip([10, 10, 21]) {
        let (limiter, _) = on_manual_clock(rate(10, 10 * SECOND));
        limiter.try_reserve((), 1).unwrap().settle(30);
        assert_eq!(retry_after(&limiter, ()), wait * SECOND);
    }
}

#[test]
fn a_bucket_refunds_parallel_requests_in_any_order() {
    for seed in 0..20 {
        let (limiter, clock) = on_manual_clock(Limit::bucket(10, HOUR));
        let mut running = Vec::from_iter((0..10).map(|_| limiter.try_reserve((), 1).unwrap()));
        Rng::with_seed(seed).shuffle(&mut running);
        clock.advance(SECOND);
        running.into_iter().for_each(|reservation| reservation.refund());
        assert_eq!(remaining(&limiter, ()), [10]);
    }
}

#[test]
fn a_lone_refund_leaves_a_bucket_no_fuller_than_had_the_request_never_come() {
    let mut refunded = 0;
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let limit = Limit::bucket(rng.u64(1..20), SECOND).capacity(20);
        let [(with, clock), (without, twin_clock)] = [limit.clone(), limit].map(on_manual_clock);
        let traffic = |rng: &mut Rng| {
            for _ in 0..rng.u8(..6) {
                let (cost, pause) = (rng.u64(1..9), MILLISECOND * rng.u32(..700));
                if with.try_acquire_n((), cost).is_ok() {
                    without.try_acquire_n((), cost).unwrap();
                }
                clock.advance(pause);
                twin_clock.advance(pause);
            }
        };
        traffic(&mut rng);
        let Ok(reservation) = with.try_reserve((), rng.u64(1..9)) else { continue };
        traffic(&mut rng);
        let before = remaining(&with, ());
        reservation.refund();
        refunded += usize::from(remaining(&with, ()) > before);
        // The refund is rounded to a microsecond, the resolution of a shared store.
        let [ours, least] = [&with, &without].map(|limiter| limiter.usage(())[0].reset_after);
        assert!(ours + MILLISECOND / 1000 >= least, "seed {seed}");
    }
    assert!(refunded > 100);
}

#[test]
fn a_segment_that_was_refunded_whole_no_longer_delays_the_reset() {
    let (limiter, clock) = on_manual_clock(Limit::sliding(9, MINUTE));
    limiter.try_acquire(()).unwrap();
    let later = [(); 2].map(|()| {
        clock.advance(10 * SECOND);
        limiter.try_reserve((), 1).unwrap()
    });
    later.into_iter().for_each(|reservation| reservation.refund());
    assert_eq!(limiter.usage(())[0].reset_after, 40 * SECOND);
}

#[test]
fn a_refund_that_filled_the_bucket_sooner_is_not_given_again_to_a_slower_request() {
    let (limiter, clock) = on_manual_clock(Limit::bucket(20, 10 * SECOND));
    let [fast, slow] = [(); 2].map(|()| limiter.try_reserve((), 10).unwrap());
    fast.refund();
    clock.advance(5 * SECOND);
    assert_eq!(admitted(&limiter, (), 25), 20);
    slow.refund();
    assert_eq!(remaining(&limiter, ()), [0]);
}

/// A fixed window is left out: a refunded request may have opened it, which moves its turn.
#[test]
fn however_refunds_overlap_the_requests_that_stay_charged_are_within_the_limit() {
    let mut refunded = 0;
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let size = rng.choice([10, 30, 300]).unwrap();
        let limit = rng.choice([Limit::sliding, Limit::bucket]).unwrap()(size, 30 * SECOND);
        let (limiter, clock) = on_manual_clock(limit.clone());
        let (mut running, mut kept) = (Vec::new(), Vec::new());
        for _ in 0..40 {
            for cost in Vec::from_iter((0..rng.u64(..size)).map(|_| rng.u64(1..4))) {
                let Ok(reservation) = limiter.try_reserve((), cost) else { break };
                running.push((reservation, kept.len()));
                kept.push((clock.elapsed(), cost));
            }
            rng.shuffle(&mut running);
            for (reservation, index) in running.drain(rng.usize(..=running.len())..) {
                let true_cost = rng.choice([0, 0, 1, kept[index].1]).unwrap();
                refunded += kept[index].1 - true_cost;
                kept[index].1 = true_cost;
                reservation.settle(true_cost);
            }
            clock.advance(MILLISECOND * rng.u32(..12_000) * rng.u32(..2));
        }
        let (twin, twin_clock) = on_manual_clock(limit);
        for (at, cost) in kept.into_iter().filter(|(_, cost)| *cost > 0) {
            twin_clock.advance(at - twin_clock.elapsed());
            assert!(twin.try_acquire_n((), cost).is_ok(), "seed {seed}");
        }
    }
    assert!(refunded > 10_000);
}

#[test]
fn a_bucket_loses_nothing_to_an_endless_stream_of_overlapping_refunded_requests() {
    let (limiter, clock) = on_manual_clock(Limit::bucket(21, 21 * HOUR));
    let (mut rng, mut running) = (Rng::with_seed(1), Vec::new());
    for _ in 0..5000 {
        running.push(limiter.try_reserve((), 1).unwrap());
        clock.advance(MILLISECOND * rng.u32(..3));
        if running.len() > 20 {
            running.swap_remove(rng.usize(..20)).refund();
        }
    }
    running.into_iter().for_each(|reservation| reservation.refund());
    assert_eq!(remaining(&limiter, ()), [21]);
}
