//! The command line, and the report that a terminal gets.

use std::net::TcpListener;

use serde_json::Value;

use crate::support::{Folder, Hit, global, gzip, hit, log};

fn lines() -> String {
    log(&[vec![hit("192.0.2.1", 0); 1200], vec![hit("192.0.2.2", 90)]].concat(), Hit::combined)
}

#[test]
fn the_text_report_of_a_limit_without_a_file() {
    let folder = Folder::new("not even TOML").with("log", lines());
    assert_eq!(
        folder.text("--limit 100/1m log"),
        "\
1,201 requests from 2 clients, 2026-03-01 00:00:00 to 2026-03-01 00:01:30 UTC
  101 admitted, 0 queued, 1,100 refused (91.6%)
  1 of 2 clients affected (50.0%)

Policy global: 1,201 requests
  101 admitted, 0 queued, 1,100 refused (91.6%)
  1 of 2 clients affected (50.0%)
  sliding 100/1m per caller: 1 of 2 clients went over
    smallest limit that leaves 99% of clients untouched: 1,200; 99.9%: 1,200; all: 1,200
  most refused   refused  requests  first refusal
    192.0.2.1      1,100     1,200  2026-03-01 00:00:00  GET /

Notes
  - Logs hold no verified identity, so each address counted as one caller.
"
    );
}

#[test]
fn limits_and_proxies_can_be_given_as_options() {
    let line = hit("10.0.0.1", 0).combined().replace('\n', " \"192.0.2.7\"\n");
    let folder = Folder::new("").with("log", line.repeat(9));
    let report = folder.json("--limit 8/1s --limit 5/1h --trusted-proxy 10.0.0.0/8 log");
    assert_eq!(report["refused"], 4);
    assert_eq!(report["most_refused"][0]["client"], "192.0.2.7");
}

#[test]
fn standard_input_is_read_plain_or_in_gzip() {
    let folder = Folder::new(&global(r#"fixed = "200/1m""#));
    for (args, input) in [("--json", lines().into_bytes()), ("--json -", gzip(&lines()))] {
        let report: Value = serde_json::from_slice(&folder.pipe(args, &input).stdout).unwrap();
        assert_eq!(report["refused"], 1000);
    }
}

#[test]
fn the_file_s_store_and_secrets_are_not_needed() {
    let redis = TcpListener::bind("127.0.0.1:0").unwrap();
    redis.set_nonblocking(true).unwrap();
    for section in [
        format!(
            "[store]\nredis = \"redis://{}\"\non_error = \"deny\"",
            redis.local_addr().unwrap()
        ),
        "[store]\nredis_env = \"NOT_SET\"\n[serve.jwt]\nsecret_env = \"NOT_SET\"".to_owned(),
    ] {
        let folder = Folder::new(&(global(r#"fixed = "200/1m""#) + &section)).with("log", lines());
        assert_eq!(folder.json("log")["refused"], 1000);
    }
    assert!(redis.accept().is_err());
}

#[test]
fn mistakes_are_named() {
    let folder = Folder::new(&global(r#"fixed = "0/1m""#)).with("log", lines());
    assert!(folder.error(1, "log").contains("turnike.toml"));
    assert!(folder.error(1, "--config other.toml log").contains("other.toml"));
    assert!(folder.error(1, "--limit 5/1m missing.log").contains("cannot read missing.log"));
    assert!(folder.error(1, "--limit fast log").contains("--limit"));
    assert!(folder.error(2, "--limit 5/1m --config turnike.toml log").contains("--config"));
    assert!(folder.error(2, "--limit 5/1m --reorder soon log").contains("--reorder"));
}

#[test]
fn a_page_replaces_an_earlier_page_and_never_a_log() {
    let folder = Folder::new("").with("log", lines()).with("log.1", lines());
    assert!(folder.error(1, "--limit 5/1m --html log log.1").contains("would overwrite log"));
    assert_eq!(folder.read("log"), lines());
    for limit in ["5/1m", "7/1m"] {
        folder.text(&format!("--limit {limit} --html out.html log"));
        assert!(folder.read("out.html").contains(&format!("sliding {limit}")));
    }
}

#[test]
fn a_page_that_cannot_be_written_loses_no_report() {
    let folder = Folder::new("").with("log", lines());
    let output = folder.pipe("--limit 5/1m --html nowhere/out.html log", b"");
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stdout.starts_with(b"1,201 requests"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write nowhere/out.html"));
}
