//! The engine on a shared store that answers at once, late, or not at all.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use pollster::block_on;
use turnike_core::{
    HOUR, Limit, Limiter, MINUTE, ManualClock, OnError, Order, Reason, SECOND, SharedLimiter,
    engine::{Charge, Counter, Engine, LimitConfig, Options, Outcome, WaitPolicy},
    key::Key,
    store::{
        Adjustment, MemoryStore, Responder, Store, StoreCharge, StoreError, StoreRequest,
        StoreResponse,
    },
};

use crate::{ADMITTED, MILLISECOND, RATES, Task, WAITING, every_algorithm, refused};

/// A [`MemoryStore`] behind a network that the test controls.
#[derive(Clone, Debug)]
struct Remote {
    store: MemoryStore,
    clock: ManualClock,
    network: Arc<Mutex<Network>>,
}

#[derive(Debug, Default)]
struct Network {
    is_slow: bool,
    is_down: bool,
    in_flight: VecDeque<(StoreResponse, Responder)>,
}

impl Remote {
    fn new() -> Self {
        let clock = ManualClock::new();
        Self { store: MemoryStore::with_clock(clock.clone()), clock, network: Arc::default() }
    }

    fn slow() -> Self {
        let remote = Self::new();
        remote.network.lock().is_slow = true;
        remote
    }

    fn set_down(&self, is_down: bool) {
        self.network.lock().is_down = is_down;
    }

    fn instance(&self, limits: impl IntoIterator<Item = Limit>) -> SharedLimiter {
        self.instance_with(OnError::default(), limits)
    }

    fn instance_with(
        &self,
        on_error: OnError,
        limits: impl IntoIterator<Item = Limit>,
    ) -> SharedLimiter {
        let builder = Limiter::builder(limits).clock(self.clock.clone()).on_error(on_error);
        builder.build_shared("api", self.clone()).unwrap()
    }

    /// Delivers the answers, and those to the questions that they lead to.
    fn deliver(&self) {
        let next = || self.network.lock().in_flight.pop_front();
        std::iter::from_fn(next).for_each(|(answer, reply)| reply.send(answer));
    }

    fn answer(&self, question: &StoreRequest) -> StoreResponse {
        self.health().and_then(|()| self.store.try_respond(question).unwrap())
    }

    /// How many of `tries` requests pass, all held at once.
    fn admitted(&self, limiter: &SharedLimiter, tries: usize) -> usize {
        let mut tasks = Vec::new();
        for _ in 0..tries {
            tasks.push(Task::start(limiter.try_acquire(())));
            self.deliver();
        }
        tasks.iter_mut().map(Task::outcome).filter(|outcome| *outcome == ADMITTED).count()
    }
}

impl Store for Remote {
    fn try_respond(&self, question: &StoreRequest) -> Option<StoreResponse> {
        let is_slow = self.network.lock().is_slow;
        (!is_slow).then(|| self.answer(question))
    }

    fn submit(&self, question: StoreRequest, reply: Responder) {
        let answer = self.answer(&question);
        self.network.lock().in_flight.push_back((answer, reply));
    }

    fn adjust(&self, charge: StoreCharge, adjustment: Adjustment) {
        if self.health().is_ok() {
            self.store.adjust(charge, adjustment);
        }
    }

    fn health(&self) -> Result<(), StoreError> {
        if self.network.lock().is_down { Err(StoreError::new("down")) } else { Ok(()) }
    }
}

fn both_speeds() -> [Remote; 2] {
    [Remote::new(), Remote::slow()]
}

#[test]
fn instances_share_a_budget_unless_the_limit_is_local_or_the_name_differs() {
    for limit in every_algorithm(5, MINUTE) {
        let remote = Remote::new();
        let first = remote.instance(limit.clone());
        let _held = block_on(first.try_acquire_n((), 3)).unwrap();
        let other_name = SharedLimiter::new("jobs", limit.clone(), remote.clone()).unwrap();
        let others = [remote.instance(limit.clone().local()), other_name, remote.instance(limit)];
        assert_eq!(others.map(|other| remote.admitted(&other, 9)), [5, 5, 2]);
    }
}

#[test]
fn twins_in_a_chain_are_counted_apart() {
    let remote = Remote::new();
    assert_eq!(
        remote.admitted(&remote.instance([Limit::fixed(4, MINUTE), Limit::fixed(6, MINUTE)]), 9),
        4
    );
}

#[test]
fn an_outage_goes_on_from_the_usage_last_seen() {
    for rate in RATES {
        for remote in both_speeds() {
            let [ours, theirs] = [(); 2].map(|()| remote.instance(rate(10, MINUTE)));
            assert_eq!((remote.admitted(&theirs, 6), remote.admitted(&ours, 1)), (6, 1));
            remote.set_down(true);
            assert_eq!(remote.admitted(&ours, 20), 3);
            remote.clock.advance(MINUTE);
            assert_eq!(remote.admitted(&ours, 20), 10);
            remote.set_down(false);
            // The store never heard of those ten, but the instance that admitted them remembers.
            assert_eq!((remote.admitted(&theirs, 8), remote.admitted(&ours, 20)), (8, 0));
            remote.clock.advance(MINUTE);
            assert_eq!((remote.admitted(&theirs, 8), remote.admitted(&ours, 20)), (8, 2));
        }
    }
}

#[test]
fn an_outage_counts_the_permits_that_this_instance_holds() {
    let remote = Remote::new();
    let limiter = remote.instance(Limit::concurrency(3));
    let held = block_on(limiter.try_acquire_n((), 2)).unwrap();
    remote.set_down(true);
    assert_eq!(remote.admitted(&limiter, 9), 1);
    drop(held);
    assert_eq!(remote.admitted(&limiter, 9), 3);
}

#[test]
fn what_was_admitted_alone_counts_against_parallel_requests_afterwards() {
    for limit in every_algorithm(10, HOUR) {
        let remote = Remote::new();
        let limiter = remote.instance([Limit::fixed(100, MINUTE), limit.clone()]);
        remote.set_down(true);
        let held = block_on(limiter.try_acquire_n((), 8)).unwrap();
        remote.set_down(false);
        let remaining =
            || Vec::from_iter(block_on(limiter.usage(())).unwrap().iter().map(|it| it.remaining));
        assert_eq!(remaining(), [92, 2], "{limit:?}");

        remote.network.lock().is_slow = true;
        let mut tasks = [(); 9].map(|()| Task::start(limiter.try_acquire(())));
        remote.deliver();
        let admitted = tasks.iter_mut().map(Task::outcome).filter(|it| *it == ADMITTED).count();
        remote.network.lock().is_slow = false;
        assert_eq!((admitted, remaining()), (2, vec![90, 0]), "{limit:?}");
        // The store was charged for those two alone.
        let other = remote.instance([Limit::fixed(100, MINUTE), limit.clone()]);
        assert_eq!(remote.admitted(&other, 20), 8, "{limit:?}");

        drop((held, tasks));
        remote.clock.advance(HOUR);
        assert_eq!(remote.admitted(&limiter, 20), 10, "{limit:?}");
    }
}

#[test]
fn answers_out_of_order_after_an_outage_refuse_nobody_within_the_limit() {
    for rate in RATES {
        let remote = Remote::slow();
        let [ours, theirs] = [(); 2].map(|()| remote.instance(rate(4, HOUR)));
        remote.set_down(true);
        assert_eq!(remote.admitted(&ours, 1), 1);
        remote.set_down(false);
        assert_eq!(remote.admitted(&theirs, 2), 2);
        let mut tasks = [(); 2].map(|()| Task::start(ours.try_acquire(())));
        remote.network.lock().in_flight.swap(0, 1);
        remote.deliver();
        assert_eq!(tasks.each_mut().map(Task::outcome), [ADMITTED; 2]);
        assert_eq!(remote.admitted(&ours, 1), 0);
    }
}

#[test]
fn a_local_limit_that_becomes_shared_keeps_its_usage() {
    for limit in every_algorithm(3, HOUR) {
        let remote = Remote::new();
        let limiter = remote.instance(limit.clone().local());
        let _held = block_on(limiter.try_acquire_n((), 2)).unwrap();
        limiter.update(limit.clone()).unwrap();
        assert_eq!(remote.admitted(&limiter, 9), 1, "{limit:?}");
    }
}

#[test]
fn keys_that_memory_cannot_follow_count_as_overflow() {
    let remote = Remote::new();
    let builder = Limiter::builder(Limit::fixed(9, HOUR)).clock(remote.clock.clone()).max_keys(4);
    let limiter = builder.build_shared("api", remote).unwrap();
    (0..5).for_each(|key| drop(block_on(limiter.try_acquire(key)).unwrap()));
    assert_eq!(limiter.stats()[0].overflowed, 1);
}

#[test]
fn an_outage_that_allows_still_enforces_local_limits() {
    for remote in both_speeds() {
        let limiter = remote
            .instance_with(OnError::Allow, [Limit::fixed(1, HOUR), Limit::fixed(4, HOUR).local()]);
        remote.set_down(true);
        assert_eq!(remote.admitted(&limiter, 9), 4);
    }
}

#[test]
fn an_outage_that_denies_says_so_and_charges_nothing() {
    for remote in both_speeds() {
        let limiter = remote.instance_with(
            OnError::Deny,
            [Limit::fixed(9, HOUR).queue(9), Limit::fixed(2, HOUR).local()],
        );
        remote.set_down(true);
        let mut task = Task::start(limiter.acquire(()));
        remote.deliver();
        assert_eq!(task.outcome(), refused(Reason::StoreUnavailable));
        remote.set_down(false);
        assert_eq!(remote.admitted(&limiter, 9), 2);
    }
}

#[test]
fn a_dropped_reply_is_an_outage() {
    let remote = Remote::slow();
    let limiter = remote.instance_with(OnError::Deny, Limit::fixed(1, HOUR));
    let mut task = Task::start(limiter.try_acquire(()));
    let lost = remote.network.lock().in_flight.pop_front();
    drop(lost);
    assert_eq!(task.outcome(), refused(Reason::StoreUnavailable));
}

#[test]
fn local_limits_get_back_what_the_store_refuses() {
    for local in every_algorithm(3, HOUR) {
        for remote in both_speeds() {
            let limiter = remote.instance([local.clone().local(), Limit::fixed(1, SECOND)]);
            for _ in 0..3 {
                assert_eq!(remote.admitted(&limiter, 9), 1);
                remote.clock.advance(SECOND);
            }
            assert_eq!(limiter.stats()[0].admitted, 3);
        }
    }
}

#[test]
fn a_grant_that_arrives_after_its_caller_left_is_given_back() {
    for limit in every_algorithm(1, HOUR) {
        let remote = Remote::slow();
        let limiter = remote.instance([limit.clone(), limit.local()]);
        drop(Task::start(limiter.try_acquire(())));
        remote.deliver();
        assert!(limiter.stats().iter().all(|stats| stats.admitted + stats.in_use == 0));
        assert_eq!(remote.admitted(&limiter, 2), 1);
    }
}

#[test]
fn queues_keep_their_order_on_a_store() {
    for limit in every_algorithm(1, SECOND) {
        for (order, expected) in
            [(Order::OldestFirst, [ADMITTED, WAITING]), (Order::NewestFirst, [WAITING, ADMITTED])]
        {
            for remote in both_speeds() {
                let [ours, theirs] =
                    [(); 2].map(|()| remote.instance(limit.clone().queue(2).order(order)));
                let [mut held, older, newer] = [&theirs, &ours, &ours]
                    .map(|limiter| (Task::start(limiter.acquire(())), remote.deliver()).0);
                assert_eq!(held.outcome(), ADMITTED);
                drop(held);
                remote.clock.advance(SECOND);
                remote.deliver();
                assert_eq!([older, newer].each_mut().map(Task::outcome), expected, "{limit:?}");
            }
        }
    }
}

#[test]
fn a_slow_answer_does_not_count_against_max_wait() {
    let remote = Remote::slow();
    let limiter = remote.instance(Limit::fixed(1, MINUTE).queue(1));
    assert_eq!(remote.admitted(&limiter, 1), 1);
    let mut waiter = Task::start(limiter.acquire(()));
    let (answer, reply) = remote.network.lock().in_flight.pop_front().unwrap();
    reply.send(answer);
    for pause in [5 * MILLISECOND, MINUTE] {
        remote.clock.advance(pause);
        remote.deliver();
    }
    assert_eq!(waiter.outcome(), ADMITTED);
}

#[test]
fn a_waiter_whose_deadline_passes_while_the_store_is_asked_has_timed_out() {
    let remote = Remote::slow();
    let limiter = remote.instance(Limit::concurrency(1).queue(1));
    let mut tasks = [(); 2].map(|()| Task::start(limiter.acquire(())));
    remote.deliver();
    remote.clock.advance(MINUTE);
    remote.deliver();
    assert_eq!(tasks.each_mut().map(Task::outcome), [ADMITTED, refused(Reason::TimedOut)]);
}

#[test]
fn a_shadow_limit_never_waits_for_the_store_or_fails_with_it() {
    for limit in every_algorithm(1, HOUR) {
        let remote = Remote::slow();
        let limiter = remote.instance_with(OnError::Deny, limit.shadow());
        let mut tasks = [(); 3].map(|()| Task::start(limiter.acquire(())));
        assert_eq!(tasks.each_mut().map(Task::outcome), [ADMITTED; 3]);
        drop(tasks);
        remote.deliver();
        let stats = &limiter.stats()[0];
        assert_eq!((stats.admitted, stats.shadow_refused, stats.in_use), (1, 2, 0));
        remote.set_down(true);
        assert_eq!(remote.admitted(&limiter, 3), 3);
    }
}

#[test]
fn refunds_resets_and_changes_reach_the_store() {
    for rate in RATES {
        let remote = Remote::new();
        let [ours, theirs] = [(); 2].map(|()| remote.instance(rate(3, HOUR)));
        block_on(ours.try_reserve((), 3)).unwrap().settle(1);
        assert_eq!(remote.admitted(&theirs, 9), 2);
        ours.update(rate(5, HOUR)).unwrap();
        assert_eq!(remote.admitted(&ours, 9), 2);
        block_on(ours.reset(())).unwrap();
        assert_eq!(remote.admitted(&theirs, 9), 3);
    }
}

#[test]
fn many_waiters_whose_local_permits_are_given_back_do_not_overflow_the_stack() {
    let remote = Remote::new();
    let limiter =
        remote.instance([Limit::fixed(1, SECOND).queue(1).local(), Limit::fixed(2, HOUR)]);
    let other = remote.instance([Limit::fixed(9, SECOND).local(), Limit::fixed(2, HOUR)]);
    let mut waiters = Vec::new();
    for key in 0..3000 {
        block_on(limiter.try_acquire(key)).unwrap();
        waiters.push(Task::start(limiter.acquire(key)));
        block_on(other.try_acquire(key)).unwrap();
    }
    remote.clock.advance(SECOND);
    assert!(waiters.iter_mut().all(|waiter| waiter.outcome() == refused(Reason::Rate)));
}

#[test]
fn a_store_that_comes_and_goes_does_not_renew_what_was_used_in_its_absence() {
    for rate in RATES {
        for remote in both_speeds() {
            let limiter = remote.instance(rate(10, HOUR));
            let admitted = [(false, 1), (true, 4), (false, 2), (true, 1), (false, 9), (true, 9)]
                .map(|(is_down, tries)| {
                    remote.set_down(is_down);
                    remote.admitted(&limiter, tries)
                });
            assert_eq!(admitted, [1, 4, 2, 1, 2, 0]);
            remote.set_down(false);
            assert_eq!(remote.admitted(&limiter, 1), 0);
            remote.clock.advance(HOUR);
            assert_eq!(remote.admitted(&limiter, 20), 10);
        }
    }
}

#[test]
fn a_permit_that_returns_while_a_refusal_is_on_its_way_is_not_missed() {
    let remote = Remote::slow();
    let limiter = remote.instance(Limit::fixed(1, MINUTE).queue(1));
    let mut first = Task::start(limiter.reserve((), 1));
    remote.deliver();
    let mut waiter = Task::start(limiter.acquire(()));
    // The refusal that queues it arrives; the one of its first turn is still in flight.
    let (answer, reply) = remote.network.lock().in_flight.pop_front().unwrap();
    reply.send(answer);
    assert_eq!(first.outcome(), ADMITTED);
    let _reset = Task::start(async { Ok::<_, turnike_core::Refusal>(limiter.reset(()).await) });
    remote.deliver();
    assert_eq!(waiter.outcome(), ADMITTED);
}

#[test]
fn an_outage_keeps_a_buckets_debt_and_rounds_no_token_away() {
    let remote = Remote::new();
    let in_debt = remote.instance(Limit::bucket(10, 10 * SECOND));
    block_on(in_debt.try_reserve((), 1)).unwrap().settle(30);
    assert!(block_on(in_debt.try_acquire(())).is_err());
    // A token takes a third of a second, which no count of nanoseconds is.
    let in_thirds = remote.instance(Limit::bucket(3, SECOND));
    assert_eq!(remote.admitted(&in_thirds, 1), 1);
    remote.set_down(true);
    assert_eq!(block_on(in_debt.try_acquire(())).unwrap_err().retry_after(), Some(21 * SECOND));
    assert_eq!(remote.admitted(&in_thirds, 9), 2);
}

fn config(limit: &Limit) -> LimitConfig {
    LimitConfig::of(limit).unwrap().unwrap()
}

/// An instance at the engine's level, where a charge may bring its own numbers.
struct Instance {
    engine: Engine,
    counter: Counter,
}

impl Instance {
    fn new(remote: &Remote, limit: &Limit) -> Self {
        let (clock, store) = (remote.clock.clone().into(), Some(Arc::new(remote.clone()) as _));
        let engine = Engine::new(Options { clock, store, ..Options::default() });
        Self { counter: engine.counter("limit", config(limit)), engine }
    }

    /// How many of `tries` requests pass, one after the other.
    fn admitted(&self, own: Option<&Limit>, tries: usize) -> usize {
        let rule = own.map(|limit| *config(limit).rule());
        let mut charge = Charge::new(&self.counter, Key::EVERYONE, 1);
        charge.rule = rule.as_ref();
        let outcomes = (0..tries).map(|_| self.engine.acquire(&mut [charge], WaitPolicy::Never));
        outcomes.filter(|outcome| matches!(outcome, Outcome::Admitted(_))).count()
    }
}

#[test]
fn a_refusal_by_small_numbers_of_its_own_does_not_lower_what_an_outage_goes_on_from() {
    for rate in RATES {
        let (remote, small) = (Remote::new(), rate(3, HOUR));
        let ours = Instance::new(&remote, &rate(10, HOUR));
        assert_eq!((ours.admitted(None, 8), ours.admitted(Some(&small), 1)), (8, 0));
        remote.set_down(true);
        assert_eq!(ours.admitted(None, 20), 2, "{small:?}");
    }
}

#[test]
fn a_refusal_by_the_counters_small_numbers_does_not_lower_it_either() {
    for rate in RATES {
        let (remote, large) = (Remote::new(), rate(10, HOUR));
        let ours = Instance::new(&remote, &rate(3, HOUR));
        assert_eq!((ours.admitted(Some(&large), 8), ours.admitted(None, 1)), (8, 0));
        remote.set_down(true);
        assert_eq!(ours.admitted(Some(&large), 20), 2, "{large:?}");
    }
}

#[test]
fn an_outage_goes_on_from_what_a_charge_with_its_own_numbers_last_saw() {
    for rate in RATES {
        for (is_reset, left) in [(false, 2), (true, 9)] {
            let (remote, own) = (Remote::new(), rate(10, HOUR));
            let [ours, theirs] = [(); 2].map(|()| Instance::new(&remote, &rate(3, HOUR)));
            assert_eq!((ours.admitted(Some(&own), 4), theirs.admitted(Some(&own), 3)), (4, 3));
            if is_reset {
                theirs.counter.reset(Key::EVERYONE);
            }
            assert_eq!(ours.admitted(Some(&own), 1), 1);
            remote.set_down(true);
            assert_eq!(ours.admitted(Some(&own), 20), left, "{own:?}");
        }
    }
}

#[test]
fn a_second_outage_goes_on_from_what_others_used_since_the_first() {
    for rate in RATES {
        let remote = Remote::new();
        let [ours, theirs] = [(); 2].map(|()| remote.instance(rate(10, HOUR)));
        remote.set_down(true);
        assert_eq!(remote.admitted(&ours, 1), 1);
        remote.set_down(false);
        assert_eq!((remote.admitted(&theirs, 6), remote.admitted(&ours, 1)), (6, 1));
        remote.set_down(true);
        assert_eq!(remote.admitted(&ours, 20), 3);
    }
}

#[test]
fn an_engine_counts_its_decisions_without_the_store_and_follows_a_new_on_error() {
    let remote = Remote::new();
    let ours = Instance::new(&remote, &Limit::fixed(3, HOUR));
    let is_healthy = || ours.engine.store().unwrap().health().is_ok();
    assert_eq!((ours.admitted(None, 1), ours.engine.store_errors(), is_healthy()), (1, 0, true));
    remote.set_down(true);
    let admitted = [OnError::Deny, OnError::Allow, OnError::Local].map(|on_error| {
        ours.engine.reconfigure(1000, on_error);
        ours.admitted(None, 5)
    });
    assert_eq!((admitted, ours.engine.store_errors(), is_healthy()), ([0, 5, 2], 15, false));
}

#[test]
fn an_outage_that_allows_reports_no_usage_and_no_quota() {
    let remote = Remote::new();
    let ours = Instance::new(&remote, &Limit::fixed(3, HOUR));
    ours.engine.reconfigure(1000, OnError::Allow);
    remote.set_down(true);
    let mut charges = [Charge::new(&ours.counter, Key::EVERYONE, 1)];
    let outcome = ours.engine.acquire(&mut charges, WaitPolicy::Never);
    assert!(matches!(outcome, Outcome::Admitted(grant) if grant.quota().is_none()));
    assert_eq!(charges[0].usage(), None);
}

#[test]
fn a_local_limit_that_blocks_in_an_outage_that_denies_gives_its_own_refusal() {
    let remote = Remote::new();
    let limits = [Limit::fixed(9, HOUR), Limit::fixed(1, MINUTE).local()];
    let limiter = remote.instance_with(OnError::Deny, limits);
    assert_eq!(remote.admitted(&limiter, 1), 1);
    remote.set_down(true);
    let refusal = block_on(limiter.try_acquire(())).unwrap_err();
    assert_eq!((refusal.reason(), refusal.retry_after()), (Reason::Rate, Some(MINUTE)));
}

#[test]
fn an_answer_that_leaves_out_a_charge_is_an_outage() {
    let remote = Remote::slow();
    let limiter = remote.instance_with(OnError::Deny, Limit::fixed(1, HOUR));
    let mut task = Task::start(limiter.try_acquire(()));
    let (_, reply) = remote.network.lock().in_flight.pop_front().unwrap();
    reply.send(Ok(Vec::new()));
    assert_eq!(task.outcome(), refused(Reason::StoreUnavailable));
}

#[test]
fn a_refusal_that_arrives_after_its_caller_left_is_not_counted() {
    let remote = Remote::slow();
    let limiter = remote.instance(Limit::fixed(1, HOUR));
    assert_eq!(remote.admitted(&limiter, 2), 1);
    drop(Task::start(limiter.try_acquire(())));
    remote.deliver();
    assert_eq!(limiter.stats()[0].refused, 1);
}

#[test]
fn a_shadow_limit_is_settled_in_the_store_whether_its_answer_has_come_or_not() {
    for is_answered in [false, true] {
        let remote = Remote::slow();
        let limits = [Limit::fixed(20, HOUR).weighted(), Limit::fixed(20, MINUTE)];
        let weighted = Limit::fixed(20, HOUR).weighted().local();
        let limiter = remote.instance(limits.map(Limit::shadow).into_iter().chain(weighted));
        let reservation = block_on(limiter.try_reserve((), 9)).unwrap();
        if is_answered {
            remote.deliver();
        }
        reservation.settle(4);
        remote.deliver();
        remote.network.lock().is_slow = false;
        let usage = block_on(limiter.usage(())).unwrap();
        assert_eq!(Vec::from_iter(usage.iter().map(|it| it.remaining)), [16, 19, 16]);
    }
}

#[test]
fn a_shadow_permit_that_is_on_its_way_to_the_store_is_held_until_its_grant_is_dropped() {
    let remote = Remote::slow();
    let ours = Instance::new(&remote, &Limit::concurrency(1).shadow());
    let charge = Charge::new(&ours.counter, Key::EVERYONE, 1);
    let outcome = ours.engine.acquire(&mut [charge], WaitPolicy::Never);
    assert!(matches!(&outcome, Outcome::Admitted(grant) if grant.holds_permits()));
    remote.deliver();
    assert_eq!(ours.counter.stats().in_use, 1);
    drop(outcome);
    assert_eq!(ours.counter.stats().in_use, 0);
}

#[test]
fn a_local_charge_that_was_given_back_is_not_reported_as_used() {
    let remote = Remote::new();
    let ours = Instance::new(&remote, &Limit::fixed(1, HOUR));
    let local = ours.engine.counter("local", config(&Limit::fixed(9, HOUR).local()));
    assert_eq!(ours.admitted(None, 1), 1);
    let mut charges =
        [Charge::new(&local, Key::EVERYONE, 2), Charge::new(&ours.counter, Key::EVERYONE, 1)];
    assert!(matches!(ours.engine.acquire(&mut charges, WaitPolicy::Never), Outcome::Refused(_)));
    let given_back = charges.iter().find(|charge| *charge.counter == local).unwrap();
    assert_eq!(given_back.usage().unwrap().remaining, 9);
}

#[test]
fn an_update_does_not_hide_another_instances_reset() {
    for rate in RATES {
        let remote = Remote::new();
        let [ours, theirs] = [(); 2].map(|()| remote.instance(rate(3, HOUR)));
        assert_eq!(remote.admitted(&ours, 9), 3);
        ours.update(rate(4, HOUR)).unwrap();
        block_on(theirs.reset(())).unwrap();
        assert_eq!(remote.admitted(&ours, 9), 4);
    }
}

#[test]
fn what_was_admitted_alone_counts_until_it_expires_however_large_an_earlier_outage_was() {
    for limit in every_algorithm(1, HOUR) {
        let remote = Remote::new();
        let builder = Limiter::builder(limit.clone()).clock(remote.clock.clone()).max_keys(64);
        let limiter = builder.build_shared("api", remote.clone()).unwrap();
        let pass_time = |time| {
            remote.clock.advance(time);
            (0..9).for_each(|_| drop(block_on(limiter.try_acquire_n("other", 0))));
        };
        remote.set_down(true);
        (0..3000).for_each(|key| drop(block_on(limiter.try_acquire(key))));
        pass_time(2 * HOUR);
        let _held = block_on(limiter.try_acquire(())).unwrap();
        remote.set_down(false);
        pass_time(HOUR / 2);
        assert_eq!(remote.admitted(&limiter, 1), 0, "{limit:?}");
    }
}
