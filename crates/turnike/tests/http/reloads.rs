//! Changing the rules by a call, while requests go on.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use turnike::{Builder, HOUR, Limit, MINUTE, Per, SECOND, Turnike, testing::TestApp};

use crate::support::{app, budget, logged, per_minute, quota, statuses};

fn reload(app: &TestApp, builder: Builder) {
    app.turnike().reload(builder.into_config()).unwrap();
}

fn global(limit: impl IntoIterator<Item = Limit>) -> Builder {
    Turnike::builder().global(limit)
}

#[test]
fn a_changed_count_applies_at_once_and_keeps_usage() {
    for limit in [Limit::fixed, Limit::sliding, Limit::bucket] {
        let app = app(global(limit(3, MINUTE)));
        assert_eq!(budget(|| app.get("/")), 3);
        reload(&app, global(limit(5, MINUTE)));
        assert_eq!(statuses([(); 3].map(|()| app.get("/"))), [200, 200, 429]);
        reload(&app, global(limit(4, MINUTE)));
        assert_eq!(quota(&app.get("/").response()), Some((4, 0)));
    }
}

#[test]
fn a_limit_stays_the_same_when_it_is_moved_or_respelt() {
    let limit = |parts: [Per; 2], tier| Limit::fixed(1, MINUTE).per(parts).tier(tier);
    let app = app(global([
        limit([Per::Ip, Per::header("X-A")], "anonymous"),
        limit([Per::Ip, Per::header("x-a")], "*"),
    ]));
    assert_eq!(app.get("/").status(), 200);
    let respelt = [
        Limit::fixed(9, HOUR),
        limit([Per::header("x-a"), Per::Ip], "*"),
        limit([Per::header("x-a"), Per::Ip], "Anonymous"),
    ];
    reload(&app, global(respelt).policy("another", Limit::fixed(1, MINUTE)));
    assert_eq!(app.get("/").status(), 429);
    reload(&app, global(Limit::fixed(1, 2 * MINUTE)));
    assert_eq!(app.get("/").status(), 200);
}

#[test]
fn a_shadow_limit_that_is_enforced_goes_on_from_its_count() {
    let app = app(global(Limit::fixed(3, MINUTE).shadow()));
    assert_eq!(statuses([app.get("/"), app.get("/")]), [200, 200]);
    reload(&app, per_minute(3));
    assert_eq!(budget(|| app.get("/")), 1);
}

#[test]
fn waiters_and_held_permits_survive() {
    let app = app(global(Limit::concurrency(1).queue(3)));
    let running = app.get("/").response();
    let mut waiters = [(); 3].map(|()| app.get("/").send());
    reload(&app, global(Limit::concurrency(2).queue(3)));
    assert_eq!(waiters.each_mut().map(|it| it.is_waiting()), [false, true, true]);
    drop(running);
    assert_eq!(waiters.each_mut().map(|it| it.is_waiting()), [false, false, true]);
}

#[test]
fn waiters_for_a_replaced_limit_are_decided_by_the_new_one() {
    let app = app(global(Limit::fixed(1, MINUTE).queue(3)));
    assert_eq!(app.get("/").status(), 200);
    let mut waiters = [(); 3].map(|()| app.get("/").send());
    reload(&app, global(Limit::fixed(1, SECOND).queue(1)));
    assert_eq!(waiters.each_mut().map(|it| it.is_waiting()), [false, true, false]);
    app.advance(SECOND);
    assert_eq!(waiters.map(|it| it.response().status().as_u16()), [200, 200, 429]);
}

#[test]
fn a_bad_reload_changes_nothing_and_is_logged_and_counted() {
    let app = app(per_minute(2).policy("front", Limit::fixed(1, MINUTE)));
    let _layer = app.turnike().policy_layer("front").unwrap();
    let log = logged(|| {
        let bad_route =
            per_minute(50).policy("front", Limit::fixed(1, MINUTE)).route("/", "missing");
        assert!(app.turnike().reload(bad_route.into_config()).is_err());
        let error = app.turnike().reload(per_minute(50).into_config()).unwrap_err();
        assert!(
            error.to_string().contains(r#"the policy "front" is missing, and the program uses it"#)
        );
    });
    assert_eq!(log.iter().filter(|line| line.contains("ERROR")).count(), 2, "{log:?}");
    assert_eq!(app.turnike().statistics().reloads.failed, 2);
    assert_eq!(budget(|| app.get("/")), 2);
}

#[test]
fn exactly_the_limit_is_admitted_through_reloads_under_load() {
    const LIMIT: usize = 5000;
    let rules =
        |segments| global(Limit::sliding(LIMIT as u64, HOUR).segments(segments).per(Per::Everyone));
    let (app, is_done) = (app(rules(1)), AtomicBool::new(false));
    let admitted: usize = thread::scope(|scope| {
        let client = || {
            let statuses = (0..)
                .take_while(|&sent| sent < LIMIT || !is_done.load(Relaxed))
                .map(|_| app.get("/").status());
            statuses
                .inspect(|status| assert!(*status == 200 || *status == 429))
                .filter(|status| *status == 200)
                .count()
        };
        let clients = [scope.spawn(client), scope.spawn(client)];
        (1..=1000).for_each(|segments| reload(&app, rules(segments)));
        is_done.store(true, Relaxed);
        clients.map(|client| client.join().unwrap()).iter().sum()
    });
    assert_eq!(admitted, LIMIT);
    assert_eq!(app.turnike().statistics().policies[0].admitted, LIMIT as u64);
}

#[test]
fn a_shadow_twin_takes_nobodys_count() {
    let app = app(per_minute(3));
    assert_eq!(budget(|| app.get("/")), 3);
    reload(&app, global([Limit::fixed(2, MINUTE).shadow(), Limit::fixed(3, MINUTE)]));
    assert_eq!(app.get("/").status(), 429);
}

#[test]
fn waiters_pay_a_limit_that_was_added_while_they_waited() {
    let paced = || Limit::fixed(3, SECOND).queue(3);
    let app = app(global(paced()));
    assert_eq!(statuses([(); 3].map(|()| app.get("/"))), [200; 3]);
    let mut waiters = [(); 3].map(|()| app.get("/").send());
    reload(&app, global([paced(), Limit::concurrency(1)]));
    app.advance(SECOND);
    assert_eq!(waiters.each_mut().map(|it| it.is_waiting()), [false; 3]);
    assert_eq!(waiters.map(|it| it.response().status().as_u16()), [200, 429, 429]);
    assert_eq!(quota(&app.get("/").response()), Some((3, 1)));
}

#[test]
fn a_shorter_max_wait_applies_to_those_who_wait_and_the_allowlist_at_their_turn() {
    let limit = || Limit::concurrency(1).queue(2).per(Per::Everyone);
    let app = app(global(limit()));
    let _running = app.get("/").response();
    let waiters = ["192.0.2.2", "10.0.0.1"].map(|address| app.get("/").from(address).send());
    reload(&app, global(limit().max_wait(SECOND)).allow(["10.0.0.1"]));
    app.advance(SECOND);
    assert_eq!(waiters.map(|it| it.response().status().as_u16()), [429, 200]);
}
