//! Bad set-ups are errors from `build`, and name their cause.

use std::time::Duration;

use turnike::{Builder, DAY, Limit, MINUTE, Per, Route, Turnike};

use crate::support::per_minute;

fn one() -> Limit {
    Limit::fixed(1, MINUTE)
}

fn with(limit: impl IntoIterator<Item = Limit>) -> Builder {
    Turnike::builder().policy("p", limit)
}

fn at(pattern: &str) -> Builder {
    with(one()).route(pattern, "p")
}

#[track_caller]
fn assert_each_says<const N: usize>(cases: [(Builder, &str); N]) {
    for (builder, expected) in cases {
        let error = builder.build().expect_err(expected);
        assert!(error.to_string().contains(expected), "{error}\nshould contain: {expected}");
        assert_eq!(error.problems().len(), 1, "{error}");
    }
}

#[test]
fn bad_limits() {
    assert_each_says([
        (
            with(Limit::fixed(0, MINUTE)),
            "policies.p.fixed: count must be from 1 to 1000000000000, not 0",
        ),
        (
            with([one(), Limit::sliding(1, Duration::ZERO)]),
            "policies.p[1].sliding: period must be from 1 ms to 366 days",
        ),
        (
            with(Limit::bucket(1, DAY).capacity(4000)),
            "policies.p.capacity: the bucket would take over 10 years",
        ),
        (with(one().segments(5)), "segments applies only to a sliding window"),
        (
            with(Limit::concurrency(1).refund_on([500])),
            "refund_on applies only to a window or a bucket",
        ),
        (with(one().refund_on([999])), "statuses run from 100 to 599, not 999"),
        (
            with(one().tier("premium")),
            r#"name the tier "premium", and none covers the other tiers"#,
        ),
        (
            with([one().tier("premium"), one().tier("*").per(Per::Ip)]),
            "none covers the other tiers",
        ),
        (with([one().tier("premium"), one().tier("*").shadow()]), "none covers the other tiers"),
        (with(one().per(Per::header("x y"))), r#""x y" is not a header name"#),
        (with(one().per(Per::attr(""))), "needs a name"),
        (with(one().per(Per::key("tenant"))), r#"there is no key closure named "tenant""#),
        (with(one().per(Per::param("user"))).route("/{users}", "p"), r#"did you mean "users"?"#),
        (with([]), "a policy needs at least one limit"),
        (Turnike::builder().policy("Global", one()), r#"differs from "global" only in case"#),
        (Turnike::builder().policy("exempt", one()), "give the policy another name"),
    ]);
}

#[test]
fn bad_routes() {
    assert_each_says([
        (
            Turnike::builder().policy("auth-strict", one()).route("/x", "auth-stirct"),
            "there is no policy named \"auth-stirct\"\n  help: did you mean \"auth-strict\"?",
        ),
        (at("GET /a/{id}").route("get /A/{name}/", "p"), r#"conflicts with "GET /a/{id}""#),
        (with(one()).route("/a", "exmept"), r#"did you mean "exempt"?"#),
        (at("/a").exempt("/a"), r#"conflicts with "/a""#),
        (at("GET /users/:id"), r#"write "GET /users/{id}""#),
        (at("/users/<int:id>/{n:int}"), r#"write "/users/{id}/{n}""#),
        (at("/api/*"), r#"write "/api/{*rest}""#),
        (at("/api/**"), r#"write "/api/{*rest}""#),
        (at("POST login"), r#"write "POST /login""#),
        (at("/a?b=1"), r#"write "/a""#),
        (at("PSOT /a"), r#"did you mean "POST"?"#),
        (at("GET,POST /a"), "give each method a route of its own"),
        (at("https://example.com/a"), "not a URL"),
        (at("/{*rest}/a"), "must come last"),
        (at("/{name}.{format}"), "more than one parameter"),
        (at("/{a}:x{b}"), "more than one parameter"),
        (at("/a/{*rest}.json"), "no text beside it"),
        (at("/a;v={version}"), "after a semicolon"),
        (at("/{a}%2F.."), "resolved away"),
        (at("/a{"), "neither text nor a parameter"),
        (at("/login*"), "neither text nor a parameter"),
        (at("/*.php"), r#"write "/{name}.php""#),
        (at("/users/:id.json"), r#"write "/users/{id}.json""#),
        (at("/docs/[...slug]"), r#"write "/docs/{*slug}""#),
        (at("POST /users/:id/login(.:format)"), r#"write "POST /users/{id}/login""#),
        (at("/photos(/:id)"), "no optional parts"),
        (at("^/login$"), "not a regular expression"),
        (at("/(login|signin)"), "not a regular expression"),
        (at("/users/[0-9]+"), "not a regular expression"),
        (at("/api/.*"), "not a regular expression"),
        (at("api.example.com/login"), "not a host\n  help: write \"/login\""),
        (at("GET localhost:3000/login"), r#"write "GET /login""#),
        (at("//example.com/login"), "not a host"),
        (at("robots.txt"), r#"write "/robots.txt""#),
        (at("v1.0/login"), r#"write "/v1.0/login""#),
        (at("/a/{x}:b").route("/a/{y}%3AB", "p"), "conflicts with"),
        (at(&"/a".repeat(65)), "at most 64 segments"),
        (at(&"/a".repeat(1_000_000)), "at most 2048 bytes"),
        (at("/{id}/{id}"), "appears twice"),
        (at("/a/../b"), "resolved away"),
        (at(""), "a route is a path"),
        (with(one()).route("/a", ["p", "exempt"]), "an exempt route has no policy"),
        (with(one()).route("/a", Route::default().without_global()), "no policy applies"),
        (
            with(one()).route("/a", Route::from("p").cost(2)),
            r#"routes."/a".cost: no limit on this route is weighted"#,
        ),
        (
            with(one().weighted()).route("/a", Route::from("p").cost(2)),
            "a cost of 2 could never pass",
        ),
    ]);
    let for_premium =
        [Limit::fixed(9, MINUTE).weighted().tier("premium"), one().weighted().tier("*")];
    assert!(
        with(for_premium)
            .route("/a", Route::from("p").cost(2))
            .route("/v1/{id}/a:cancel", "p")
            .route("/odata/Products({id})/$value", "p")
            .build()
            .is_ok()
    );
}

#[test]
fn bad_settings() {
    assert_each_says([
        (
            per_minute(1).allow(["10.0.0.1", "10.0.0.0/33"]),
            r#"clients.allow[1]: "10.0.0.0/33" is not an IP address or a CIDR range"#,
        ),
        (
            per_minute(1).trusted_proxies(["10.0.0.1/8"]),
            r#"write "10.0.0.0/8" for the range, or "10.0.0.1" for the one address"#,
        ),
        (per_minute(1).forwarded_header("x:y"), "is not a header name"),
        (per_minute(1).ipv6_prefix(129), "ipv6_prefix must be from 1 to 128"),
        (per_minute(1).status(200), "from 400 to 599"),
        (per_minute(1).max_keys(0), "max_keys must be from 1"),
        (
            with([one().tier("premium"), one().tier("*")]).tier("premuim", ["caller:1"]),
            r#"did you mean "premium"?"#,
        ),
        (per_minute(1).tier("a", ["42"]), "does not say who is in the tier"),
        (per_minute(1).tier("a", ["2001:db8::g/32"]), "is not an IP address"),
        (per_minute(1).tier("a", ["org:1"]).tier("b", ["org:1"]), r#"already in the tier "a""#),
    ]);
}

#[test]
fn every_mistake_is_reported_at_once() {
    let error =
        with(Limit::fixed(0, MINUTE)).route("/:id", "q").allow(["nowhere"]).build().unwrap_err();
    let settings: Vec<_> = error.problems().iter().map(turnike::Problem::setting).collect();
    assert_eq!(
        settings,
        ["clients.allow[0]", "policies.p.fixed", r#"routes."/:id""#, r#"routes."/:id""#]
    );
}

#[test]
fn an_unknown_policy_in_code_is_an_error_before_any_request() {
    let turnike = Turnike::builder().policy("login", one()).build().unwrap();
    assert!(
        turnike.policy_layer("logn").unwrap_err().to_string().contains(r#"did you mean "login"?"#)
    );
    assert!(turnike.limiter("other").is_err());
}
