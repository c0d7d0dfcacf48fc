//! The engine's own interface, which the HTTP layer is built on.

use turnike_core::{
    AsKey, Limit, MINUTE, ManualClock, Reason,
    engine::{Claim, Counter, Decided, Engine, LimitConfig, Options, Outcome, Patience, Want},
    key::Key,
};

fn engine_with<const N: usize>(limits: [Limit; N]) -> (Engine, [Counter; N]) {
    let engine = Engine::new(Options { clock: ManualClock::new().into(), ..Options::default() });
    let counters =
        limits.map(|limit| engine.counter("limit", LimitConfig::of(&limit).unwrap().unwrap()));
    (engine, counters)
}

fn decide(engine: &Engine, counter: &Counter) -> Outcome {
    engine.decide(&mut [Claim::new(counter, Key::EVERYONE, 1)], Patience::Queue)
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
    assert!(matches!(retired.wait(), Decided::Outdated));
}

#[test]
fn the_short_cut_charges_all_or_nothing_and_declines_what_it_cannot_do() {
    let (engine, counters) =
        engine_with([Limit::fixed(5, MINUTE), Limit::bucket(2, MINUTE), Limit::concurrency(9)]);
    let [loose, tight, held] =
        counters.each_ref().map(|counter| Want { counter, key: Key::EVERYONE, cost: 1 });
    let left = |wants: &[Want<'_>]| engine.admit_directly(wants).map(|quota| quota.remaining());
    assert_eq!([left(&[tight, loose]), left(&[loose, loose]), left(&[loose, held])], [None; 3]);
    assert_eq!([(); 3].map(|()| left(&[loose, tight])), [Some(1), Some(0), None]);
    assert_eq!(left(&[loose]), Some(2));
}

#[test]
fn a_client_that_waits_under_many_keys_gives_way_as_one() {
    let clock = ManualClock::new().into();
    let engine = Engine::new(Options { clock, max_waiters: 3, ..Options::default() });
    let terms = LimitConfig::of(&Limit::fixed(1, MINUTE).queue(1)).unwrap().unwrap();
    let counter = engine.counter("limit", terms);
    let wait = |(client, key): (&str, u8)| {
        let claims = &mut [Claim::new(&counter, key.as_key(engine.keys()), 1)];
        let patience = Patience::QueueAs(client.as_key(engine.keys()));
        match [(); 2].map(|()| engine.decide(claims, patience)) {
            [Outcome::Admitted(_), Outcome::Pending(waiter)] => waiter,
            other => unreachable!("{other:?}"),
        }
    };
    let [_first, _second, third, _late] = [("a", 1), ("a", 2), ("a", 3), ("b", 4)].map(wait);
    assert_eq!(counter.stats().waits.count(), 1);
    assert!(matches!(third.wait(), Decided::Refused(_, it) if it.reason() == Reason::Evicted));
    assert_eq!(counter.stats().waiting, 3);
}
