//! Which rules apply to a plain path.

use turnike::{
    Limit, MINUTE, Per, Route, Turnike,
    testing::{TestApp, TestRequest},
};

use super::support::{app, budget, per_minute, quota, statuses};

/// Each route has a policy of its own, known by its limit: the first 1,000, the next 1,001.
fn table(patterns: &[&str]) -> TestApp {
    let add = |builder: turnike::Builder, (index, pattern): (u64, &&str)| {
        builder
            .policy(index.to_string(), Limit::fixed(1000 + index, MINUTE))
            .route(*pattern, index.to_string())
    };
    app((0..).zip(patterns).fold(Turnike::builder(), add))
}

fn winner(app: &TestApp, request: &str) -> Option<u64> {
    let (method, path) = request.split_once(' ').unwrap();
    quota(&app.request(method, path).response()).map(|(limit, _)| limit - 1000)
}

fn preflight<'a>(app: &'a TestApp, path: &str) -> TestRequest<'a> {
    app.request("OPTIONS", path)
        .header("origin", "https://app.example")
        .header("access-control-request-method", "GET")
}

#[test]
fn the_path_decides_first_and_then_the_method() {
    let app = table(&[
        "/a/{*rest}",
        "/a/{id}",
        "GET /a/{id}",
        "POST /a/new",
        "DELETE /a/{*rest}",
        "/a/{id}/b",
        "HEAD /h",
        "GET /h",
        "/",
    ]);
    let cases = [
        ("GET /a/1", Some(2)),
        ("HEAD /a/1", Some(2)),
        ("PUT /a/1", Some(1)),
        ("DELETE /a/1", Some(1)),
        ("POST /a/new", Some(3)),
        // A rule for another method does not hide a wider one.
        ("GET /a/new", Some(2)),
        ("GET /a/new/b", Some(5)),
        ("GET /a/new/c", Some(0)),
        ("DELETE /a/1/c", Some(4)),
        ("GET /a", Some(0)),
        ("GET /a/", Some(0)),
        ("HEAD /h", Some(6)),
        ("GET /h?x=/a/1", Some(7)),
        ("POST /h", None),
        ("GET /ab", None),
        ("GET /", Some(8)),
    ];
    for (request, expected) in cases {
        assert_eq!(winner(&app, request), expected, "{request}");
    }
}

#[test]
fn more_text_beside_a_parameter_is_more_specific() {
    let app =
        table(&["/{a}", "/{a}.gz", "/{a}.tar.gz", "/app{a}", "/app.gz", "POST /x{a}", "/{a}.gz/b"]);
    let cases = [
        ("GET /x.gz", Some(1)),
        ("GET /x.tar.gz", Some(2)),
        ("GET /app1.gz", Some(3)),
        ("GET /app.gz", Some(4)),
        ("POST /xy", Some(5)),
        ("GET /xy", Some(0)),
        ("GET /x.tar.gz/b", Some(6)),
        // A parameter is never empty.
        ("GET /app", Some(0)),
    ];
    for (request, expected) in cases {
        assert_eq!(winner(&app, request), expected, "{request}");
    }
}

#[test]
fn each_of_very_many_routes_is_found() {
    let limit = Limit::fixed(1, MINUTE).per(Per::Route);
    let app = app((0..10_000).fold(Turnike::builder().policy("once", limit), |builder, n| {
        builder.route(format!("GET /m/{{model}}:verb{n}"), "once")
    }));
    for expected in [200, 429] {
        assert!((0..10_000).all(|n| app.get(&format!("/m/a:verb{n}")).status() == expected));
    }
}

#[test]
fn a_specific_route_replaces_a_wider_one_and_global_applies_besides() {
    let app = app(per_minute(5)
        .policy("wide", Limit::fixed(1, MINUTE))
        .policy("narrow", Limit::fixed(3, MINUTE))
        .route("/api/{*rest}", "wide")
        .route("/api/export", "narrow"));
    assert_eq!(budget(|| app.get("/api/export")), 3);
    assert_eq!(budget(|| app.get("/api/other")), 1);
    assert_eq!(budget(|| app.get("/elsewhere")), 1);
}

#[test]
fn an_exempt_route_is_never_limited_and_uses_nothing_up() {
    let app = app(per_minute(1)
        .policy("api", Limit::fixed(1, MINUTE))
        .route("/api/{*rest}", "api")
        .exempt("GET /api/health"));
    assert_eq!(budget(|| app.get("/api/health")), 2000);
    assert_eq!(quota(&app.get("/api/health").response()), None);
    assert_eq!(
        statuses([app.post("/api/health"), app.post("/api/health"), app.get("/api/health")]),
        [200, 429, 200]
    );
}

#[test]
fn a_route_can_leave_global_out_or_name_several_policies() {
    let app = app(per_minute(1)
        .policy("a", Limit::fixed(4, MINUTE))
        .policy("b", Limit::fixed(3, MINUTE))
        .route("/hook", Route::new(["a", "b", "a"]).without_global())
        .route("/a", Route::from("a").without_global()));
    assert_eq!(budget(|| app.post("/hook")), 3);
    assert_eq!(budget(|| app.post("/a")), 1);
    assert_eq!(budget(|| app.get("/")), 1);
}

#[test]
fn every_id_of_a_route_shares_its_budget() {
    let app = app(Turnike::builder()
        .policy("pay", Limit::fixed(2, MINUTE))
        .route("/orders/{id}/pay", "pay"));
    assert_eq!(statuses((1..=3).map(|id| app.post(&format!("/orders/{id}/pay")))), [200, 200, 429]);
}

#[test]
fn a_refused_request_is_charged_to_no_limit() {
    let app =
        app(per_minute(10).policy("strict", Limit::fixed(1, MINUTE)).route("/strict", "strict"));
    assert_eq!(statuses((0..5).map(|_| app.get("/strict"))), [200, 429, 429, 429, 429]);
    assert_eq!(budget(|| app.get("/")), 9);
}

#[test]
fn preflights_do_not_use_up_the_requests_that_follow_them() {
    let app = app(per_minute(4).policy("api", Limit::fixed(4, MINUTE)).route("/api", "api"));
    for _ in 0..4 {
        assert_eq!(statuses([preflight(&app, "/api"), app.get("/api")]), [200, 200]);
    }
    // The route's rule holds for them too, on its own budget.
    assert_eq!(preflight(&app, "/api").status(), 429);
}

#[test]
fn a_request_that_no_browser_would_send_is_no_preflight() {
    for (name, value, expected) in [
        ("content-length", "3", 1),
        ("transfer-encoding", "chunked", 1),
        ("x-http-method-override", "POST", 1),
        ("content-length", "0", 600),
    ] {
        let app = app(per_minute(1));
        assert_eq!(budget(|| preflight(&app, "/").header(name, value)), expected, "{name}");
    }
}

#[test]
fn preflights_have_no_concurrency_permits_of_their_own() {
    let limits = || [Limit::concurrency(1), Limit::fixed(1, MINUTE)];
    let on_route = Turnike::builder().policy("p", limits()).route("/", "p");
    for builder in [on_route, Turnike::builder().global(limits())] {
        let app = app(builder);
        let running = app.get("/").response();
        assert_eq!((running.status().as_u16(), preflight(&app, "/").status().as_u16()), (200, 429));
        drop(running);
        assert_eq!(preflight(&app, "/").status(), 200);
    }
}

#[test]
fn preflights_pay_their_own_policy() {
    let default = app(per_minute(1));
    assert_eq!(budget(|| preflight(&default, "/")), 600);
    assert_eq!(budget(|| preflight(&default, "/").from("203.0.113.7")), 600);
    assert_eq!(
        budget(|| default.request("OPTIONS", "/").header("origin", "https://app.example")),
        1
    );

    let custom = app(per_minute(1)
        .policy("preflight", Limit::fixed(3, MINUTE).per(Per::Ip))
        .exempt("/health"));
    assert_eq!(budget(|| preflight(&custom, "/")), 3);
    assert_eq!(preflight(&custom, "/health").status(), 200);
}

#[test]
fn a_route_with_only_shadow_limits_changes_nothing_that_is_enforced() {
    let app = app(per_minute(5)
        .policy("api", Limit::fixed(3, MINUTE))
        .policy("trial", Limit::fixed(1, MINUTE).shadow())
        .policy("preflight", Limit::fixed(1, MINUTE).shadow())
        .route("/api/{*rest}", "api")
        .exempt("/Public/{*rest}")
        .route("GET /api/search", "trial")
        .route("/public/logo", "trial")
        .route("/hook", Route::from("trial").without_global()));
    assert_eq!(budget(|| app.get("/api/search")), 3);
    assert_eq!(super::support::total(app.turnike(), |stats| stats.shadow_refused), 2);
    assert_eq!(
        ["/Public/logo", "/hook", "/public/logo"].map(|path| budget(|| app.get(path))),
        [2000, 2000, 2]
    );
    assert_eq!(budget(|| preflight(&app, "/")), 600);
}

#[test]
fn a_preflight_pays_its_routes_cost_and_can_be_reset() {
    let limits = [
        Limit::fixed(100, MINUTE).weighted().tier("*"),
        Limit::fixed(999, MINUTE).weighted().tier("premium"),
    ];
    let app = app(Turnike::builder()
        .policy("p", limits)
        .route("/a", Route::from("p").cost(50))
        .route("/b", Route::from("p").cost(500)));
    assert_eq!(budget(|| preflight(&app, "/a")), 2);
    super::support::at_once(app.turnike().reset(&"192.0.2.1".parse().unwrap())).unwrap();
    assert_eq!(budget(|| preflight(&app, "/b")), 1);
}
