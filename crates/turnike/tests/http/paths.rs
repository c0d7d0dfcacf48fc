//! No spelling of a path dodges a rule or borrows an exemption.

use turnike::{Limit, MINUTE, Per, Route, Turnike};

use super::support::{app, budget, per_minute, quota, statuses};

fn once_a_minute(pattern: &str) -> turnike::Builder {
    Turnike::builder().policy("once", Limit::fixed(1, MINUTE)).route(pattern, "once")
}

#[test]
fn every_spelling_pays_the_rule() {
    let app = app(once_a_minute("POST /api/signin"));
    assert_eq!(app.post("/api/signin").status(), 200);
    let spellings = [
        "/api/signin/",
        "/API/SignIn",
        "/api/%73ignin",
        "/api/%53ignin/",
        "/api%2Fsignin",
        "/api%5csignin",
        "//api///signin//",
        "/api/./signin",
        "/api/x/../signin",
        "/../../api/signin",
        "/api/x/%2e%2E/signin",
        "/api/signin;jsessionid=1",
        "/api;v=1/x/..;/signin",
        "/api/signin?x=1",
        "/api/signin/.",
        "http://example.com/api/signin",
        // Where `..` is resolved and `%2F` is not a separator, or slashes are not merged first.
        "/api/x%2Fy/../signin",
        "/api//../signin",
    ];
    for path in spellings {
        assert_eq!(app.post(path).status(), 429, "{path}");
    }
    assert_eq!(app.request("post", "/api/signin").status(), 429);
    for other in ["/api/signin2", "/api/signin/x", "/api/%2573ignin", "/api"] {
        assert_eq!(app.post(other).status(), 200, "{other}");
    }
}

#[test]
fn patterns_fold_as_paths_do() {
    for (pattern, paths) in [
        ("/Api/SignIn/", ["/api/signin", "/Api/SignIn/"]),
        ("/ürün/{id}", ["/%C3%BCr%C3%BCn/1", "/%c3%9cR%c3%9cN/2"]),
        ("/a%2Fb", ["/a%2fb", "/a/b"]),
        ("/shop.Orders/Create", ["/shop.Orders/Create", "/shop.orders/create"]),
    ] {
        let app = app(once_a_minute(pattern));
        assert_eq!(statuses(paths.map(|path| app.get(path))), [200, 429], "{pattern}");
    }
}

#[test]
fn no_spelling_borrows_an_exemption() {
    let builder = || {
        let hook = Route::from("hook").without_global();
        per_minute(1)
            .policy("hook", Limit::fixed(100, MINUTE))
            .route("/hooks/{*rest}", hook)
            .exempt("GET /health")
            .exempt("/public/{*rest}")
            .exempt("/Status")
    };
    let borrowers = [
        "/public/../admin",
        "/public/%2e%2e/admin",
        "/public/..%2Fadmin",
        "/public/..;/admin",
        "/public/..%5Cadmin",
        "/hooks/../admin",
        "/admin/../health",
        "/admin/..%2Fhealth",
        "/HEALTH",
        "/health;x",
        "/%68ealth",
        "/status",
    ];
    for path in borrowers {
        let app = app(builder());
        assert_eq!(budget(|| app.get(path)), 1, "{path}");
    }
    let app = app(builder().exempt("/ürün"));
    assert_eq!(budget(|| app.request("get", "/health")), 1);
    for path in [
        "/public/Logo.PNG",
        "/public/a%20b/",
        "/public/.well-known/x",
        "/Status",
        "/%C3%BCr%C3%BCn",
    ] {
        assert_eq!(app.get(path).status(), 200, "{path}");
    }
}

#[test]
fn every_rule_that_a_reading_matches_applies_and_each_policy_once() {
    let app = app(Turnike::builder()
        .global(Limit::fixed(100, MINUTE).weighted())
        .policy("files", Limit::fixed(1000, MINUTE))
        .policy("admin", Limit::fixed(2000, MINUTE))
        .route("/files/{*rest}", Route::from("files").cost(2))
        .route("/admin", Route::from("admin").cost(7)));
    assert_eq!(quota(&app.get("/files/../admin").response()), Some((100, 93)));
    let admitted: Vec<_> =
        app.turnike().statistics().policies.into_iter().map(|it| (it.name, it.admitted)).collect();
    assert_eq!(
        admitted,
        [("admin", 1), ("files", 1), ("global", 1), ("preflight", 0)]
            .map(|(name, n)| (name.to_owned(), n))
    );
}

#[test]
fn no_spelling_of_a_parameter_is_a_fresh_budget() {
    let limit = Limit::fixed(1, MINUTE).per(Per::param("user"));
    let app = app(Turnike::builder().policy("once", limit).route("/files/{user}/{*rest}", "once"));
    assert_eq!(app.get("/files/ada/x").status(), 200);
    // The last is ada's to a server that leaves `..` alone, and bob's to one that resolves it.
    for path in [
        "/files/ADA/x",
        "/files/%61da/y",
        "/files/ada;1/x",
        "/files/ada",
        "/files/bob/../ada/x",
        "/files/ada/../bob/x",
    ] {
        assert_eq!(app.get(path).from("203.0.113.7").status(), 429, "{path}");
    }
    assert_eq!(app.get("/files/bob/x").status(), 200);
}
