//! The Prometheus metrics.

use prometheus_client::{encoding::text, registry::Registry};
use turnike::{SECOND, testing::TestApp};

use crate::support::{app, file, per_minute};

#[track_caller]
fn assert_has(app: &TestApp, series: &[&str]) {
    let metrics = app.turnike().metrics();
    for line in series.iter().map(|it| format!("api_rate_limit_{it}")) {
        assert!(metrics.lines().any(|it| it == line), "no {line} in\n{metrics}");
    }
}

#[test]
fn admissions_refusals_and_shadow_refusals_are_counted() {
    let app = app(r#"
        policies.orders = [{ fixed = "3/1m" }, { fixed = "1/1h", shadow = true }]
        routes."/orders/{id}" = "orders"
    "#);
    (0..5).for_each(|n| _ = app.post(&format!("/orders/{n}")).status());
    let series = [
        r#"admitted_total{policy="orders"} 3"#,
        r#"rejected_total{policy="orders",path="/orders/{id}",method="POST"} 2"#,
        r#"shadow_rejected_total{policy="orders",limit="fixed 1h per caller"} 2"#,
        r#"tracked_keys{policy="orders",limit="fixed 1m per caller"} 1"#,
    ];
    assert_has(&app, &series);
}

#[test]
fn queues_and_permits_are_measured() {
    let app = app(r#"policies.global = { concurrency = 1, queue = 2, per = "ip" }"#);
    let labels = r#"policy="global",limit="concurrency per ip""#;
    let (held, waiting) = (app.get("/").response(), app.get("/").send());
    assert_has(&app, &[&format!("queue_length{{{labels}}} 1")]);
    assert_has(&app, &[&format!("permits_in_use{{{labels}}} 1")]);
    app.advance(2 * SECOND);
    drop(held);
    drop(waiting.response());
    let series = [
        format!("queue_length{{{labels}}} 0"),
        format!("permits_in_use{{{labels}}} 0"),
        format!("queue_wait_seconds_sum{{{labels}}} 2.0"),
        format!(r#"queue_wait_seconds_bucket{{{labels},le="1"}} 0"#),
        format!(r#"queue_wait_seconds_bucket{{{labels},le="2.5"}} 1"#),
        format!(r#"queue_wait_seconds_bucket{{{labels},le="+Inf"}} 1"#),
    ];
    assert_has(&app, &series.each_ref().map(String::as_str));
}

#[test]
fn overflow_is_counted() {
    let app = app(&(per_minute(9) + "[store]\nmax_keys = 1"));
    (1..=3).for_each(|n| _ = app.get("/").from(&format!("192.0.2.{n}")).status());
    assert_has(&app, &[r#"overflow_total{policy="global",limit="fixed 1m per caller"} 2"#]);
}

#[test]
fn reloads_are_counted_and_keep_the_series() {
    let app = app(&per_minute(1));
    assert_eq!([(); 2].map(|()| app.get("/").status()), [200, 429]);
    app.turnike().reload_from(&file(&per_minute(0))).unwrap_err();
    assert_has(&app, &[r#"reloads_total{result="failure"} 1"#, "last_reload_successful 0"]);
    app.turnike().reload_from(&file(&per_minute(2))).unwrap();
    assert_has(&app, &[r#"reloads_total{result="success"} 1"#, "last_reload_successful 1"]);
    assert_has(&app, &[r#"rejected_total{policy="global",path="*",method="GET"} 1"#]);
    assert!(!app.turnike().metrics().contains("store_"));
}

#[test]
fn label_values_are_escaped() {
    let app = app(r#"policies.'a"b\ş' = { fixed = "1/1m" }"#);
    assert_has(&app, &[r#"admitted_total{policy="a\"b\\ş"} 0"#]);
}

#[test]
fn invented_paths_and_methods_add_no_series() {
    let app = app(&(per_minute(1) + "[routes]\n\"/items/{id}\" = []"));
    let send = |numbers: std::ops::Range<u32>| {
        for n in numbers {
            let path = if n % 2 == 0 { format!("/items/{n}") } else { format!("/other{n}") };
            _ = app.request(&format!("M{n}"), &path).status();
        }
        let metrics = app.turnike().metrics();
        metrics.lines().map(|it| it.rsplit_once(' ').unwrap().0.to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(send(0..3), send(3..100_003));
    let refusals = |it: &turnike::observe::PolicyStatistics| it.refused_total();
    assert_eq!(app.turnike().statistics().policies.iter().map(refusals).sum::<u64>(), 100_002);
}

#[test]
fn the_collector_serves_an_apps_registry_and_the_response_has_its_type() {
    let app = app(&per_minute(1));
    let mut registry = Registry::default();
    registry.register_collector(app.turnike().collector());
    assert_eq!(app.get("/").status(), 200);
    let mut open_metrics = String::new();
    text::encode(&mut open_metrics, &registry).unwrap();
    assert!(open_metrics.contains("api_rate_limit_admitted_total{policy=\"global\"} 1\n"));
    let response = app.turnike().metrics_response();
    assert_eq!(response.headers()["content-type"], "text/plain; version=0.0.4; charset=utf-8");
}
