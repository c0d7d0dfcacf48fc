//! The queue's rules that span several limits or keys. `queue_model` covers a single queue.

use fastrand::Rng;
use turnike_core::{HOUR, Limit, Limiter, MINUTE, ManualClock, Order, Reason, SECOND};

use crate::{
    ADMITTED, MILLISECOND, NANOSECOND, RATES, Task, WAITING, every_algorithm, on_manual_clock,
    refused, remaining, retry_after,
};

fn waiting(limiter: &Limiter) -> Vec<u64> {
    limiter.stats().iter().map(|stats| stats.waiting).collect()
}

#[test]
fn a_waiter_holds_nothing_and_is_charged_once() {
    let (limiter, clock) =
        on_manual_clock([Limit::fixed(10, MINUTE), Limit::fixed(1, SECOND).queue(5)]);
    let mut tasks = [(); 3].map(|()| Task::start(limiter.acquire(())));
    assert_eq!(remaining(&limiter, ()), [9, 0]);
    clock.advance(2 * SECOND);
    assert_eq!(tasks.each_mut().map(Task::outcome), [ADMITTED; 3]);
    assert_eq!(remaining(&limiter, ()), [7, 0]);
    let waits = &limiter.stats()[1].waits;
    assert_eq!((waits.count(), waits.total), (2, 3 * SECOND));
}

#[test]
fn a_waiter_that_leaves_frees_its_place() {
    for limit in every_algorithm(1, SECOND) {
        let (limiter, clock) = on_manual_clock(limit.queue(1));
        let [first, leaver] = [(); 2].map(|()| Task::start(limiter.acquire(())));
        drop(leaver);
        let mut next = Task::start(limiter.acquire(()));
        assert_eq!(next.outcome(), WAITING);
        drop(first);
        clock.advance(SECOND);
        assert_eq!(next.outcome(), ADMITTED);
    }
}

#[test]
fn a_grant_that_is_never_collected_goes_to_the_next_waiter() {
    for limit in every_algorithm(1, SECOND) {
        let (limiter, clock) = on_manual_clock(limit.queue(2));
        let [first, leaver, mut next] = [(); 3].map(|()| Task::start(limiter.acquire(())));
        drop(first);
        clock.advance(SECOND);
        assert_eq!(next.outcome(), WAITING);
        drop(leaver);
        assert_eq!((next.outcome(), limiter.stats()[0].admitted), (ADMITTED, 2));
    }
}

#[test]
fn a_request_waits_only_if_every_blocker_has_a_queue() {
    let (limiter, _) = on_manual_clock([Limit::fixed(1, MINUTE).queue(5), Limit::fixed(1, SECOND)]);
    let mut tasks = [(); 2].map(|()| Task::start(limiter.acquire(())));
    assert_eq!(tasks[1].outcome(), refused(Reason::Rate));
}

#[test]
fn a_waiter_moves_to_its_new_blocker_and_keeps_its_deadline() {
    let rate = Limit::fixed(1, 5 * SECOND).queue(1).max_wait(8 * SECOND);
    let (limiter, clock) = on_manual_clock([Limit::concurrency(1).queue(1).max_wait(HOUR), rate]);
    let mut tasks = [(); 2].map(|()| Task::start(limiter.acquire(())));
    assert_eq!(waiting(&limiter), [0, 1]);
    clock.advance(8 * SECOND - NANOSECOND);
    assert_eq!((waiting(&limiter), tasks[1].outcome()), (vec![1, 0], WAITING));
    clock.advance(NANOSECOND);
    assert_eq!(tasks[1].outcome(), refused(Reason::TimedOut));
    assert_eq!((waiting(&limiter), remaining(&limiter, ())), (vec![0, 0], vec![0, 1]));
}

#[test]
fn a_waiter_whose_new_blocker_has_no_queue_is_refused() {
    let (limiter, clock) =
        on_manual_clock([Limit::fixed(2, MINUTE), Limit::fixed(1, SECOND).queue(5)]);
    let mut tasks = [(); 3].map(|()| Task::start(limiter.acquire(())));
    clock.advance(SECOND);
    assert_eq!(tasks.each_mut().map(Task::outcome), [ADMITTED, ADMITTED, refused(Reason::Rate)]);
}

#[test]
fn waiters_in_all_are_bounded() {
    let builder = Limiter::builder(Limit::fixed(1, SECOND).queue(9)).clock(ManualClock::new());
    let limiter = builder.max_waiters(2).build().unwrap();
    let [.., a, mut b, mut c] = [1, 2, 3, 1, 2, 3].map(|key| Task::start(limiter.acquire(key)));
    assert_eq!([b.outcome(), c.outcome()], [WAITING, refused(Reason::Rate)]);
    drop(a);
    assert_eq!(Task::start(limiter.acquire(3)).outcome(), WAITING);
}

#[test]
fn the_retry_time_allows_for_those_who_wait() {
    for rate in RATES {
        let (limiter, clock) = on_manual_clock(rate(2, SECOND).queue(5));
        let _tasks = [(); 7].map(|()| Task::start(limiter.acquire(())));
        assert_eq!(retry_after(&limiter, ()), 3 * SECOND);
        clock.advance(3 * SECOND);
        assert!(limiter.try_acquire(()).is_ok());
    }
}

#[test]
fn chains_of_queues_end_every_wait_and_charge_each_admission_once() {
    const PLENTY: u64 = 1_000_000;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut limits = vec![Limit::fixed(PLENTY, HOUR)];
        for _ in 0..3 {
            let choices =
                Vec::from_iter(every_algorithm(rng.u64(2..6), MILLISECOND * rng.u32(500..2000)));
            let order = rng.choice([Order::OldestFirst, Order::NewestFirst]).unwrap();
            limits.push(rng.choice(choices).unwrap().queue(rng.u64(..12)).order(order));
        }
        let (limiter, clock) = on_manual_clock(limits);
        let (mut tasks, mut charged) = (Vec::new(), 0);
        for step in 0.. {
            if step < 60 && rng.bool() {
                let cost = rng.u64(1..3);
                tasks.push((cost, Task::start(limiter.acquire_n((), cost))));
            } else if step >= 60 && tasks.is_empty() {
                break;
            }
            clock.advance(MILLISECOND * rng.u32(..200));
            tasks.retain_mut(|(cost, task)| {
                let outcome = task.outcome().filter(|_| rng.bool());
                assert_ne!(outcome, refused(Reason::TimedOut), "seed {seed} stranded a waiter");
                charged += if outcome == ADMITTED { *cost } else { 0 };
                outcome == WAITING
            });
        }
        assert_eq!(remaining(&limiter, ())[0], PLENTY - charged, "seed {seed}");
        assert!(limiter.stats().iter().all(|stats| stats.queued + stats.in_use == 0));
    }
}

#[test]
fn a_limit_without_a_queue_is_asked_only_at_a_waiters_turn() {
    for (is_released, expected) in [(true, ADMITTED), (false, refused(Reason::Concurrency))] {
        let (limiter, clock) =
            on_manual_clock([Limit::bucket(1, 10 * SECOND).queue(5), Limit::concurrency(1)]);
        drop(limiter.try_acquire(()).unwrap());
        let [mut first, mut second] = [(); 2].map(|()| Task::start(limiter.acquire(())));
        clock.advance(10 * SECOND);
        assert_eq!((first.outcome(), second.outcome()), (ADMITTED, WAITING));
        let _running = (!is_released).then_some(first);
        clock.advance(10 * SECOND);
        assert_eq!(second.outcome(), expected);
    }
}

#[test]
fn at_the_bound_on_waiters_the_key_that_holds_most_gives_way() {
    let gone = refused(Reason::Evicted);
    for (order, expected) in [
        (Order::OldestFirst, [WAITING, WAITING, WAITING, gone, gone, gone]),
        (Order::NewestFirst, [gone, gone, gone, WAITING, WAITING, WAITING]),
    ] {
        let (limit, clock) = (Limit::fixed(1, SECOND).queue(9).order(order), ManualClock::new());
        let limiter = Limiter::builder(limit).clock(clock.clone()).max_waiters(6).build().unwrap();
        // The second round shows that the first left no place taken.
        for _ in 0..2 {
            assert!(limiter.try_acquire("greedy").is_ok() && limiter.try_acquire("late").is_ok());
            let mut greedy = [(); 6].map(|()| Task::start(limiter.acquire("greedy")));
            assert_eq!(Task::start(limiter.acquire("greedy")).outcome(), refused(Reason::Rate));
            let mut late = [(); 4].map(|()| Task::start(limiter.acquire("late")));
            assert_eq!(greedy.each_mut().map(Task::outcome), expected);
            let late_outcomes = late.each_mut().map(Task::outcome);
            assert_eq!(late_outcomes, [WAITING, WAITING, WAITING, refused(Reason::Rate)]);
            assert_eq!(waiting(&limiter), [6]);
            drop(greedy);
            clock.advance(MINUTE);
            assert_eq!(late.each_mut().map(Task::outcome)[..3], [ADMITTED; 3]);
        }
    }
}

#[test]
fn behind_waiters_the_retry_time_is_when_the_limit_has_room_for_them_and_the_newcomer() {
    let limits = [Limit::fixed(10, 10 * SECOND), Limit::bucket(10, 10 * SECOND)];
    // One permit is left and 3 are waited for.
    for (limit, seconds) in limits.into_iter().zip([[10, 10, 10, 20], [3, 4, 9, 11]]) {
        for (cost, seconds) in [1, 2, 7, 9].into_iter().zip(seconds) {
            let (limiter, clock) = on_manual_clock(limit.clone().queue(3));
            limiter.try_acquire_n((), 9).unwrap();
            let _waiter = Task::start(limiter.acquire_n((), 3));
            let refusal = limiter.try_acquire_n((), cost).unwrap_err();
            let quota = refusal.quota().unwrap();
            assert_eq!(refusal.retry_after(), Some(seconds * SECOND), "{cost} of {limit:?}");
            assert_eq!((quota.remaining(), quota.reset_after()), (0, seconds * SECOND));
            clock.advance(seconds * SECOND);
            assert!(limiter.try_acquire_n((), cost).is_ok());
        }
    }
}

#[test]
fn behind_waiters_a_sliding_window_that_was_used_evenly_frees_its_permits_evenly() {
    let (limiter, clock) = on_manual_clock(Limit::sliding(10, 10 * SECOND).queue(3));
    for _ in 0..10 {
        clock.advance(SECOND);
        limiter.try_acquire(()).unwrap();
    }
    let _waiter = Task::start(limiter.acquire_n((), 3));
    assert_eq!(retry_after(&limiter, ()), 4 * SECOND);
}

#[test]
fn a_cost_of_zero_passes_waiters_and_sees_what_they_want() {
    let (limiter, _) = on_manual_clock(Limit::fixed(3, MINUTE).queue(3));
    let _tasks = [2, 3].map(|cost| Task::start(limiter.acquire_n((), cost)));
    assert!(limiter.try_acquire_n((), 0).is_ok() && limiter.try_acquire(()).is_err());
    assert_eq!(limiter.usage(())[0].queued, 3);
}

#[test]
fn a_waiter_leaves_early_only_if_a_limit_without_a_queue_will_still_block_it_at_its_turn() {
    for (period, early, late) in [
        (15 * SECOND, WAITING, ADMITTED),
        (20 * SECOND, WAITING, ADMITTED),
        (25 * SECOND, refused(Reason::Rate), refused(Reason::Rate)),
    ] {
        let (limiter, clock) =
            on_manual_clock([Limit::fixed(1, 10 * SECOND).queue(2), Limit::fixed(2, period)]);
        let [_, mut first, mut second] = [(); 3].map(|()| Task::start(limiter.acquire(())));
        clock.advance(10 * SECOND);
        assert_eq!((first.outcome(), second.outcome()), (ADMITTED, early), "{period:?}");
        clock.advance(10 * SECOND);
        assert_eq!(second.outcome(), late, "{period:?}");
    }
}
