//! Looking at and resetting one client, and who is refused most.

use turnike::{Caller, Client, HOUR, Limit, MINUTE, Per, SECOND, Turnike, testing::TestApp};

use crate::support::{app, at_once, budget, per_minute, total};

fn client(text: &str) -> Client {
    text.parse().unwrap()
}

/// Each policy that the client has used, and what remains of it.
fn inspect(app: &TestApp, text: &str) -> Vec<String> {
    let usage = at_once(app.turnike().inspect(&client(text))).unwrap();
    usage
        .iter()
        .map(|it| {
            format!(
                "{} {}{}",
                it.policy,
                it.usage.remaining,
                it.route.as_deref().unwrap_or_default()
            )
        })
        .collect()
}

#[test]
fn each_kind_of_client_can_be_inspected_and_reset_alone() {
    let names = ["caller", "ip", "org", "header", "param", "route", "all"];
    let pers = [
        vec![Per::Caller],
        vec![Per::Ip],
        vec![Per::attr("org")],
        vec![Per::header("x-t")],
        vec![Per::param("id")],
        vec![Per::Route, Per::Caller],
        vec![Per::Everyone],
    ];
    let add = |builder: turnike::Builder, (name, per)| {
        builder.policy(name, Limit::fixed(5, MINUTE).per(per))
    };
    let app = app(names
        .into_iter()
        .zip(pers)
        .fold(Turnike::builder(), add)
        .route("/x/{id}", names)
        .policy("own", Limit::fixed(5, MINUTE)));
    let request = app
        .get("/x/Seven")
        .from("2001:db8::1")
        .header("x-t", "a b")
        .caller(Caller::new("42").attr("org", "acme"));
    assert_eq!(request.status(), 200);
    at_once(app.turnike().limiter("own").unwrap().try_acquire("ada@example.com")).unwrap();
    assert_eq!(inspect(&app, "user:42"), inspect(&app, "caller:42"));
    assert!(inspect(&app, "api-key:42").is_empty());
    let cases: [(&str, &[&str]); 7] = [
        ("caller:42", &["caller 4", "route 4/x/{id}"]),
        ("2001:db8::/64", &["ip 4"]),
        ("org:acme", &["org 4"]),
        ("header:X-T=a b", &["header 4"]),
        ("param:id=SEVEN", &["param 4"]),
        ("text:ada@example.com", &["own 4"]),
        ("everyone", &["all 4"]),
    ];
    for (text, expected) in cases {
        assert_eq!(client(&client(text).to_string()), client(text));
        assert_eq!(inspect(&app, text), expected, "{text}");
        assert_eq!(at_once(app.turnike().reset(&client(text))).unwrap().len(), expected.len());
        assert!(inspect(&app, text).is_empty(), "{text}");
    }
    for bad in ["42", "", "user:", "203.0.113.7:80", "203.0.113.0/24", "header:x", "fe80::g"] {
        assert!(bad.parse::<Client>().is_err(), "{bad}");
    }
}

#[test]
fn a_reset_serves_the_clients_waiters() {
    let app = app(Turnike::builder().global(Limit::fixed(1, MINUTE).queue(1)));
    assert_eq!(app.get("/").status(), 200);
    let waiting = app.get("/").send();
    at_once(app.turnike().reset(&client("192.0.2.1"))).unwrap();
    assert_eq!(waiting.response().status(), 200);
}

#[test]
fn the_most_refused_are_named_so_that_a_reset_frees_them() {
    for (per, expected) in
        [(Per::Caller, "api-key:k"), (Per::Ip, "192.0.2.1"), (Per::attr("org"), "attr:org=acme")]
    {
        let app = app(Turnike::builder().global(Limit::fixed(1, MINUTE).per(per)));
        let request = || app.get("/").caller(Caller::api_key("k").attr("org", "acme"));
        assert_eq!(budget(request), 1);
        let listed = app.turnike().most_refused(10).remove(0);
        assert_eq!(
            (listed.client.to_string().as_str(), listed.refusals, listed.policy.as_str()),
            (expected, 1, "global")
        );
        at_once(app.turnike().reset(&listed.client)).unwrap();
        assert_eq!(request().status(), 200);
    }
}

#[test]
fn a_heavy_client_tops_the_bounded_list_through_a_flood_of_others() {
    let app = app(Turnike::builder().global(Limit::fixed(1, 2 * HOUR).per(Per::header("x-t"))));
    for n in 0..20_000_u32 {
        let address = if n > 10_000 && n % 100 == 0 {
            "203.0.113.7".into()
        } else {
            std::net::Ipv4Addr::from(n / 3).to_string()
        };
        app.get("/").from(&address).header("x-t", "one").status();
    }
    let listed = app.turnike().most_refused(usize::MAX);
    assert!(listed.len() <= 1024);
    assert_eq!(listed[0].client, client("203.0.113.7"));
    assert!((90..=99).contains(&listed[0].refusals), "{:?}", listed[0]);
    app.advance(HOUR + SECOND);
    assert!(app.turnike().most_refused(10).is_empty());
}

#[test]
fn idle_clients_are_forgotten_in_passing() {
    let app = app(per_minute(5));
    for n in 0..50_000_u32 {
        app.get("/").from(&std::net::Ipv4Addr::from(n).to_string()).status();
    }
    assert_eq!(total(app.turnike(), |stats| stats.tracked_keys), 50_000);
    app.advance(MINUTE);
    for _ in 0..100 {
        app.get("/").status();
    }
    assert_eq!(total(app.turnike(), |stats| stats.tracked_keys), 1);
}

#[test]
fn a_full_table_resets_nobody() {
    let app = app(per_minute(1).max_keys(100));
    assert_eq!(budget(|| app.get("/")), 1);
    for n in 0..1000_u32 {
        app.get("/").from(&std::net::Ipv4Addr::from(n).to_string()).status();
    }
    assert_eq!(app.get("/").status(), 429);
    assert_eq!(total(app.turnike(), |stats| stats.tracked_keys), 100);
}

#[test]
fn a_value_is_inspected_and_reset_in_any_of_its_spellings() {
    for (per, name) in [
        (Per::header("host"), "header:Host=A.test.:443"),
        (Per::header("authorization"), "header:authorization=bearer  abc"),
        (Per::param("id"), "param:id=007"),
    ] {
        let limit = Limit::fixed(1, MINUTE).per(per);
        let app = app(Turnike::builder().policy("p", limit).route("/{id}", "p"));
        let request = || app.get("http://a.test/07").header("authorization", "Bearer abc");
        assert_eq!(budget(request), 1);
        assert_eq!(inspect(&app, name), ["p 0"], "{name}");
        at_once(app.turnike().reset(&client(name))).unwrap();
        assert_eq!(budget(request), 1, "{name}");
    }
}
