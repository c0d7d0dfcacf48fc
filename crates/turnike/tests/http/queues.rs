//! Waiting, and holding a permit, through the layer.

use turnike::{Limit, MINUTE, Order, Per, SECOND, Turnike};

use super::support::{app, problem, quota};

#[test]
fn a_queued_request_is_charged_once() {
    let app = app(Turnike::builder()
        .global(Limit::fixed(10, MINUTE))
        .policy("paced", Limit::fixed(1, SECOND).queue(5))
        .route("/paced", "paced"));
    let mut requests = [(); 3].map(|()| app.get("/paced").send());
    for waiting in [[false, true, true], [false, false, true], [false, false, false]] {
        assert_eq!(requests.each_mut().map(|request| request.is_waiting()), waiting);
        app.advance(SECOND);
    }
    assert_eq!(requests.map(|request| request.response().status().as_u16()), [200; 3]);
    // Seven were left, and this takes one.
    assert_eq!(quota(&app.get("/").response()), Some((10, 6)));
}

#[test]
fn a_client_that_hangs_up_frees_its_place() {
    let app = app(Turnike::builder().global(Limit::fixed(1, SECOND).queue(1)));
    assert_eq!(app.get("/").status(), 200);
    let first = app.get("/").send();
    assert_eq!(app.get("/").status(), 429);
    drop(first);
    let mut second = app.get("/").send();
    assert!(second.is_waiting());
    app.advance(SECOND);
    assert_eq!(second.response().status(), 200);
}

#[test]
fn a_permit_lasts_until_the_body_has_been_read() {
    let app = app(Turnike::builder().global(Limit::concurrency(1)));
    let streaming = app.get("/").response();
    assert_eq!(app.get("/").status(), 429);
    assert_eq!(streaming.text(), "ok");
    assert_eq!(app.get("/").status(), 200);
}

#[test]
fn a_waiter_is_refused_at_its_deadline_or_when_evicted() {
    let app = app(Turnike::builder()
        .global(Limit::concurrency(1).queue(1).order(Order::NewestFirst).max_wait(5 * SECOND)));
    let _running = app.get("/").response();
    let (evicted, mut newest) = (app.get("/").send(), app.get("/").send());
    assert_eq!(problem(evicted.response())["violated-policies"][0], "global");
    app.advance(4 * SECOND);
    assert!(newest.is_waiting());
    app.advance(SECOND);
    assert_eq!(newest.response().status(), 429);
    assert_eq!(app.turnike().statistics().policies[0].refused_total(), 2);
}

#[test]
fn a_request_does_not_wait_if_a_limit_without_a_queue_blocks_it() {
    let app =
        app(Turnike::builder()
            .global([Limit::fixed(1, SECOND), Limit::fixed(1, 2 * SECOND).queue(5)]));
    assert_eq!(app.get("/").status(), 200);
    assert_eq!(app.get("/").response().header("retry-after"), Some("2"));
}

#[test]
fn a_client_that_fills_all_queues_under_keys_of_its_choice_gives_way() {
    let limit = Limit::concurrency(1).queue(1000).per(Per::header("x-tenant"));
    let app = app(Turnike::builder().global(limit));
    let request =
        |client, tenant: usize| app.get("/").from(client).header("x-tenant", tenant.to_string());
    let _running = Vec::from_iter((0..=200).map(|tenant| request("192.0.2.1", tenant).response()));
    let _greedy = Vec::from_iter((0..100_000).map(|n| request("192.0.2.1", n % 200).send()));
    assert_eq!(request("192.0.2.1", 200).status(), 429);
    // That is more than the greedy client has under any one key.
    let mut honest = Vec::from_iter((0..600).map(|_| request("192.0.2.2", 200).send()));
    assert!(honest.iter_mut().all(|request| request.is_waiting()));
    assert_eq!(app.turnike().statistics().limits[0].stats.waiting, 100_000);
}
