//! Whether a waiter costs as much among 10,000 as among 1,000.

use std::task::{Context, Poll, Waker};

use turnike_bench::{Contestant, Expect, Report, Result, Round, thread_cpu_time};
use turnike_core::{HOUR, Limit, Limiter, ManualClock, SECOND};

use super::load::ROUNDS;

pub fn run(report: &mut Report) -> Result {
    for (spread, is_one_key) in [("one key", true), ("a key each", false)] {
        let contestants = [(10_000, "turnike"), (1000, "1k waiters")].map(|(waiters, name)| {
            Contestant::new(name, move || queue_and_serve(waiters, is_one_key))
        });
        report.race(&format!("10k waiters, {spread}"), Expect::Admitted, ROUNDS, contestants)?;
    }
    Ok(())
}

fn queue_and_serve(waiters: u64, is_one_key: bool) -> Round {
    let clock = ManualClock::new();
    let limit = Limit::bucket(1, SECOND).queue(waiters).max_wait(4 * HOUR);
    let limiter = Limiter::builder(limit).clock(clock.clone()).build().expect("a valid limit");
    let keys = (0..waiters).map(|waiter| if is_one_key { 0 } else { waiter });
    keys.clone().for_each(|key| drop(limiter.try_acquire(key)));
    let mut futures: Vec<_> = keys.map(|key| Box::pin(limiter.acquire(key))).collect();
    let context = &mut Context::from_waker(Waker::noop());

    let start = thread_cpu_time();
    futures.retain_mut(|future| future.as_mut().poll(context).is_pending());
    clock.advance(4 * HOUR);
    let results = futures.iter_mut().map(|future| future.as_mut().poll(context));
    let admitted = results.filter(|result| matches!(result, Poll::Ready(Ok(_)))).count() as u64;
    Round { time: thread_cpu_time() - start, admitted, refused: waiters - admitted }
}
