//! Decisions allocate nothing in steady state, and little at first.

use std::net::Ipv4Addr;

use turnike_core::{Limit, SECOND};

use crate::{every_algorithm, on_manual_clock};

#[test]
fn known_keys_are_decided_without_allocating() {
    let long = "k".repeat(200);
    let chains = [
        Vec::from_iter(every_algorithm(20, SECOND)),
        vec![Limit::fixed(20, SECOND), Limit::sliding(30, SECOND)],
    ];
    for limits in every_algorithm(20, SECOND).map(|limit| vec![limit]).chain(chains) {
        let (limiter, clock) = on_manual_clock(limits.clone());
        let traffic = || {
            let mut answers = [0; 2];
            for _ in 0..200 {
                let held = [
                    limiter.try_acquire_n("short", 11),
                    limiter.try_acquire_n("short", 11),
                    limiter.try_acquire(&long),
                    limiter.try_acquire((Ipv4Addr::LOCALHOST, "a key of 24 bytes or so.")),
                    limiter.acquire_blocking(Ipv4Addr::LOCALHOST),
                ];
                held.iter().for_each(|answer| answers[usize::from(answer.is_ok())] += 1);
                clock.advance(SECOND / 40);
            }
            assert!(answers[0] > 0 && answers[1] > 0);
        };
        traffic();
        assert_eq!(allocation_counter::measure(traffic).count_total, 0, "{limits:?}");
    }
}

#[test]
fn a_limit_with_one_key_takes_a_few_kilobytes() {
    for limit in every_algorithm(20, SECOND) {
        let (limiter, _) = on_manual_clock(limit);
        let taken = allocation_counter::measure(|| drop(limiter.try_acquire("only").unwrap()));
        assert!((1..6000).contains(&taken.bytes_total), "{taken:?}");
    }
}
