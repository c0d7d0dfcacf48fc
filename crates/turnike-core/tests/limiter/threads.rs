//! Races between threads, and the real clock. Nothing here asserts that anything is fast.

use std::{
    sync::{
        Barrier,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::Instant,
};

use turnike_core::{DAY, HOUR, Limit, Limiter, Order, Reason, SECOND};

use crate::{ADMITTED, MILLISECOND, RATES, Task, every_algorithm, on_manual_clock, remaining};

fn in_threads<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&Barrier::new(count), &work);
    thread::scope(|scope| {
        let spawn = |index| {
            scope.spawn(move || {
                start.wait();
                work(index)
            })
        };
        Vec::from_iter((0..count).map(spawn)).into_iter().map(|it| it.join().unwrap()).collect()
    })
}

#[test]
fn eight_threads_on_one_key_get_exactly_the_limit() {
    const LIMIT: u64 = 5000;
    let period = 366 * DAY;
    let lone = every_algorithm(LIMIT, period).map(|limit| vec![limit]);
    let pairs =
        every_algorithm(LIMIT, period).map(|it| vec![Limit::sliding(2 * LIMIT, period), it]);
    for limits in lone.chain(pairs).chain([Vec::from_iter(every_algorithm(LIMIT, period))]) {
        let limiter = Limiter::new(limits.clone()).unwrap();
        let held = in_threads(8, |_| {
            Vec::from_iter((0..2000).filter_map(|_| limiter.try_acquire("hot").ok()))
        });
        assert_eq!(held.iter().map(Vec::len).sum::<usize>() as u64, LIMIT, "{limits:?}");
        assert_eq!(
            remaining(&limiter, "hot"),
            Vec::from_iter(limits.iter().map(|it| it.count - LIMIT))
        );
        let stats = limiter.stats().pop().unwrap();
        assert_eq!((stats.admitted, stats.refused), (LIMIT, 16_000 - LIMIT));
    }
}

#[test]
fn no_thread_sees_a_part_of_a_refused_chain_charged() {
    // The first limit has one permit to spare. If a request held it even for a moment before the
    // second limit refused, the first would refuse another thread's.
    for spare in every_algorithm(2, HOUR) {
        let limiter = Limiter::new([spare, Limit::fixed(1, HOUR)]).unwrap();
        let _held = limiter.try_acquire(()).unwrap();
        in_threads(4, |_| (0..10_000).for_each(|_| assert!(limiter.try_acquire(()).is_err())));
        assert_eq!(limiter.stats()[0].refused, 0);
        assert_eq!(remaining(&limiter, ()), [1, 0]);
    }
}

#[test]
fn release_against_wait_and_cancel_strands_nobody() {
    for order in [Order::OldestFirst, Order::NewestFirst] {
        let limiter = Limiter::new(Limit::concurrency(2).queue(8).order(order)).unwrap();
        let running = AtomicU64::new(0);
        in_threads(6, |index| {
            for _ in 0..1000 {
                if index < 2 {
                    drop(Task::start(limiter.acquire(())));
                    continue;
                }
                // A stranded waiter would end as timed out.
                let _permit = limiter.acquire_blocking(()).unwrap();
                assert!(running.fetch_add(1, SeqCst) < 2);
                running.fetch_sub(1, SeqCst);
            }
        });
        let stats = &limiter.stats()[0];
        assert_eq!((stats.in_use, stats.waiting, stats.tracked_keys, stats.refused), (0, 0, 0, 0));
    }
}

#[test]
fn a_release_reaches_the_only_waiter_however_they_interleave() {
    let (limiter, _) = on_manual_clock(Limit::concurrency(1).queue(1));
    for _ in 0..1000 {
        let held = parking_lot::Mutex::new(Some(limiter.try_acquire(()).unwrap()));
        let mut tasks = in_threads(2, |index| match index {
            0 => held.lock().take().and(None),
            _ => Some(Task::start(limiter.acquire(()))),
        });
        assert_eq!(tasks[1].as_mut().unwrap().outcome(), ADMITTED);
    }
}

#[test]
fn cancel_against_grant_loses_no_permit() {
    for rate in RATES {
        let (limiter, clock) = on_manual_clock(rate(1, SECOND).queue(2));
        limiter.try_acquire(()).unwrap();
        for _ in 0..300 {
            let [leaver, mut next] = [(); 2].map(|()| Task::start(limiter.acquire(())));
            let leaver = parking_lot::Mutex::new(Some(leaver));
            in_threads(2, |index| {
                if index == 0 { clock.advance(SECOND) } else { drop(leaver.lock().take()) }
            });
            assert_eq!((next.outcome(), remaining(&limiter, ())), (ADMITTED, vec![0]));
        }
        assert_eq!(limiter.stats()[0].admitted, 301);
    }
}

#[test]
fn plain_threads_wait_their_turn_on_the_real_clock() {
    for rate in RATES {
        let limiter = Limiter::new(rate(1, 10 * MILLISECOND).queue(4)).unwrap();
        let start = Instant::now();
        in_threads(4, |_| (0..3).for_each(|_| drop(limiter.acquire_blocking(()).unwrap())));
        assert!(start.elapsed() >= 110 * MILLISECOND);
    }
}

#[test]
fn a_wait_ends_at_max_wait_on_the_real_clock() {
    let limiter = Limiter::new(Limit::concurrency(1).queue(1).max_wait(20 * MILLISECOND)).unwrap();
    let (_held, start) = (limiter.try_acquire(()).unwrap(), Instant::now());
    assert_eq!(limiter.acquire_blocking(()).unwrap_err().reason(), Reason::TimedOut);
    assert!(start.elapsed() >= 20 * MILLISECOND);
}

#[test]
fn whoever_waits_the_retry_time_is_admitted_on_the_real_clock() {
    // The first two are timed by the coarse clock, the others by the precise one.
    let limits = [
        Limit::bucket(70, SECOND),
        Limit::fixed(1, SECOND),
        Limit::sliding(2, 9 * MILLISECOND),
        Limit::bucket(300, SECOND).capacity(1),
    ];
    in_threads(limits.len(), |index| {
        let limiter = Limiter::new(limits[index].clone()).unwrap();
        let start = Instant::now();
        while start.elapsed() < SECOND / 2 {
            if let Err(refusal) = limiter.try_acquire(()) {
                thread::sleep(refusal.retry_after().unwrap());
                assert!(limiter.try_acquire(()).is_ok(), "{:?}", limits[index]);
            }
        }
    });
}

#[test]
fn a_small_bucket_lets_no_burst_through_on_the_real_clock() {
    for _ in 0..20 {
        let limiter = Limiter::new(Limit::bucket(1000, SECOND).capacity(1)).unwrap();
        let start = Instant::now();
        while limiter.stats()[0].admitted < 2 {
            crate::admitted(&limiter, (), 2);
        }
        assert!(start.elapsed() >= MILLISECOND);
    }
}
