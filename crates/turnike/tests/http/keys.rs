//! Who shares a budget: every form of `per`.

use turnike::{Caller, Limit, MINUTE, Per, Turnike, testing::TestApp};

use super::support::{app, statuses};

fn once_per(parts: impl IntoIterator<Item = Per>) -> turnike::Builder {
    Turnike::builder().global(Limit::fixed(1, MINUTE).per(parts))
}

fn as_callers(
    app: &TestApp,
    callers: impl IntoIterator<Item = (Caller<'static>, &'static str)>,
) -> Vec<u16> {
    statuses(callers.into_iter().map(|(caller, address)| app.get("/").caller(caller).from(address)))
}

#[test]
fn a_caller_has_one_budget_from_any_address() {
    let app = app(once_per([]));
    let callers = [
        (Caller::new("1"), "192.0.2.1"),
        (Caller::new("1"), "192.0.2.2"),
        (Caller::new("2"), "192.0.2.1"),
    ];
    assert_eq!(as_callers(&app, callers), [200, 429, 200]);
    assert_eq!(statuses([app.get("/"), app.get("/")]), [200, 429]);
}

#[test]
fn kinds_of_identity_cannot_imitate_one_another() {
    let app = app(once_per(Per::Caller));
    let long = "x".repeat(200);
    let callers = ["192.0.2.1".to_owned(), long.clone(), long + "y"]
        .map(|id| [Caller::new(id.clone()), Caller::api_key(id)]);
    assert_eq!(
        as_callers(&app, callers.concat().into_iter().map(|caller| (caller, "192.0.2.1"))),
        [200; 6]
    );
    assert_eq!(app.get("/").status(), 200);
}

#[test]
fn a_caller_without_an_id_is_counted_by_address() {
    let app = app(once_per(Per::Caller));
    assert_eq!(
        as_callers(&app, ["192.0.2.1", "192.0.2.2", "192.0.2.1"].map(|it| (Caller::new(""), it))),
        [200, 200, 429]
    );
}

#[test]
fn per_ip_ignores_identity_and_per_everyone_ignores_both() {
    let callers = || {
        [
            (Caller::new("1"), "192.0.2.1"),
            (Caller::new("2"), "192.0.2.1"),
            (Caller::new("1"), "192.0.2.2"),
        ]
    };
    assert_eq!(as_callers(&app(once_per(Per::Ip)), callers()), [200, 429, 200]);
    assert_eq!(as_callers(&app(once_per(Per::Everyone)), callers()), [200, 429, 429]);
}

#[test]
fn an_attribute_is_shared_by_those_who_have_it() {
    let app = app(once_per(Per::attr("org")));
    let member = |id, org| (Caller::new(id).attr("team", "red").attr("org", org), "192.0.2.1");
    assert_eq!(
        as_callers(&app, [member("1", "acme"), member("2", "acme"), member("3", "umbrella")]),
        [200, 429, 200]
    );
    let loners = [
        (Caller::new("4"), "192.0.2.1"),
        (Caller::new("5"), "192.0.2.1"),
        (Caller::new("4"), "192.0.2.2"),
    ];
    assert_eq!(as_callers(&app, loners), [200, 429, 200]);
}

#[test]
fn a_missing_header_counts_by_address() {
    let app = app(once_per(Per::header("X-Tenant")));
    let tenant = |name| app.get("/").header("x-tenant", name);
    assert_eq!(
        statuses([tenant("a"), tenant("a").from("192.0.2.2"), tenant("b"), tenant("192.0.2.1")]),
        [200, 429, 200, 200]
    );
    assert_eq!(
        statuses([app.get("/"), tenant(""), app.get("/").from("192.0.2.2")]),
        [200, 429, 200]
    );
}

#[test]
fn repeating_a_header_gains_nothing() {
    let app = app(Turnike::builder().global(Limit::fixed(2, MINUTE).per(Per::header("x-tenant"))));
    let lines = |first, last| app.get("/").header("x-tenant", first).header("x-tenant", last);
    assert_eq!(
        statuses([lines("a", "a"), lines("a", "x"), lines("a", "y"), lines("z", "a")]),
        [200, 200, 429, 429]
    );
}

#[test]
fn spellings_of_one_header_value_share_a_budget() {
    let uuid = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    let cases: [(&str, &[&str], &str); 7] = [
        (
            "host",
            &["a.test", "A.Test", "a.test:443", "a.test.:80", "a.test:", "x, a.test"],
            "b.test",
        ),
        ("host", &["[2001:db8::1]", "[2001:DB8:0::1]:8080"], "[2001:db8::2]"),
        ("x-forwarded-host", &["a.test", "A.test.:1, proxy.test"], "b.test"),
        ("origin", &["https://a.test", "HTTPS://A.test:443"], "https://a.test:8443"),
        ("authorization", &["Bearer abc", "bearer abc", "BEARER \t abc"], "Bearer ABC"),
        ("x-tenant", &["42", "042", "+42"], "420"),
        ("x-tenant", &[uuid, &uuid.to_uppercase()], "acme"),
    ];
    for (name, spellings, other) in cases {
        let app = app(once_per(Per::header(name)));
        let send = |value| app.get("/").header(name, value).status();
        assert_eq!([send(spellings[0]), send(other)], [200, 200], "{name}");
        for &spelling in spellings {
            assert_eq!(send(spelling), 429, "{spelling}");
        }
    }
}

#[test]
fn the_host_in_a_target_counts_as_the_one_in_the_header_does() {
    let app = app(once_per(Per::header("host")));
    assert_eq!(statuses([app.get("http://a.test/"), app.get("http://b.test/")]), [200, 200]);
    let requests = [
        app.get("/").header("host", "a.test"),
        app.get("https://user@A.test.:8443/"),
        app.get("http://a.test/").header("host", "c.test"),
        app.get("http://d.test/").header("host", "a.test").header("host", "e.test"),
    ];
    assert_eq!(statuses(requests), [429; 4]);
}

#[test]
fn the_parts_of_a_combined_key_cannot_run_together() {
    let app = app(once_per([Per::header("a"), Per::header("b")]));
    let pair = |(a, b)| app.get("/").header("a", a).header("b", b);
    assert_eq!(
        statuses([("x", "yz"), ("xy", "z"), ("yz", "x"), ("x", "yz")].map(pair)),
        [200, 200, 200, 429]
    );
}

#[test]
fn routes_share_a_policy_unless_it_is_per_route() {
    for (per, expected) in [
        (vec![Per::Caller], [200, 429, 429, 200]),
        (vec![Per::Caller, Per::Route], [200, 429, 200, 200]),
        (vec![Per::Route], [200, 429, 200, 429]),
    ] {
        let limit = Limit::fixed(1, MINUTE).per(per.clone());
        let app = app(Turnike::builder().policy("p", limit).route("/a/{id}", "p").route("/b", "p"));
        assert_eq!(
            statuses([
                app.get("/a/1"),
                app.get("/a/2"),
                app.get("/b"),
                app.get("/b").from("192.0.2.2")
            ]),
            expected,
            "{per:?}"
        );
    }
}

#[test]
fn a_parameter_is_found_by_name_in_each_route() {
    let limit = Limit::fixed(1, MINUTE).per(Per::param("id"));
    let app = app(Turnike::builder()
        .policy("p", limit)
        .route("/a/{id}", "p")
        .route("/b/{shop}/{*id}", "p")
        .route("/c", "p"));
    assert_eq!(
        statuses(
            ["/a/1", "/b/9/1", "/b/1/2", "/b/1/2/3", "/a/2%2F3", "/c", "/c"].map(|it| app.get(it))
        ),
        [200, 429, 200, 200, 429, 200, 429]
    );
}

#[test]
fn a_key_closure_picks_the_budget() {
    let app = app(once_per(Per::key("shop"))
        .key("shop", |req| req.query()?.strip_prefix("shop=").map(Into::into)));
    assert_eq!(
        statuses(["/?shop=a", "/x?shop=a", "/?shop=b", "/", "/"].map(|it| app.get(it))),
        [200, 429, 200, 200, 429]
    );
}
