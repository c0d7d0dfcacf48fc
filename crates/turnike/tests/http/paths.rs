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
        "/index.php/api/signin",
        "/x/../Index%2ephp//api/signin/",
        "/api/signin.json",
        "/api/signin.css",
        "/api/signin.tar.gz",
        "/api/signin.",
        "/api/SignIn%2Ejson/",
        "/index.php/api/signin.json;x",
        // Where `..` is resolved and `%2F` is not a separator, or slashes are not merged first.
        "/api/x%2Fy/../signin",
        "/api//../signin",
    ];
    for path in spellings {
        assert_eq!(app.post(path).status(), 429, "{path}");
    }
    assert_eq!(app.request("post", "/api/signin").status(), 429);
    for other in [
        "/api/signin2",
        "/api/signin/x",
        "/api/%2573ignin",
        "/api",
        "/index.phpapi/signin",
        "/api.x/signin",
    ] {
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

#[test]
fn a_method_that_a_request_names_pays_its_rule() {
    let app = app(once_a_minute("DELETE /items/{id}"));
    assert_eq!(app.request("DELETE", "/items/1").status(), 200);
    let headers = [
        ("X-HTTP-Method-Override", "DELETE"),
        ("x-http-method", "delete"),
        ("x-method-override", "PUT, Delete"),
        ("x_http_method_override", "DELETE"),
    ];
    for (name, value) in headers {
        assert_eq!(app.post("/items/1").header(name, value).status(), 429, "{name}");
    }
    let lines = ["a", "b", "PUT", "DELETE", "PATCH"].into_iter();
    assert_eq!(
        lines.fold(app.get("/items/1"), |it, line| it.header("x-http-method", line)).status(),
        429
    );
    for query in [
        "_method=DELETE",
        "a=1&_method=delete&_method=PUT",
        "%5Fmeth%6Fd=%44ELETE",
        "a=1;_method=DELETE",
        "+.method=DELETE",
        "_method%5B%5D=DELETE",
    ] {
        assert_eq!(app.post(&format!("/items/1?{query}")).status(), 429, "{query}");
    }
    for query in ["_method=PUT", "_method=", "payment_method=DELETE", "_methods=DELETE", "_method"]
    {
        assert_eq!(app.post(&format!("/items/1?{query}")).status(), 200, "{query}");
    }
}

#[test]
fn a_path_that_a_request_names_pays_its_rule_and_borrows_no_exemption() {
    let app = app(once_a_minute("/login").exempt("/health"));
    assert_eq!(app.post("/login").status(), 200);
    for (path, name, value, status) in [
        ("/health", "X-Original-URL", "/login?next=/", 429),
        ("/", "x_rewrite_url", "https://example.com/a/../Login", 429),
        ("/login", "x-original-url", "/health", 429),
        ("/", "x-original-url", "/other", 200),
    ] {
        assert_eq!(app.post(path).header(name, value).status(), status, "{value}");
    }
}

#[test]
fn a_php_script_pays_its_rule_whatever_follows_it() {
    for path in ["/login.php/x", "/login.php/a/b.css"] {
        assert_eq!(paid(per_minute(9), &["/login.php"], path), ["/login.php", "global"]);
    }
    assert_eq!(paid(per_minute(9), &["/a.php", "/a.php/b"], "/a.php/b"), ["/a.php/b", "global"]);
}

#[test]
fn naming_a_method_lifts_no_limit_and_borrows_no_exemption() {
    let rules = || per_minute(3).policy("once", Limit::fixed(1, MINUTE)).route("POST /a", "once");
    for (method, target, expected) in [
        ("POST", "/a?_method=GET", 1),
        ("POST", "/health?_method=GET", 3),
        ("GET", "/health?_method=POST", 3),
        ("GET", "/health?_method=BREW", 3),
        ("GET", "/health?_method=GET", 2000),
    ] {
        let app = app(rules().exempt("GET /health").exempt("GET /a"));
        assert_eq!(budget(|| app.request(method, target)), expected, "{method} {target}");
    }
}

/// The policies that a `GET` pays, where each route has the policy of its own name.
fn paid(builder: turnike::Builder, routes: &[&str], path: &str) -> Vec<String> {
    let app = app(routes.iter().fold(builder, |builder, route| {
        builder.policy(*route, Limit::fixed(9, MINUTE)).route(*route, *route)
    }));
    assert_eq!(app.get(path).status(), 200);
    let policies = app.turnike().statistics().policies.into_iter();
    policies.filter(|it| it.admitted > 0).map(|it| it.name).collect()
}

#[test]
fn a_suffix_is_dropped_only_for_a_rule_that_ends_in_text() {
    let routes = ["/{*rest}", "/login", "/feed", "/feed.xml", "/users/{id}", "/m/{model}:run"];
    for (path, expected) in [
        ("/login.json", &["/login", "/{*rest}", "global"][..]),
        ("/login.css", &["/{*rest}", "global"]),
        ("/login.min.JS", &["/{*rest}", "global"]),
        ("/feed.xml", &["/feed.xml", "global"]),
        ("/feed.xml.gz", &["/feed.xml", "/{*rest}", "global"]),
        ("/users/ada.json", &["/users/{id}", "global"]),
        ("/m/v1.5:run.json", &["/m/{model}:run", "/{*rest}", "global"]),
        // Neither `global` nor the wider rule comes back.
        ("/open.txt", &[]),
        ("/open/login.json", &["/open/login"]),
        ("/open/other.json", &[]),
        ("/health.json", &["/{*rest}", "global"]),
    ] {
        let builder = per_minute(9).exempt("/open.txt").exempt("/open/{*rest}").exempt("/health");
        assert_eq!(
            paid(builder, &[&routes[..], &["/open/login"]].concat(), path),
            expected,
            "{path}"
        );
    }
}

#[test]
fn a_suffix_neither_lowers_a_cost_nor_changes_a_parameter() {
    let app = app(Turnike::builder()
        .global(Limit::fixed(100, MINUTE).weighted())
        .policy("once", Limit::fixed(1, MINUTE).per(Per::param("name")))
        .route("/export", Route::default().cost(40))
        .route("/files/{name}", "once"));
    assert_eq!(quota(&app.get("/export.csv").response()), Some((100, 60)));
    assert_eq!(
        statuses(
            ["/files/a", "/files/a.pdf", "/files/a.txt", "/files/a.pdf"].map(|it| app.get(it))
        ),
        [200, 200, 200, 429]
    );
}

#[test]
fn a_shadow_route_changes_nothing_that_a_suffix_pays() {
    let with_trial = |route| {
        per_minute(9).policy("trial", Limit::fixed(1, MINUTE).shadow()).route(route, "trial")
    };
    assert_eq!(
        paid(with_trial("/login.json"), &["/login"], "/login.json"),
        ["/login", "global", "trial"]
    );
    assert_eq!(
        paid(with_trial("/login"), &["/{page}", "/{x}.json"], "/login.json"),
        ["/{x}.json", "global", "trial"]
    );
}

#[test]
fn a_rule_that_spells_out_the_front_controller_keeps_its_meaning() {
    for (path, expected) in [
        ("/index.php/health", &[][..]),
        ("/index.php/api/login", &["/api/login", "/index.php/api/{*rest}", "global"]),
        ("/index.php/api/other", &["/index.php/api/{*rest}", "global"]),
        // This is `/` to PHP, which the exemption of `/{page}` does not cover.
        ("/index.php", &["/{*rest}", "global"]),
    ] {
        let builder = per_minute(9).exempt("/index.php/health").exempt("/{page}");
        let routes = ["/{*rest}", "/api/login", "/index.php/api/{*rest}"];
        assert_eq!(paid(builder, &routes, path), expected, "{path}");
    }
}

#[test]
fn a_parameter_beside_text_is_only_what_the_text_leaves() {
    let limit = Limit::fixed(1, MINUTE).per(Per::param("model"));
    let app = app(Turnike::builder()
        .policy("once", limit)
        .route("/v{version}/{model}:generateContent", "once")
        .route("/models/({model})", "once"));
    assert_eq!(app.post("/v1/%C3%BCr%C3%BCn:generateContent").status(), 200);
    for path in ["/v2/%C3%9Cr%C3%BCn%3Ageneratecontent", "/models/(%C3%BCr%C3%BCn)/"] {
        assert_eq!(app.post(path).status(), 429, "{path}");
    }
    assert_eq!(app.post("/v1/other:generateContent").status(), 200);
}

#[test]
fn ids_that_parse_alike_share_a_budget() {
    let limit = Limit::fixed(1, MINUTE).per(Per::param("id"));
    let app = app(Turnike::builder().policy("once", limit).route("/{id}", "once"));
    let uuid = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    let bare = uuid.replace('-', "");
    for (first, others) in [
        ("7", ["007".to_owned(), "+7".to_owned(), "%207%09".to_owned()]),
        (uuid, [bare.to_uppercase(), format!("%7B{uuid}%7D"), format!("urn:uuid:{uuid}")]),
    ] {
        assert_eq!(app.get(&format!("/{first}")).status(), 200);
        assert_eq!(statuses(others.map(|id| app.get(&format!("/{id}")))), [429; 3], "{first}");
    }
    assert_eq!(
        statuses(["/0", "/70", "/07a", "/7a", "/00"].map(|it| app.get(it))),
        [200, 200, 200, 200, 429]
    );
}
