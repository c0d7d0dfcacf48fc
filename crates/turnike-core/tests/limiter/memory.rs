//! What stays in memory, and what happens at `max_keys`.

use std::net::Ipv4Addr;

use fastrand::Rng;
use turnike_core::{HOUR, Limit, Limiter, MINUTE, ManualClock, SECOND};

use crate::{RATES, admitted, on_manual_clock, remaining};

fn with_max_keys(limit: Limit, max_keys: usize) -> (Limiter, ManualClock) {
    let clock = ManualClock::new();
    (Limiter::builder(limit).max_keys(max_keys).clock(clock.clone()).build().unwrap(), clock)
}

fn tracked(limiter: &Limiter) -> u64 {
    limiter.stats()[0].tracked_keys
}

#[test]
fn light_traffic_clears_away_idle_keys() {
    for rate in RATES {
        let (limiter, clock) = on_manual_clock(rate(5, MINUTE));
        (0..50_000).for_each(|bits| drop(limiter.try_acquire(Ipv4Addr::from_bits(bits))));
        assert_eq!(tracked(&limiter), 50_000);
        clock.advance(MINUTE);
        admitted(&limiter, "regular", 30);
        assert_eq!(tracked(&limiter), 1);
    }
}

#[test]
fn a_fast_bucket_keeps_a_full_keys_entry_for_a_second() {
    let (limiter, clock) = on_manual_clock(Limit::bucket(1000, SECOND));
    for (key, pause) in [("early", SECOND / 2), ("recent", SECOND / 2)] {
        admitted(&limiter, key, 1);
        clock.advance(pause);
    }
    admitted(&limiter, "now", 1);
    assert_eq!(tracked(&limiter), 2);
}

#[test]
fn looks_and_refusals_leave_no_entry() {
    let (limiter, _) = on_manual_clock([Limit::sliding(9, MINUTE), Limit::fixed(1, MINUTE)]);
    assert!(limiter.try_acquire_n("a", 0).is_ok() && limiter.try_acquire_n("b", 2).is_err());
    assert_eq!((remaining(&limiter, "c"), tracked(&limiter)), (vec![9, 1], 0));
}

#[test]
fn concurrency_entries_live_only_while_held_and_are_never_shared() {
    let (limiter, _) = with_max_keys(Limit::concurrency(1), 10);
    let held = Vec::from_iter((0..500).map(|key| limiter.try_acquire(key).unwrap()));
    assert_eq!(tracked(&limiter), 500);
    drop(held);
    assert_eq!(tracked(&limiter), 0);
}

#[test]
fn a_flood_resets_nobody_and_stays_within_max_keys() {
    for rate in RATES {
        let (limiter, clock) = with_max_keys(rate(2, HOUR), 100);
        assert_eq!(admitted(&limiter, "limited", 3), 2);
        for key in 0..5000 {
            drop(limiter.try_acquire(key));
            clock.advance(SECOND / 100);
        }
        assert_eq!((admitted(&limiter, "limited", 3), tracked(&limiter)), (0, 100));
    }
}

#[test]
fn newcomers_to_a_full_table_are_served_from_cells() {
    for rate in RATES {
        let (limiter, _) = with_max_keys(rate(20, HOUR), 1000);
        assert!((0..2000).all(|key| limiter.try_acquire(key).is_ok()));
        assert_eq!((tracked(&limiter), limiter.stats()[0].overflowed), (1000, 1000));
    }
}

#[test]
fn a_key_takes_its_usage_from_the_cell_to_its_entry_and_cells_give_no_refunds() {
    for (rate, left) in RATES.into_iter().zip([1, 1, 2]) {
        let (limiter, clock) = with_max_keys(rate(4, 4 * MINUTE), 1);
        limiter.try_acquire_n("resident", 4).unwrap();
        clock.advance(3 * MINUTE);
        limiter.try_reserve("guest", 3).unwrap().refund();
        clock.advance(MINUTE);
        assert_eq!(admitted(&limiter, "guest", 9), left);
        assert_eq!((tracked(&limiter), limiter.stats()[0].overflowed), (1, 1));
    }
}

#[test]
fn no_key_exceeds_a_sliding_limit_between_cells_and_entries() {
    for seed in 0..30 {
        let mut rng = Rng::with_seed(seed);
        let (limiter, clock) = with_max_keys(Limit::sliding(3, 10 * SECOND), 8);
        let mut grants = vec![Vec::new(); 40];
        for _ in 0..1500 {
            let key = rng.usize(..grants.len());
            grants[key].extend(vec![clock.elapsed(); admitted(&limiter, key, rng.usize(1..4))]);
            clock.advance(SECOND * rng.u32(..30) / 100);
        }
        assert!(limiter.stats()[0].overflowed > 100);
        assert!(grants.iter().flat_map(|it| it.windows(4)).all(|it| it[3] - it[0] >= 10 * SECOND));
    }
}

#[test]
fn short_and_long_keys_count_alike_and_idle_ones_make_room_for_others() {
    let (limiter, clock) = with_max_keys(Limit::fixed(1, MINUTE), 6);
    for round in 0..3 {
        for key in 3 * round..3 * round + 3 {
            limiter.try_acquire(key).unwrap();
            limiter.try_acquire(format!("a key of over 16 bytes: {key}")).unwrap();
        }
        assert_eq!((tracked(&limiter), limiter.stats()[0].overflowed), (6, 0));
        clock.advance(2 * MINUTE);
    }
}

#[test]
fn idle_keys_are_cleared_from_every_limit_again_and_again_but_never_all_in_one_decision() {
    let (limiter, clock) = on_manual_clock(RATES.map(|rate| rate(5, MINUTE)));
    let tracked = || Vec::from_iter(limiter.stats().iter().map(|stats| stats.tracked_keys));
    for _ in 0..2 {
        (0..10_000).for_each(|key| drop(limiter.try_acquire(key)));
        clock.advance(2 * MINUTE);
        admitted(&limiter, "regular", 1);
        assert!(tracked()[0] > 1);
        admitted(&limiter, "regular", 100);
        assert_eq!(tracked(), [1; 3]);
    }
}

#[test]
fn the_memory_that_a_flood_took_is_given_back() {
    for limit in [Limit::fixed(1, MINUTE), Limit::concurrency(1)] {
        let (limiter, clock) = with_max_keys(limit.clone(), 20_000);
        let taken = allocation_counter::measure(|| {
            drop(Vec::from_iter((0..20_000).map(|key| limiter.try_acquire(key).unwrap())));
            for _ in 0..3 {
                clock.advance(2 * MINUTE);
                admitted(&limiter, "regular", 100);
            }
        });
        // A key takes at least 32 bytes.
        assert!(taken.bytes_current < 20_000 * 32 / 4, "{limit:?}: {taken:?}");
    }
}

#[test]
fn long_keys_that_differ_only_at_their_ends_spread_over_all_overflow_cells() {
    let (limiter, _) = with_max_keys(Limit::fixed(1, HOUR), 640);
    let passes = |key: &u32| limiter.try_acquire(format!("/the/same/beginning/{key:05}")).is_ok();
    // Each entry admits one key, and so does each of as many cells.
    assert!((0..4000).filter(passes).count() > 640 + 500);
}

#[test]
fn max_keys_must_leave_room_for_a_key() {
    let error = Limiter::builder(Limit::fixed(1, HOUR)).max_keys(0).build().unwrap_err();
    assert_eq!(error.setting(), Some("max_keys"));
}
