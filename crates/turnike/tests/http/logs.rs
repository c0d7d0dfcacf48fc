//! What the operator reads.

use http::{Request, Response};
use http_body_util::Full;
use tower::{Layer, ServiceExt};
use turnike::{Builder, Caller, Limit, MINUTE, Per, SECOND, Turnike};

use crate::support::{app, at_once, logged, per_minute};

#[test]
fn a_refusal_is_one_warning_without_secrets() {
    let limit = Limit::fixed(1, MINUTE).per(Per::header("x-api-key"));
    let app = app(Turnike::builder().policy("keys", limit).route("/{*rest}", "keys"));
    let log = logged(|| {
        for _ in 0..2 {
            let request = app
                .post("/a/b;jsessionid=SECRET?token=SECRET")
                .header("x-api-key", "SECRET")
                .header("authorization", "SECRET");
            request.caller(Caller::new("ada\n\u{1b}[31m")).status();
        }
    });
    let expected = concat!(
        " WARN turnike: request refused: rate limit reached; retry after 60.0s address=192.0.2.1 ",
        r#"caller="user:ada\n\u{1b}[31m" method="POST" path="/a/b" policy="keys" key="sha256:0917b13a9091""#
    );
    assert_eq!(log, [expected]);
}

#[test]
fn a_flood_writes_a_bounded_log_that_gives_the_total() {
    let app = app(Turnike::builder().global(Limit::fixed(1, 60 * MINUTE)));
    let log = logged(|| {
        for sent in 0..=100_000 {
            app.get("/").status();
            if sent % 2000 == 1999 {
                app.advance(SECOND);
            }
        }
        app.advance(MINUTE);
    });
    assert!(log.len() < 100, "{} lines", log.len());
    let summarised = log.iter().filter_map(|line| {
        line.split_once("unlogged=")?.1.split(' ').next()?.parse::<usize>().ok()
    });
    assert_eq!(
        summarised.sum::<usize>()
            + log.iter().filter(|line| line.contains("request refused")).count(),
        100_000
    );
    assert!(log.iter().any(|line| line.contains("total=99999")), "{log:#?}");
    // After the flood, each refusal has its line again.
    assert_eq!(logged(|| (0..20).for_each(|_| drop(app.get("/").response()))).len(), 20);
}

#[test]
fn a_shadow_refusal_is_logged_as_such() {
    let app = app(Turnike::builder().global(Limit::fixed(1, MINUTE).shadow()));
    let log = logged(|| (0..2).for_each(|_| assert_eq!(app.get("/").status(), 200)));
    assert!(
        matches!(&log[..], [line] if line.contains("INFO") && line.contains("would have refused")),
        "{log:?}"
    );
}

#[test]
fn the_first_forwarded_header_from_an_untrusted_peer_is_logged() {
    let app = app(per_minute(100));
    let log = logged(|| {
        (0..3).for_each(|_| drop(app.get("/").header("x-forwarded-for", "203.0.113.7").response()))
    });
    assert!(
        matches!(&log[..], [line] if line.contains("trusted_proxies") && line.contains("192.0.2.1")),
        "{log:?}"
    );
}

#[test]
fn a_balancer_that_appends_its_own_address_is_warned_of_once() {
    let warnings = |trusted: &[&str], forwarded: fn(u8) -> String| {
        let app = app(per_minute(1000).trusted_proxies(trusted.iter().copied()));
        logged(|| {
            for n in 0..20 {
                // A health check.
                app.get("/").from("35.191.0.1").status();
                app.get("/").from("35.191.0.1").header("x-forwarded-for", forwarded(n)).status();
            }
        })
    };
    let (peers, through_balancer) = ("35.191.0.0/16", |n| format!("203.0.113.{n},198.51.100.9"));
    let log = warnings(&[peers], through_balancer);
    assert!(
        matches!(&log[..], [line] if line.contains("trusted_proxies") && line.contains("198.51.100.9")),
        "{log:?}"
    );
    assert_eq!(warnings(&[peers, "198.51.100.9"], through_balancer), [""; 0]);
    assert_eq!(warnings(&[peers], |_| "203.0.113.1,198.51.100.9".into()), [""; 0]);
    assert_eq!(warnings(&[peers], |n| format!("203.0.113.{n},198.51.100.{}", n % 2)), [""; 0]);
}

#[test]
fn a_clients_text_needs_no_more_escaping_than_json_gives() {
    let app = app(per_minute(1));
    let request = || app.get("/çay\u{9b}2J\u{202e}").caller(Caller::new("東京\u{7f}\u{2028}"));
    let log = logged(|| assert_eq!([(); 2].map(|()| request().status()), [200, 429]));
    let expected = r#"caller="user:東京%7F%E2%80%A8" method="GET" path="/çay%C2%9B2J%E2%80%AE""#;
    assert!(matches!(&log[..], [line] if line.contains(expected)), "{log:?}");
}

#[test]
fn credentials_that_never_identify_anyone_are_warned_of_once() {
    for (is_ever_identified, warnings) in [(false, 1), (true, 0)] {
        let app = app(per_minute(1000).identify(|_| None));
        if is_ever_identified {
            app.get("/").caller(Caller::new("1")).status();
        }
        let log = logged(|| {
            (0..200).for_each(|_| drop(app.get("/").header("authorization", "Bearer x").response()))
        });
        assert_eq!(
            log.iter().filter(|line| line.contains("after authentication")).count(),
            warnings
        );
    }
}

#[test]
fn a_missing_peer_address_is_a_500_with_the_fix_only_if_a_limit_needs_it() {
    let status = |builder: Builder| {
        let inner = tower::service_fn(|_| async {
            Ok::<_, ()>(Response::new(Full::<bytes::Bytes>::default()))
        });
        at_once(builder.build().unwrap().layer().layer(inner).oneshot(Request::new(String::new())))
            .unwrap()
            .status()
    };
    let log = logged(|| assert_eq!(status(per_minute(1)), 500));
    assert!(
        matches!(&log[..], [line] if line.contains("into_make_service_with_connect_info")),
        "{log:?}"
    );
    assert_eq!(status(per_minute(1).identify(|_| Some(Caller::new("1")))), 200);
    assert_eq!(status(per_minute(1).exempt("/")), 200);
    assert_eq!(
        status(Turnike::builder().global([
            Limit::fixed(1, MINUTE).per(Per::Everyone),
            Limit::fixed(1, MINUTE).shadow()
        ])),
        200
    );
}
