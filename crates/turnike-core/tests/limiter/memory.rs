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
