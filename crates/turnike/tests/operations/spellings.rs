//! Files as people save and type them.

use turnike::{
    DAY, HOUR, Headers, Limit, MINUTE, OnError, Order, Per, Route, SECOND, Turnike, file::Rate,
};

use crate::support::{EXAMPLE, app, file, rules};

#[test]
fn the_example_is_the_same_as_its_set_up_in_code() {
    let in_code = Turnike::builder()
        .trusted_proxies(["10.1.0.0/16"])
        .allow(["10.0.0.1", "10.0.0.5", "192.168.1.0/24"])
        .global([
            Limit::sliding(1000, MINUTE).tier("premium"),
            Limit::fixed(500, MINUTE).tier("api-key"),
            Limit::fixed(20, MINUTE).tier("anonymous"),
            Limit::sliding(100, MINUTE).tier("*"),
        ])
        .policy("auth-strict", Limit::fixed(5, 15 * MINUTE).per(Per::Ip))
        .policy("api-standard", Limit::sliding(60, MINUTE).segments(6).queue(5))
        .policy("reports", Limit::concurrency(3).per(Per::Everyone).queue(2))
        .policy("webhook", Limit::bucket(10, 10 * SECOND).capacity(50))
        .policy("search", [Limit::fixed(5, SECOND), Limit::fixed(100, MINUTE)])
        .policy("per-address", Limit::sliding(2000, MINUTE).per(Per::Ip))
        .route("POST /api/auth/login", "auth-strict")
        .route("POST /api/auth/forgot-password", "auth-strict")
        .route("/api/products/{*rest}", "api-standard")
        .route("GET /api/products/export", "reports")
        .exempt("GET /api/products/health")
        .route("POST /api/webhooks/{source}", Route::from("webhook").without_global())
        .route("GET /api/search", "search");
    assert_eq!(rules(EXAMPLE), in_code.into_config());
}

#[test]
fn every_other_key_reaches_the_rules() {
    let text = r#"
        [clients]
        forwarded_header = "forwarded"
        ipv6_prefix = 56
        [[policies.a]]
        bucket = "9/1h"
        per = ["attr:org", "header:x-app", "param:id", "route", "key:tenant", "caller"]
        queue = 2
        order = "newest-first"
        max_wait = "5s"
        refund_on = [302, "5xx"]
        weighted = true
        local = true
        [[policies.a]]
        concurrency = 4
        shadow = true
        [policies.b]
        unlimited = true
        [routes]
        "/z/{id}" = { policy = ["a", "b"], cost = 3 }
        "/y" = ["b", "a"]
        [tiers]
        acme = ["org:123", "caller:42"]
        [response]
        headers = ["ietf", "x-ratelimit"]
        status = 503
        title = "T"
        detail = "D"
        [store]
        max_keys = 7
        on_error = "deny"
        [serve]
        anything = { at = 12:30:00 }
    "#;
    let per = [Per::attr("org"), Per::header("x-app"), Per::param("id"), Per::Route];
    let bucket = Limit::bucket(9, HOUR)
        .per(per.into_iter().chain([Per::key("tenant"), Per::Caller]))
        .queue(2)
        .order(Order::NewestFirst)
        .max_wait(5 * SECOND)
        .refund_on([302..=302, 500..=599]);
    let in_code = Turnike::builder()
        .forwarded_header("forwarded")
        .ipv6_prefix(56)
        .policy("a", [bucket.weighted().local(), Limit::concurrency(4).shadow()])
        .policy("b", Limit::unlimited())
        .route("/z/{id}", Route::new(["a", "b"]).cost(3))
        .route("/y", ["b", "a"])
        .tier("acme", ["org:123", "caller:42"])
        .headers([Headers::Ietf, Headers::XRateLimit])
        .status(503)
        .title("T")
        .detail("D")
        .max_keys(7)
        .on_error(OnError::Deny);
    let turnike = file(text).builder().key("tenant", |_| None).build().unwrap();
    assert_eq!(turnike.config(), in_code.into_config());
}

#[test]
fn windows_editors_change_nothing() {
    let saved = format!("\u{feff}{}", EXAMPLE.trim_end().replace('\n', " \t\r\n"));
    assert_eq!(rules(&saved), rules(EXAMPLE));
}

#[test]
fn rates_read_the_same_however_they_are_typed() {
    let groups: [(u64, _, &[&str]); 7] = [
        (100, MINUTE, &["100/1m", "100/minute", "100/Min", " 100 / 60s ", "100 per minute"]),
        (5, 15 * MINUTE, &["5/15m", "5 / 15 min", "5/15 MINUTES", "5\u{a0}/\u{a0}15\u{a0}min"]),
        (1000, HOUR, &["1_000/h", "1000/1 hour", "1000 PER HOUR", "1000/1H"]),
        (3, 90 * MINUTE, &["3/1h30m", "3/1h 30m", "3/1.5h"]),
        (7, 7 * DAY, &["7/week", "7/1w", "7/7 days", "7/6d 24h"]),
        (2, SECOND / 2, &["2/500ms", "2/0.5s", "2/500 millis"]),
        (1, DAY + MINUTE + SECOND / 800, &["1/1d1m1ms250us", "1/1d 1m 1250000ns"]),
    ];
    for (count, period, texts) in groups {
        for text in texts {
            assert_eq!(text.parse(), Ok(Rate { count, period }), "{text}");
        }
    }
}

#[test]
fn case_and_lists_of_one_make_no_difference_to_requests() {
    let app = app(r#"
        [clients]
        trusted_proxies = "192.0.2.1"
        forwarded_header = "X-Real-IP"
        [policies]
        login = [{ fixed = "1/minute", per = ["IP", "Header: X-App"], order = "Oldest_First" }]
        [routes]
        "post  /login" = ["login"]
        [response]
        headers = "X-RateLimit"
        title = "Çok fazla istek: ığüşöç İĞÜŞÖÇ"
    "#);
    let login = |address, name| {
        app.post("/login").header("x-real-ip", address).header("x-app", name).response()
    };
    for (address, name) in [("203.0.113.1", "a"), ("203.0.113.2", "a"), ("203.0.113.1", "b")] {
        assert_eq!(login(address, name).header("x-ratelimit-remaining"), Some("0"));
        let body: serde_json::Value = serde_json::from_str(&login(address, name).text()).unwrap();
        assert_eq!(body["title"], "Çok fazla istek: ığüşöç İĞÜŞÖÇ");
    }
}
