//! The engine's own interface, which the HTTP layer is built on.

use turnike_core::{
    Limit, MINUTE, ManualClock,
    engine::{Claim, Counter, Decided, Engine, Options, Outcome, Patience, Terms, Want},
    key::Key,
};

fn engine_with<const N: usize>(limits: [Limit; N]) -> (Engine, [Counter; N]) {
    let engine = Engine::new(Options { clock: ManualClock::new().into(), ..Options::default() });
    let counters = limits.map(|limit| engine.counter("limit", Terms::of(&limit).unwrap().unwrap()));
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
