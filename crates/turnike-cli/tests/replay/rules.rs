//! Routes, tiers, queues, refunds and shadows, and what a log cannot tell of them.

use serde_json::json;

use crate::support::{Folder, Hit, global, has_note, hit, log, numbers, policy, replay};

const OUTCOMES: [&str; 4] = ["requests", "admitted", "queued", "refused"];

fn burst(count: usize) -> Vec<Hit> {
    vec![hit("192.0.2.1", 0); count]
}

/// Requests that start and last so many milliseconds.
fn timed(spans: &[(u64, u64)]) -> Vec<Hit> {
    spans.iter().map(|&(at, takes)| Hit { at, takes, ..hit("192.0.2.1", 0) }).collect()
}

#[test]
fn each_policy_reports_its_own_share() {
    let rules = r#"
        [clients]
        allow = ["192.0.2.9"]
        [policies]
        global = { fixed = "4/1m" }
        login = { fixed = "2/1m", per = "ip" }
        idle = { fixed = "1/1m" }
        [routes]
        "POST /login" = "login"
        "/idle" = "idle"
        "/health" = "exempt"
    "#;
    let login = Hit { method: "POST", path: "/LOGIN/", ..hit("192.0.2.1", 0) };
    let health = Hit { path: "/health", ..hit("192.0.2.1", 0) };
    let hits = [vec![login; 5], burst(3), vec![health; 6], vec![hit("192.0.2.9", 0); 7]].concat();
    let report = replay(rules, log(&hits, Hit::combined));
    assert_eq!(numbers(&report, OUTCOMES), [21, 17, 0, 4]);
    assert_eq!(numbers(&report, ["unlimited", "clients", "clients_refused"]), [13, 2, 1]);
    assert_eq!(numbers(policy(&report, "login"), OUTCOMES), [5, 2, 0, 3]);
    assert_eq!(numbers(policy(&report, "global"), OUTCOMES), [8, 4, 0, 1]);
    assert_eq!(numbers(policy(&report, "idle"), OUTCOMES), [0; 4]);
}

#[test]
fn a_logged_request_is_read_in_every_way_that_a_live_one_is() {
    let rules = r#"
        [policies]
        once = { fixed = "1/1m" }
        [routes]
        "DELETE /cart" = "once"
    "#;
    let request = |method, path| Hit { method, path, ..hit("192.0.2.1", 0) };
    let hits = [
        request("DELETE", "/cart"),
        request("POST", "/cart?token=hunter2&_method=DELETE"),
        request("POST", "http://api.test/cart?_method=DELETE"),
        request("DELETE", "/index.php/cart.json"),
        request("POST", "/cart"),
    ];
    let overridden = hits[4].caddy_with(&json!({ "X-Http-Method-Override": ["DELETE"] }));
    for format in [Hit::combined, Hit::caddy, Hit::traefik] {
        let report = replay(rules, log(&hits, format) + &overridden);
        assert_eq!(numbers(&report, OUTCOMES), [6, 2, 0, 4]);
        assert_eq!(report["most_refused"][0]["first_refused_request"], "POST /cart");
    }
}

#[test]
fn json_logs_tell_the_host_and_whether_a_preflight_had_a_body() {
    let line = |host, size| {
        let cors = json!({ "Origin": ["https://a"], "Access-Control-Request-Method": ["POST"] });
        let request = json!({
            "remote_ip": "192.0.2.1", "method": "OPTIONS", "uri": "/", "host": host, "headers": cors,
        });
        format!("{}\n", json!({ "ts": 1_772_323_200, "request": request, "bytes_read": size }))
    };
    let lines = [line("a.test", 0), line("a.test", 3), line("b.test", 3), line("A.test:80", 3)];
    let report = replay(&global(r#"fixed = "1/1m", per = "header:host""#), lines.concat());
    assert_eq!(numbers(policy(&report, "global"), OUTCOMES), [3, 2, 0, 1]);
}

#[test]
fn waiters_are_served_after_the_last_line_or_refused() {
    for (options, expected) in [
        ("queue = 3", [6, 4, 3, 2]),
        (r#"queue = 3, max_wait = "15s""#, [6, 2, 3, 4]),
        (r#"queue = 1, order = "newest-first""#, [6, 2, 5, 4]),
    ] {
        let rules = global(&format!(r#"bucket = "1/10s", {options}"#));
        let report = replay(&rules, log(&burst(6), Hit::combined));
        assert_eq!(numbers(&report, OUTCOMES), expected, "{options}");
    }
    let report = replay(&global(r#"fixed = "1/1s", queue = 1"#), log(&burst(2), Hit::combined));
    assert_eq!(numbers(&report, ["clients_affected", "clients_refused"]), [1, 0]);
}

#[test]
fn a_waiter_holds_its_permit_from_its_turn() {
    // The second runs from 1 s to 2 s, so the third waits 0.4 s and the fourth waits in vain.
    let hits = timed(&[(0, 1000), (500, 1000), (1600, 5000), (2100, 1)]);
    let rules = global(r#"concurrency = 1, queue = 1, max_wait = "2s""#);
    assert_eq!(numbers(&replay(&rules, log(&hits, Hit::traefik)), OUTCOMES), [4, 3, 3, 1]);

    // Waiters for a rate start at 10 s and 20 s, and each has ended when the next starts.
    let rules = r#"[policies]
        global = [{ bucket = "1/10s", queue = 5 }, { concurrency = 1, queue = 5 }]"#;
    let hits = timed(&[(0, 100), (1000, 9000), (2000, 100), (99_000, 100)]);
    assert_eq!(numbers(&replay(rules, log(&hits, Hit::traefik)), OUTCOMES), [4, 4, 2, 0]);
}

#[test]
fn concurrency_without_durations_is_not_guessed() {
    let rules = r#"[policies]
        global = [{ fixed = "2/1s", queue = 9 }, { concurrency = 1 }]"#;
    let report = replay(rules, log(&burst(6), Hit::combined));
    assert_eq!(numbers(&report, OUTCOMES), [6, 6, 4, 0]);
    let limit = &report["policies"][0]["limits"][1];
    assert!(limit["is_judged"] == false && limit["value"] == 1 && limit["peaks"].is_null());
    assert!(has_note(&report, "Concurrency limits were not judged"));
    assert!(has_note(&report, "whole seconds"));
}

#[test]
fn a_later_line_without_a_duration_is_owned_up_to() {
    let lines =
        log(&timed(&[(0, 100)]), Hit::caddy) + &log(&vec![hit("192.0.2.1", 5); 3], Hit::combined);
    let report = replay(&global("concurrency = 1"), &lines);
    let limit = &report["policies"][0]["limits"][0];
    assert!(limit["is_judged"] == false && limit["peaks"].is_null());
    assert!(has_note(&report, "not judged in full (global): 3 requests"));

    let rules = "[policies]\nother = { concurrency = 1 }\n[routes]\n\"/other\" = \"other\"";
    assert_eq!(policy(&replay(rules, &lines), "other")["limits"][0]["is_judged"], true);
}

#[test]
fn refunds_follow_the_logged_status_and_come_at_the_end() {
    let rules = global(r#"fixed = "2/1m", refund_on = [302]"#);
    let hits =
        [302, 302, 302, 401, 302, 401, 302].map(|status| Hit { status, ..hit("192.0.2.1", 0) });
    let report = replay(&rules, log(&hits, Hit::combined));
    assert_eq!(numbers(&report, OUTCOMES), [7, 6, 0, 1]);
    assert_eq!(report["policies"][0]["limits"][0]["peaks"]["max"], 3);

    let mut hits = timed(&[(0, 500), (100, 500), (200, 500), (700, 500)]);
    hits.iter_mut().for_each(|hit| hit.status = 302);
    assert_eq!(numbers(&replay(&rules, log(&hits, Hit::caddy)), OUTCOMES), [4, 3, 0, 1]);
}

#[test]
fn a_shadow_limit_reports_what_it_would_have_refused() {
    let report = replay(&global(r#"fixed = "2/1m", shadow = true"#), log(&burst(5), Hit::combined));
    assert_eq!(report["refused"], 0);
    assert_eq!(report["policies"][0]["limits"][0]["shadow_refused"], 3);
}

#[test]
fn peaks_are_in_permits_of_the_route_s_cost() {
    let rules = global(r#"sliding = "25/1m", weighted = true"#) + "[routes]\n\"/\" = { cost = 10 }";
    let report = replay(&rules, log(&burst(4), Hit::combined));
    assert_eq!(report["refused"], 2);
    assert_eq!(report["policies"][0]["limits"][0]["peaks"]["max"], 40);
}

#[test]
fn tiers_are_said_to_be_unknown_and_can_be_chosen() {
    let rules = r#"[policies]
        global = [{ tier = "premium", fixed = "4/1m" }, { tier = "*", fixed = "1/1m" }]"#;
    let folder = Folder::new(rules).with("log", log(&burst(5), Hit::combined));
    let anonymous = folder.json("log");
    assert!(anonymous["refused"] == 4 && has_note(&anonymous, "Logs do not tell tiers"));
    assert_eq!(folder.json("log --tier Premium")["refused"], 1);
    assert!(folder.error(1, "log --tier premuim").contains("premium"));
}

#[test]
fn a_log_that_shows_only_the_load_balancer_is_pointed_out() {
    let noted = |client| {
        let hits = vec![hit(client, 0); 100];
        has_note(&replay(&global(r#"fixed = "5/1m""#), log(&hits, Hit::combined)), "proxies")
    };
    assert!(noted("10.0.0.7") && !noted("192.0.2.1"));
}
