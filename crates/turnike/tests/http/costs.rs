//! Weighted limits, settling, refunds and shadow limits.

use turnike::{Limit, MINUTE, Route, SECOND, Turnike, testing::TestApp};

use super::support::{
    app, at_once, budget, per_minute, problem, quota, scripted_app, statuses, total,
};

fn tokens(count: u64) -> turnike::Builder {
    Turnike::builder().global(Limit::fixed(count, MINUTE).weighted())
}

#[test]
fn only_weighted_limits_are_charged_the_routes_cost() {
    let app =
        app(tokens(100).global(Limit::fixed(5, MINUTE)).route("/big", Route::default().cost(40)));
    assert_eq!(budget(|| app.get("/big")), 2);
    assert_eq!(budget(|| app.get("/")), 3);
}

#[test]
fn the_closures_cost_wins_over_the_routes() {
    let app = app(tokens(100)
        .route("/big", Route::default().cost(40))
        .cost(|req| req.query()?.parse().ok()));
    assert_eq!(
        ["/big?7", "/big", "/", "/?0"].map(|it| quota(&app.get(it).response()).unwrap().1),
        [93, 53, 52, 52]
    );
}

#[test]
fn a_cost_above_the_limit_has_no_retry_time() {
    let app = app(tokens(100).cost(|req| req.query()?.parse().ok()));
    for cost in [101, u64::MAX] {
        let response = app.get(&format!("/?{cost}")).response();
        assert_eq!((response.status().as_u16(), response.header("retry-after")), (429, None));
        assert_eq!(problem(response).get("retryAfter"), None);
    }
    assert_eq!(
        app.post("/?101")
            .header("content-type", "application/grpc")
            .response()
            .header("grpc-retry-pushback-ms"),
        Some("-1")
    );
    assert_eq!(app.get("/?100").status(), 200);
}

fn settling(builder: turnike::Builder) -> TestApp {
    scripted_app(builder.route("/settle/{cost}", Route::default().cost(10)).expose_decision())
}

#[test]
fn a_true_cost_replaces_the_estimate_even_past_the_limit() {
    let app = settling(tokens(100).global(Limit::fixed(1000, MINUTE)));
    assert_eq!(
        ["/settle/3", "/settle/50", "/settle/500"]
            .map(|it| quota(&app.get(it).response()).unwrap().1),
        [90, 87, 37]
    );
    assert_eq!(app.get("/settle/1").status(), 429);
    app.advance(MINUTE);
    assert_eq!(app.get("/settle/1").status(), 200);
}

#[test]
fn a_bucket_carries_a_settled_cost_as_debt() {
    let app = settling(Turnike::builder().global(Limit::bucket(100, 100 * SECOND).weighted()));
    assert_eq!(app.get("/settle/300").status(), 200);
    assert_eq!(app.get("/settle/1").response().header("retry-after"), Some("210"));
}

#[test]
fn only_the_listed_statuses_are_refunded_and_only_to_their_limit() {
    let login = Limit::fixed(2, MINUTE).refund_on([302..=302, 500..=599]);
    let app = scripted_app(per_minute(7).global(login));
    assert_eq!(
        statuses([302, 503, 401, 302, 200, 302].map(|it| app.get(&format!("/status/{it}")))),
        [302, 503, 401, 302, 200, 429]
    );
    let usage = at_once(app.turnike().inspect(&"192.0.2.1".parse().unwrap())).unwrap();
    assert_eq!(usage.iter().map(|it| it.usage.remaining).collect::<Vec<_>>(), [2, 0]);
}

#[test]
fn a_refundable_request_is_charged_first_and_gets_nothing_back_without_a_response() {
    let app =
        scripted_app(Turnike::builder().global(Limit::fixed(2, MINUTE).refund_on([100..=599])));
    let guesses = [app.get("/never").send(), app.get("/never").send()];
    assert_eq!(app.get("/").status(), 429);
    drop(guesses);
    assert_eq!(app.get("/").status(), 429);
}

#[test]
fn a_shadow_limit_counts_what_it_would_refuse_and_shows_the_client_nothing() {
    let app = app(per_minute(5).global(Limit::fixed(2, MINUTE).queue(9).shadow()));
    assert_eq!(
        [(); 5].map(|()| quota(&app.get("/").response()).unwrap()),
        [(5, 4), (5, 3), (5, 2), (5, 1), (5, 0)]
    );
    assert_eq!(app.get("/").status(), 429);
    assert_eq!(total(app.turnike(), |stats| stats.shadow_refused), 3);
}
