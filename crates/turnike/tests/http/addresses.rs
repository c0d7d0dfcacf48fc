//! Which address a request counts against.

use std::net::IpAddr;

use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Method};
use turnike::{Builder, Limit, MINUTE, Per, RequestHead, Turnike, testing::TestApp};

use super::support::{app, budget, per_minute, statuses};

const PROXY: &str = "10.1.0.1";

fn behind_proxy(builder: Builder) -> TestApp {
    app(builder.trusted_proxies(["10.1.0.0/16"]))
}

fn forwarded(app: &TestApp, values: &[&str]) -> Vec<u16> {
    statuses(values.iter().map(|value| app.get("/").from(PROXY).header("x-forwarded-for", value)))
}

/// The client's address, when the trusted proxy sends these lines.
fn client(header: &str, lines: &[&[u8]]) -> String {
    let turnike = Turnike::builder()
        .trusted_proxies(["10.1.0.0/16"])
        .forwarded_header(header)
        .build()
        .unwrap();
    let mut headers = HeaderMap::new();
    for line in lines {
        headers
            .append(header.parse::<HeaderName>().unwrap(), HeaderValue::from_bytes(line).unwrap());
    }
    let (extensions, peer) = (Extensions::new(), PROXY.parse::<IpAddr>().ok());
    turnike
        .explain(&RequestHead::new(&Method::GET, "/", &headers, &extensions, peer))
        .address
        .unwrap()
        .to_string()
}

#[test]
fn a_forwarded_port_is_no_new_client() {
    let app = behind_proxy(per_minute(2));
    assert_eq!(
        forwarded(&app, &["203.0.113.7:50001", "203.0.113.7:50002", "203.0.113.7:50003"]),
        [200, 200, 429]
    );
}

#[test]
fn what_a_client_puts_on_the_left_is_ignored() {
    let app = behind_proxy(per_minute(1));
    assert_eq!(
        forwarded(&app, &["198.51.100.1, 203.0.113.7", "198.51.100.2, 203.0.113.7", "203.0.113.8"]),
        [200, 429, 200]
    );
}

#[test]
fn direct_clients_have_a_budget_each_when_proxies_are_configured() {
    let app = behind_proxy(per_minute(1));
    assert_eq!(
        statuses(["203.0.113.7", "203.0.113.8", "203.0.113.7"].map(|it| app.get("/").from(it))),
        [200, 200, 429]
    );
}

#[test]
fn an_untrusted_peer_cannot_name_another_address() {
    let app = behind_proxy(per_minute(1));
    let spoof = |address| app.get("/").from("203.0.113.7").header("x-forwarded-for", address);
    assert_eq!(statuses(["198.51.100.1", "198.51.100.2"].map(spoof)), [200, 429]);
}

#[test]
fn only_the_configured_header_is_read() {
    let app = behind_proxy(per_minute(1));
    let other = |value| {
        app.get("/").from(PROXY).header("forwarded", value).header("x-real-ip", "198.51.100.9")
    };
    assert_eq!(statuses(["for=198.51.100.1", "for=198.51.100.2"].map(other)), [200, 429]);
}

#[test]
fn ipv6_clients_are_counted_by_prefix() {
    let addresses = [
        "2001:db8:0:1::a",
        "2001:db8:0:1::b",
        "2001:db8:0:1::c",
        "2001:db8:ffff:1::a",
        "2001:db8:0:ff::a",
        "2001:db8:0:100::a",
    ];
    for (bits, expected) in [
        (None, [200, 200, 429, 200, 429, 200]),
        (Some(64), [200, 200, 429, 200, 200, 200]),
        (Some(48), [200, 200, 429, 200, 429, 429]),
        (Some(128), [200; 6]),
    ] {
        let app = app(bits.into_iter().fold(per_minute(2), Builder::ipv6_prefix));
        assert_eq!(statuses(addresses.map(|it| app.get("/").from(it))), expected, "{bits:?}");
    }
}

#[test]
fn a_mapped_address_is_its_ipv4_address() {
    let app = app(per_minute(1).allow(["10.0.0.1", "::ffff:10.0.1.0/120"]));
    let from = |address| app.get("/").from(address);
    assert_eq!(
        statuses(["203.0.113.7", "::ffff:203.0.113.7", "::ffff:203.0.113.8"].map(from)),
        [200, 429, 200]
    );
    assert_eq!(
        statuses(["::ffff:10.0.0.1", "::ffff:10.0.0.1", "10.0.1.9", "10.0.1.9"].map(from)),
        [200; 4]
    );
}

#[test]
fn the_allowlist_covers_its_ranges_and_nothing_beside_them() {
    let app = app(per_minute(1).allow(["10.0.0.5", "192.168.1.0/24", "2001:db8::1"]));
    for allowed in ["10.0.0.5", "192.168.1.0", "192.168.1.255", "2001:db8::1"] {
        assert_eq!(budget(|| app.get("/").from(allowed)), 2000, "{allowed}");
        assert_eq!(app.get("/").from(allowed).response().header("x-ratelimit-limit"), None);
    }
    for limited in ["10.0.0.4", "10.0.0.6", "192.168.0.255", "192.168.2.0", "2001:db8::2"] {
        assert_eq!(budget(|| app.get("/").from(limited)), 1, "{limited}");
    }
}

#[test]
fn allowing_a_local_proxy_does_not_exempt_its_clients() {
    let tiered = [Limit::fixed(100, MINUTE).tier("internal"), Limit::fixed(1, MINUTE).tier("*")];
    for builder in [
        per_minute(1).allow(["127.0.0.1"]),
        Turnike::builder().global(tiered).tier("internal", ["127.0.0.1"]),
    ] {
        let app = app(builder);
        assert_eq!(
            budget(|| app.get("/").from("127.0.0.1").header("x-forwarded-for", "203.0.113.7")),
            1
        );
        assert!(budget(|| app.get("/").from("127.0.0.1")) >= 99);
    }
}

#[test]
fn an_unreadable_entry_counts_against_the_last_proxy_and_is_not_allowed() {
    let app = behind_proxy(per_minute(1).allow(["10.0.0.0/8"]));
    assert_eq!(
        forwarded(&app, &["10.0.0.1, unknown", "nonsense", "", "nonsense, 10.1.0.2"]),
        [200, 429, 429, 200]
    );
    assert_eq!(forwarded(&app, &["10.0.0.1", "10.0.0.1"]), [200, 200]);
}

#[test]
fn a_list_is_walked_from_the_right_over_all_its_lines() {
    let cases: [(&[&[u8]], &str); 14] = [
        (&[], PROXY),
        (&[b"203.0.113.7, 10.1.0.2,10.1.0.3"], "203.0.113.7"),
        (&[b"198.51.100.1", b"203.0.113.7", b"10.1.0.2"], "203.0.113.7"),
        (&[b"10.1.0.3, 10.1.0.2"], "10.1.0.3"),
        (&[b"\xff\xfe\", 203.0.113.7"], "203.0.113.7"),
        (&[b"203.0.113.7, ::ffff:10.1.0.2"], "203.0.113.7"),
        (&[b"[2001:db8::1]:443"], "2001:db8::1"),
        (&[b"[2001:db8::1]"], "2001:db8::1"),
        (&[b"2001:db8::1"], "2001:db8::1"),
        (&[b"fe80::1%eth0"], "fe80::1"),
        (&[b"[::ffff:203.0.113.7]:1"], "203.0.113.7"),
        (&[b"203.0.113.7,"], PROXY),
        (&[b"203.0.113.7:http"], PROXY),
        (&[b"203.0.113.007"], PROXY),
    ];
    for (lines, expected) in cases {
        assert_eq!(client("X-Forwarded-For", lines), expected, "{lines:?}");
    }
    assert_eq!(client("CF-Connecting-IP", &[b"203.0.113.7"]), "203.0.113.7");
}

#[test]
fn the_forwarded_header_is_read_in_all_its_forms() {
    let cases = [
        ("for=203.0.113.7", "203.0.113.7"),
        (r#"proto=https; FoR="203.0.113.7:4711" ;by=10.1.0.1"#, "203.0.113.7"),
        (r#"for="[2001:db8::1%eth0]:_hidden""#, "2001:db8::1"),
        ("for=203.0.113.7, for=10.1.0.2", "203.0.113.7"),
        // A client's open quote, then the proxy's element.
        (r#"for="198.51.100.1, for=203.0.113.7"#, "203.0.113.7"),
        // The proxy repeats a client's Host between quotes.
        (r#"for=203.0.113.7;host="a,for=198.51.100.1;b=""#, "203.0.113.7"),
        (r#"for=203.0.113.7;host="a\",for=198.51.100.1;b=\\""#, "203.0.113.7"),
        ("for=203.0.113.7;host=a;for=198.51.100.1", PROXY),
        ("for=unknown", PROXY),
        ("for=_hidden", PROXY),
        ("by=203.0.113.7", PROXY),
        (r#"for="203.0.113.7"#, PROXY),
    ];
    for (line, expected) in cases {
        assert_eq!(client("forwarded", &[line.as_bytes()]), expected, "{line}");
    }
}

#[test]
fn a_login_limit_is_per_address_and_locks_nobody_else_out() {
    let app = app(Turnike::builder()
        .policy("auth", Limit::fixed(5, 15 * MINUTE).per(Per::Ip))
        .route("POST /login", "auth"));
    assert_eq!(budget(|| app.post("/login").from("203.0.113.7")), 5);
    assert_eq!(budget(|| app.post("/login").from("203.0.113.8")), 5);
}

#[test]
fn an_address_that_carries_an_ipv4_client_has_its_budget() {
    let app = app(per_minute(3));
    let teredo = "2001:0:4136:e378:8000:63bf:3fff:fdd2";
    let addresses =
        ["64:ff9b::192.0.2.45", teredo, "2002:c000:22d::1", "192.0.2.45", "64:ff9b::192.0.2.46"];
    assert_eq!(statuses(addresses.map(|it| app.get("/").from(it))), [200, 200, 200, 429, 200]);
}

#[test]
fn a_carried_address_is_in_its_ranges_unless_it_is_internal_and_is_never_a_proxy() {
    let tiered = [Limit::fixed(9, MINUTE).tier("partner"), Limit::fixed(1, MINUTE).tier("*")];
    let app = app(Turnike::builder()
        .global(tiered)
        .tier("partner", ["198.51.100.0/24"])
        .allow(["192.0.2.45", "10.0.0.0/8", "127.0.0.1", "2002:cb00:7101::/48"])
        .trusted_proxies(["203.0.113.7"]));
    for (address, expected) in [
        ("64:ff9b::198.51.100.7", 9),
        ("64:ff9b::192.0.2.45", 2000),
        ("2002:cb00:7101::1", 2000),
        ("64:ff9b::10.0.0.1", 1),
        ("2002:7f00:1::", 1),
    ] {
        assert_eq!(budget(|| app.get("/").from(address)), expected, "{address}");
    }
    assert!(!app.turnike().trusts("64:ff9b::203.0.113.7".parse().unwrap()));
}

#[test]
fn only_cloudfronts_header_always_ends_in_a_port() {
    for (line, expected) in [
        ("203.0.113.7:46532", "203.0.113.7"),
        ("203.0.113.7", "203.0.113.7"),
        ("2001:db8:a:1:2:3:4:5:50210", "2001:db8:a:1:2:3:4:5"),
        ("2001:db8::1:443", "2001:db8::1"),
        ("2001:db8:::443", "2001:db8::"),
        ("[2001:db8::1]:443", "2001:db8::1"),
        ("unknown:443", PROXY),
    ] {
        assert_eq!(client("CloudFront-Viewer-Address", &[line.as_bytes()]), expected, "{line}");
    }
    assert_eq!(client("x-forwarded-for", &[b"2001:db8::1:443"]), "2001:db8::1:443");
    assert_eq!(client("x-forwarded-for", &[b"2001:db8:a:1:2:3:4:5:50210"]), PROXY);
}
