//! The engine's own interface, which the HTTP layer is built on.

use std::{sync::Arc, time::Duration};

use turnike_core::{
    AsKey, HOUR, Limit, MINUTE, ManualClock, OnError, Per, Reason, Refusal, SECOND,
    engine::{
        Charge, Counter, Decided, Engine, Grant, LimitConfig, Options, Outcome, WaitPolicy,
        identities,
    },
    key::Key,
    store::MemoryStore,
};

use crate::{RATES, every_algorithm};

fn config(limit: &Limit) -> LimitConfig {
    LimitConfig::of(limit).unwrap().unwrap()
}

fn engine_with<const N: usize>(limits: [Limit; N]) -> (Engine, [Counter; N]) {
    let engine = Engine::new(Options { clock: ManualClock::new().into(), ..Options::default() });
    let counters = limits.map(|limit| engine.counter("limit", config(&limit)));
    (engine, counters)
}

fn decide(engine: &Engine, counter: &Counter) -> Outcome {
    engine.acquire(&mut [Charge::new(counter, Key::EVERYONE, 1)], WaitPolicy::Queue)
}

#[test]
fn retiring_a_counter_ends_only_its_own_waiters() {
    let (engine, counters) = engine_with([(); 2].map(|()| Limit::fixed(1, MINUTE).queue(1)));
    let [retired, _kept] =
        counters.each_ref().map(|counter| match [(); 2].map(|()| decide(&engine, counter)) {
            [Outcome::Admitted(_), Outcome::Pending(waiter)] => waiter,
            other => unreachable!("{other:?}"),
        });
    engine.review(&counters[..1]);
    assert_eq!(counters.map(|counter| counter.stats().waiting), [0, 1]);
    assert!(matches!(pollster::block_on(retired), Decided::Outdated));
}

#[test]
fn a_client_that_waits_under_many_keys_gives_way_as_one() {
    let clock = ManualClock::new().into();
    let engine = Engine::new(Options { clock, max_waiters: 3, ..Options::default() });
    let counter = engine.counter("limit", config(&Limit::fixed(1, MINUTE).queue(1)));
    let wait = |(client, key): (&str, u8)| {
        let charges = &mut [Charge::new(&counter, key.as_key(engine.keys()), 1)];
        let client = client.as_key(engine.keys());
        match [(); 2].map(|()| engine.acquire(charges, WaitPolicy::QueueAs(&client))) {
            [Outcome::Admitted(_), Outcome::Pending(waiter)] => waiter,
            other => unreachable!("{other:?}"),
        }
    };
    let [_first, _second, third, _late] = [("a", 1), ("a", 2), ("a", 3), ("b", 4)].map(wait);
    assert_eq!(counter.stats().waits.count(), 1);
    let third = pollster::block_on(third);
    assert!(matches!(third, Decided::Refused(_, it) if it.reason() == Reason::Evicted));
    assert_eq!(counter.stats().waiting, 3);
}

/// Shared stores derive their keys from these names, so a change here loses users' counts.
#[test]
fn identities_are_part_of_the_stored_format() {
    let per = [Per::attr("org"), Per::Route];
    let limits = [
        Limit::fixed(1, MINUTE).shadow(),
        Limit::fixed(2, MINUTE),
        Limit::bucket(3, HOUR).tier("pro").per(per.clone()),
        Limit::bucket(4, HOUR).tier("pro").per(per.clone()).counter("plan"),
        Limit::bucket(5, HOUR).tier("*").per(per.clone()).counter("plan"),
        Limit::bucket(6, HOUR).tier("plan").per(per),
    ];
    let expected = [
        "fixed/60000000/3:api/0:#2",
        "fixed/60000000/3:api/0:#1",
        "bucket/3600000000/3:api/3:pro/8:attr:org/5:route#1",
        "bucket/3600000000/3:api/4:plan/8:attr:org/5:route",
        "bucket/3600000000/3:api/4:plan/8:attr:org/5:route",
        "bucket/3600000000/3:api/4:plan/8:attr:org/5:route#1",
    ];
    assert_eq!(identities("api", &limits), expected);
}

/// One counter whose charges may bring their own numbers.
struct Plans {
    engine: Engine,
    counter: Counter,
    clock: ManualClock,
}

impl Plans {
    fn new(limit: &Limit, options: Options) -> Self {
        let clock = ManualClock::new();
        let store = options.store.map(|_| Arc::new(MemoryStore::with_clock(clock.clone())) as _);
        let engine = Engine::new(Options { clock: clock.clone().into(), store, ..options });
        Self { counter: engine.counter("limit", config(limit)), engine, clock }
    }

    fn in_memory_and_in_a_store(limit: &Limit) -> [Self; 2] {
        let stores = [None, Some(Arc::new(MemoryStore::default()) as _)];
        stores.map(|store| Self::new(limit, Options { store, ..Options::default() }))
    }

    fn charge(&self, key: u32, cost: u64, own: Option<&Limit>) -> Result<Grant, Refusal> {
        let mut charge = Charge::new(&self.counter, key.as_key(self.engine.keys()), cost);
        let rule = own.map(|limit| *config(limit).rule());
        (charge.rule, charge.is_refundable) = (rule.as_ref(), true);
        match self.engine.acquire(&mut [charge], WaitPolicy::Never) {
            Outcome::Admitted(grant) => Ok(grant),
            Outcome::Refused(refusal) => Err(refusal),
            Outcome::Pending(_) => unreachable!(),
        }
    }

    fn admitted(&self, key: u32, own: Option<&Limit>) -> Vec<Grant> {
        (0..100).filter_map(|_| self.charge(key, 1, own).ok()).collect()
    }
}

#[test]
fn a_key_keeps_its_usage_when_its_charges_bring_other_numbers() {
    for (small, large) in every_algorithm(3, HOUR).zip(every_algorithm(10, HOUR)) {
        for plans in Plans::in_memory_and_in_a_store(&small) {
            let held = [None, Some(&large), None].map(|own| plans.admitted(1, own));
            assert_eq!(held.each_ref().map(Vec::len), [3, 7, 0], "{small:?}");
            assert_eq!(plans.admitted(2, None).len(), 3, "{small:?}");
        }
    }
}

#[test]
fn a_refund_and_a_quota_follow_the_charges_own_numbers() {
    for rate in RATES {
        let large = rate(10, HOUR);
        for plans in Plans::in_memory_and_in_a_store(&rate(3, HOUR)) {
            plans.charge(1, 2, Some(&large)).unwrap();
            let mut grant = plans.charge(1, 6, Some(&large)).unwrap();
            assert_eq!(grant.quota().map(|it| (it.limit(), it.remaining())), Some((10, 2)));
            grant.refund(|_| true);
            assert_eq!(plans.admitted(1, Some(&large)).len(), 8, "{large:?}");
        }
    }
}

#[test]
fn each_key_of_a_bucket_refills_at_its_own_rate_and_a_look_does_not_change_it() {
    let (slow, fast) = (Limit::bucket(6, MINUTE), Limit::bucket(60, MINUTE));
    for plans in Plans::in_memory_and_in_a_store(&slow) {
        assert_eq!([plans.admitted(1, None).len(), plans.admitted(2, Some(&fast)).len()], [6, 60]);
        assert!(plans.charge(1, 0, Some(&fast)).is_ok() && plans.charge(2, 0, None).is_err());
        plans.clock.advance(20 * SECOND);
        assert_eq!([plans.admitted(1, None).len(), plans.admitted(2, Some(&fast)).len()], [2, 20]);
    }
}

#[test]
fn a_refused_charge_passes_at_the_time_that_its_own_rate_gave() {
    let (slow, fast) = (Limit::bucket(6, MINUTE), Limit::bucket(60, MINUTE).capacity(6));
    for plans in Plans::in_memory_and_in_a_store(&slow) {
        plans.admitted(1, None);
        assert_eq!(plans.charge(1, 1, Some(&fast)).unwrap_err().retry_after(), Some(SECOND));
        plans.clock.advance(SECOND);
        assert_eq!(plans.admitted(1, Some(&fast)).len(), 1);
    }
}

#[test]
fn a_sweep_drops_a_bucket_only_when_its_own_rate_has_refilled_it() {
    let slow = Limit::bucket(6, HOUR);
    let plans = Plans::new(&Limit::bucket(6000, HOUR), Options::default());
    plans.admitted(1, Some(&slow));
    let tracked_after = |minutes| {
        plans.clock.advance(minutes * MINUTE);
        plans.charge(2, 0, None).unwrap();
        plans.counter.stats().tracked_keys
    };
    assert_eq!([tracked_after(59), tracked_after(2)], [1, 0]);
}

#[test]
fn an_overflow_cell_refills_at_the_rate_of_its_slowest_key() {
    let (slow, fast) = (Limit::bucket(1, HOUR), Limit::bucket(3_600_000, HOUR));
    let plans = Plans::new(&slow, Options { max_keys: 1, ..Options::default() });
    // The first key takes the only entry, and the others fill every cell.
    (0..2000).for_each(|key| drop(plans.charge(key, 1, None)));
    (2000..4000).for_each(|key| drop(plans.charge(key, 1, Some(&fast)).unwrap()));
    plans.clock.advance(MINUTE);
    assert!((0..2000).all(|key| plans.charge(key, 1, None).is_err()));
}

#[test]
fn a_counter_that_turns_to_shadow_refuses_nobody_before_its_waiters_are_reviewed() {
    for limit in every_algorithm(1, MINUTE) {
        let (engine, [counter]) = engine_with([limit.clone().queue(1)]);
        let [_held, waiter] = [(); 2].map(|()| decide(&engine, &counter));
        let Outcome::Pending(waiter) = waiter else { unreachable!("{waiter:?}") };
        counter.set_config(config(&limit.clone().queue(1).shadow()));
        assert!(matches!(decide(&engine, &counter), Outcome::Admitted(_)), "{limit:?}");
        assert_eq!(counter.stats().waiting, 1);
        engine.review(&[]);
        assert_eq!((counter.stats().waiting, counter.stats().refused), (0, 0));
        assert!(matches!(pollster::block_on(waiter), Decided::Admitted(..)));
    }
}

#[test]
fn an_overflow_cell_counts_each_charge_at_the_rate_that_it_brings() {
    let (slow, fast) = (Limit::bucket(1, HOUR), Limit::bucket(3600, HOUR).capacity(1));
    let plans = Plans::new(&slow, Options { max_keys: 1, ..Options::default() });
    plans.charge(0, 1, None).unwrap();
    assert_eq!(plans.admitted(1, Some(&fast)).len(), 1);
    plans.clock.advance(SECOND);
    assert_eq!(plans.admitted(1, Some(&slow)).len(), 1);
    plans.clock.advance(MINUTE);
    assert_eq!(plans.admitted(1, Some(&slow)).len(), 0);
}

#[test]
fn a_new_max_keys_applies_to_old_and_new_counters_and_evicts_nobody() {
    let limit = Limit::fixed(1000, HOUR);
    let plans = Plans::new(&limit, Options { max_keys: 4, ..Options::default() });
    let tracked_after = |counter: &Counter, keys: std::ops::Range<u32>| {
        for key in keys {
            let charge = Charge::new(counter, key.as_key(plans.engine.keys()), 1);
            drop(plans.engine.acquire(&mut [charge], WaitPolicy::Never));
        }
        counter.stats().tracked_keys
    };
    assert_eq!(tracked_after(&plans.counter, 0..20), 4);
    plans.engine.reconfigure(9, OnError::default());
    let later = plans.engine.counter("later", config(&limit));
    assert_eq!([tracked_after(&plans.counter, 20..40), tracked_after(&later, 0..20)], [9, 9]);
    plans.engine.reconfigure(2, OnError::default());
    assert_eq!(tracked_after(&plans.counter, 40..60), 9);
}

#[test]
fn an_engine_tells_the_time_of_the_clock_that_it_was_given() {
    let plans = Plans::new(&Limit::fixed(1, HOUR), Options::default());
    plans.clock.advance(HOUR);
    assert_eq!(u128::from(plans.engine.clock().precise()), HOUR.as_nanos());
}

#[test]
fn each_charge_tells_whether_it_blocked_or_in_shadow_would_have() {
    let limits = [1, 9].map(|count| Limit::fixed(count, HOUR));
    let [full, roomy] = limits.clone();
    let [full_shadow, roomy_shadow] = limits.map(Limit::shadow);
    let (engine, counters) = engine_with([full, roomy, full_shadow, roomy_shadow]);
    let [_, second] = [(); 2].map(|()| {
        let mut charges = tagged(&counters, 1);
        drop(engine.acquire(&mut charges, WaitPolicy::Never));
        charges.sort_by_key(|charge| charge.tag);
        charges.map(|charge| (charge.is_blocking(), charge.would_block()))
    });
    assert_eq!(second, [(true, false), (false, false), (false, true), (false, false)]);
}

/// A charge on each counter, whose tag is the counter's place.
fn tagged<const N: usize>(counters: &[Counter; N], cost: u64) -> [Charge<'_>; N] {
    std::array::from_fn(|tag| {
        let mut charge = Charge::new(&counters[tag], Key::EVERYONE, cost);
        (charge.tag, charge.is_refundable) = (tag, true);
        charge
    })
}

#[test]
fn a_grant_tells_whether_it_holds_permits_and_whether_they_are_enforced() {
    for (limit, expected) in [
        (Limit::fixed(1, HOUR), (false, false)),
        (Limit::fixed(1, HOUR).shadow(), (false, false)),
        (Limit::concurrency(1), (true, true)),
        (Limit::concurrency(1).shadow(), (true, false)),
    ] {
        let grant = Plans::new(&limit, Options::default()).charge(1, 1, None).unwrap();
        assert_eq!((grant.holds_permits(), grant.holds_enforced_permits()), expected, "{limit:?}");
    }
}

#[test]
fn a_request_that_waited_keeps_its_tags_its_weights_and_its_own_numbers() {
    let clock = ManualClock::new();
    let engine = Engine::new(Options { clock: clock.clone().into(), ..Options::default() });
    let limits = [Limit::fixed(4, SECOND).queue(4), Limit::fixed(1, HOUR), Limit::fixed(9, HOUR)];
    let counters = limits.map(|limit| engine.counter("limit", config(&limit)));
    drop(decide(&engine, &counters[0]));
    let own = *config(&Limit::fixed(20, HOUR)).rule();
    let mut charges = tagged(&counters, 4);
    (charges[1].rule, charges[1].is_weighted) = (Some(&own), true);
    let outcome = engine.acquire(&mut charges, WaitPolicy::Queue);
    let Outcome::Pending(waiter) = outcome else { unreachable!("{outcome:?}") };
    clock.advance(SECOND);
    assert_eq!(counters[0].stats().waiting, 0);
    let Decided::Admitted(_, mut grant) = pollster::block_on(waiter) else { unreachable!() };
    grant.settle(7);
    grant.refund(|tag| tag == 2);
    pollster::block_on(engine.inspect(&mut charges)).unwrap();
    assert_eq!(charges.map(|charge| charge.usage().unwrap().remaining), [0, 13, 9]);
}

#[test]
fn only_the_first_settlement_or_refund_of_a_charge_counts() {
    for rate in RATES {
        for plans in Plans::in_memory_and_in_a_store(&rate(9, HOUR)) {
            let [_, mut grant] = [4, 3].map(|cost| plans.charge(1, cost, None).unwrap());
            grant.refund(|_| true);
            grant.refund(|_| true);
            assert_eq!(plans.admitted(1, None).len(), 5);
        }
    }
}

#[test]
fn two_keys_of_one_counter_are_charged_together_or_not_at_all() {
    let plans =
        Plans::new(&Limit::fixed(2, HOUR), Options { max_keys: 9000, ..Options::default() });
    let passes = |keys: [u32; 2]| {
        let charge = |key: u32| Charge::new(&plans.counter, key.as_key(plans.engine.keys()), 1);
        let outcome = plans.engine.acquire(&mut keys.map(charge), WaitPolicy::Never);
        matches!(outcome, Outcome::Admitted(_))
    };
    // Among so many pairs, some share a shard and most do not.
    for [a, b, c] in (0..1000).map(|it| [3 * it, 3 * it + 1, 3 * it + 2]) {
        assert_eq!([[a, b], [c, a], [a, b], [c, a]].map(passes), [true, true, false, false]);
        assert_eq!([b, c].map(|key| plans.charge(key, 1, None).is_ok()), [true; 2]);
        assert_eq!([a, b, c].map(|key| plans.charge(key, 1, None).is_ok()), [false; 3]);
    }
}

#[test]
fn two_known_keys_are_charged_whichever_counter_comes_first() {
    let (engine, counters) = engine_with([Limit::fixed(3, HOUR), Limit::fixed(9, HOUR)]);
    let outcomes = [false, true, false, true].map(|is_reversed| {
        let mut charges = tagged(&counters, 1);
        charges.rotate_left(is_reversed.into());
        let is_admitted =
            matches!(engine.acquire(&mut charges, WaitPolicy::Never), Outcome::Admitted(_));
        charges.sort_by_key(|charge| charge.tag);
        (is_admitted, charges.map(|charge| charge.usage().unwrap().remaining))
    });
    assert_eq!(outcomes, [(true, [2, 8]), (true, [1, 7]), (true, [0, 6]), (false, [0, 6])]);
}

#[test]
fn a_request_that_finds_the_queue_full_is_refused_at_once() {
    for limit in every_algorithm(1, MINUTE) {
        let (engine, [counter]) = engine_with([limit.queue(1)]);
        let outcomes = [(); 3].map(|()| decide(&engine, &counter));
        assert!(
            matches!(outcomes, [Outcome::Admitted(_), Outcome::Pending(_), Outcome::Refused(_)]),
            "{outcomes:?}"
        );
    }
}

#[test]
fn a_request_behind_waiters_need_not_wait_for_the_reset_if_there_is_room_for_all() {
    for rate in RATES {
        let (engine, [counter]) = engine_with([rate(1, MINUTE).queue(1)]);
        let _earlier = [(); 2].map(|()| decide(&engine, &counter));
        counter.set_config(config(&rate(9, MINUTE).queue(1)));
        let outcome = decide(&engine, &counter);
        let Outcome::Refused(refusal) = outcome else { unreachable!("{outcome:?}") };
        assert_eq!(refusal.retry_after(), Some(Duration::ZERO));
    }
}

fn admits(engine: &Engine, charges: &[(&Counter, u32)]) -> bool {
    let charge = |&(counter, key): &(_, u32)| Charge::new(counter, key.as_key(engine.keys()), 1);
    let mut charges = Vec::from_iter(charges.iter().map(charge));
    matches!(engine.acquire(&mut charges, WaitPolicy::Never), Outcome::Admitted(_))
}

#[test]
fn two_keys_of_one_counter_are_charged_together_also_in_one_shard() {
    let (engine, [counter]) = engine_with([Limit::fixed(2, MINUTE)]);
    // Among so many pairs, some share a shard.
    for key in (0..10_000).step_by(2) {
        let passed = [(); 3].map(|()| admits(&engine, &[(&counter, key), (&counter, key + 1)]));
        assert_eq!(passed, [true, true, false]);
    }
}

#[test]
fn threads_that_list_their_charges_in_any_order_never_deadlock() {
    let (engine, [a, b, c]) = engine_with([(); 3].map(|()| Limit::fixed(60_000, MINUTE)));
    let (a, b, c) = ((&a, 0), (&b, 0), (&c, 0));
    std::thread::scope(|scope| {
        for charges in [vec![a, b], vec![b, a], vec![c, b, a]] {
            let engine = &engine;
            scope.spawn(move || (0..20_000).for_each(|_| assert!(admits(engine, &charges))));
        }
    });
    assert!(!admits(&engine, &[a]));
}
