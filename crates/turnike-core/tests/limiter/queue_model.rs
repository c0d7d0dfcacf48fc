//! Seeded random traffic on one queue, with every step compared with a naive queue's.

use std::collections::VecDeque;

use fastrand::Rng;
use turnike_core::{Algorithm, Limit, Order, Reason, clock::nanos};

use crate::{
    ADMITTED, MILLISECOND, Task, WAITING,
    chain_model::{any_cost, any_limit, any_pause},
    model::Model,
    on_manual_clock, refused,
};

/// One limit and its queue, oldest waiter first.
struct QueueModel {
    model: Model,
    now: u64,
    waiters: VecDeque<Waiter>,
    /// Who was last found unable to pass, and when they are looked at again.
    turn: Option<(usize, u64)>,
    outcomes: Vec<Option<Result<(), Reason>>>,
}

#[derive(Clone, Copy)]
struct Waiter {
    id: usize,
    cost: u64,
    deadline: u64,
}

impl QueueModel {
    fn is_in_order(&self) -> bool {
        self.model.limit.order == Order::OldestFirst
    }

    fn queued(&self) -> u64 {
        self.waiters.iter().map(|waiter| waiter.cost).sum()
    }

    fn head(&self) -> Option<Waiter> {
        if self.is_in_order() { self.waiters.front() } else { self.waiters.back() }.copied()
    }

    fn refusal(&self) -> Reason {
        if self.model.is(Algorithm::Concurrency) { Reason::Concurrency } else { Reason::Rate }
    }

    fn is_hopeless(&self, waiter: Waiter) -> bool {
        self.model.wait(self.now, waiter.cost).is_some_and(|wait| self.now + wait > waiter.deadline)
    }

    fn finish(&mut self, Waiter { id, cost, .. }: Waiter, outcome: Result<(), Reason>) {
        self.waiters.retain(|waiter| waiter.id != id);
        self.outcomes[id] = Some(outcome);
        if outcome.is_ok() {
            self.model.charge(id, self.now, cost);
        }
    }

    fn arrive(&mut self, cost: u64, is_patient: bool) {
        let Limit { queue, max_wait, .. } = self.model.limit;
        let new = Waiter { id: self.outcomes.len(), cost, deadline: self.now + nanos(max_wait) };
        self.outcomes.push(WAITING);
        let ahead = if self.is_in_order() { self.queued() } else { 0 };
        if cost > self.model.capacity() {
            self.finish(new, Err(Reason::TooLarge));
        } else if self.model.fits(self.now, cost) && (ahead == 0 || cost == 0) {
            self.finish(new, Ok(()));
        } else if !is_patient || cost == 0 || ahead + cost > queue || self.is_hopeless(new) {
            self.finish(new, Err(self.refusal()));
        } else {
            self.waiters.push_back(new);
            while self.queued() > queue {
                self.finish(self.waiters[0], Err(Reason::Evicted));
            }
        }
    }

    fn serve(&mut self) {
        while let (Some(head), Some(&oldest)) = (self.head(), self.waiters.front()) {
            if self.model.fits(self.now, head.cost) {
                self.finish(head, Ok(()));
            } else if self.turn.is_none_or(|(id, at)| id != head.id || at <= self.now) {
                let wait = self.model.wait(self.now, head.cost);
                self.turn = Some((head.id, wait.map_or(u64::MAX, |wait| self.now + wait)));
                if self.is_hopeless(head) {
                    self.finish(head, Err(self.refusal()));
                }
            } else if oldest.deadline <= self.now {
                let fits = self.model.fits(self.now, oldest.cost);
                self.finish(oldest, if fits { Ok(()) } else { Err(Reason::TimedOut) });
            } else {
                return;
            }
        }
    }

    fn advance_to(&mut self, target: u64) {
        while self.now < target {
            let turn = self.head().and(self.turn).map(|(_, at)| at);
            let deadline = self.waiters.front().map(|oldest| oldest.deadline);
            self.now = [turn, deadline].into_iter().flatten().fold(target, u64::min);
            self.serve();
        }
    }
}

#[test]
fn queues_serve_as_the_model_does() {
    let mut seen = Vec::new();
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let limit = any_limit(rng).queue(rng.u64(..12));
        let max_wait = limit.period.max(MILLISECOND) * rng.u32(1..5);
        let limit = limit
            .max_wait(max_wait)
            .order(rng.choice([Order::OldestFirst, Order::NewestFirst]).unwrap());
        let (limiter, clock) = on_manual_clock(limit.clone());
        let limiter = &limiter;
        let mut queue = QueueModel {
            model: Model::new(&limit),
            now: 0,
            waiters: VecDeque::new(),
            turn: None,
            outcomes: Vec::new(),
        };
        let mut tasks = Vec::new();
        for step in 0..80 {
            let (id, cost) = (queue.outcomes.len(), any_cost(rng));
            match rng.u8(..10) {
                0..5 => {
                    tasks.push((id, cost, Task::start(limiter.acquire_n((), cost))));
                    queue.arrive(cost, true);
                }
                5 => {
                    tasks.push((
                        id,
                        cost,
                        Task::start(async move { limiter.try_acquire_n((), cost) }),
                    ));
                    queue.arrive(cost, false);
                }
                6..8 if !tasks.is_empty() => {
                    let (id, cost, _) = tasks.swap_remove(rng.usize(..tasks.len()));
                    queue.waiters.retain(|waiter| waiter.id != id);
                    if queue.outcomes[id] == ADMITTED && queue.model.is(Algorithm::Concurrency) {
                        queue.model.refund(id, queue.now, cost);
                    }
                }
                _ => clock.advance(any_pause(rng, &limit)),
            }
            queue.serve();
            queue.advance_to(nanos(clock.elapsed()));
            let usage = limiter.usage(())[0];
            let expected = (queue.model.remaining(queue.now), queue.queued());
            assert_eq!((usage.remaining, usage.queued), expected, "seed {seed}, step {step}");
            for (id, _, task) in &mut tasks {
                assert_eq!(task.outcome(), queue.outcomes[*id], "seed {seed}, step {step}");
            }
            tasks.retain(|(id, ..)| !matches!(queue.outcomes[*id], Some(Err(_))));
        }
        seen.extend(queue.outcomes);
    }
    assert!([Reason::Evicted, Reason::TimedOut].map(refused).iter().all(|it| seen.contains(it)));
}
