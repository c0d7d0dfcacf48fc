use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::*;

const RULES: &str = r#"[clients]
allow = ["10.0.0.5"]
[policies]
global = [{ tier = "premium", sliding = "1000/1m" }, { tier = "*", sliding = "100/1m" }]
standard = { sliding = "60/1m" }
reports = { concurrency = 3, per = "everyone" }
[routes]
"/products/{*rest}" = "standard"
"GET /products/export" = "reports"
"GET /products/health" = "exempt"
[tiers]
premium = ["org:acme"]
"#;

#[track_caller]
fn assert_one_line(ran: &Ran, cause: &str) {
    assert_eq!((ran.status, ran.err.lines().count()), (1, 1), "{ran:?}");
    assert_has(&ran.err, cause);
}

#[test]
fn a_failure_to_start_is_one_line() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let serve = |upstream, limit, listen| {
        Site::new().run(&["serve", "--upstream", upstream, "--limit", limit, "--listen", listen])
    };
    let (upstream, any) = ("http://upstream.invalid", "127.0.0.1:0");
    assert_one_line(&serve(upstream, "1/1s", &taken), &format!("cannot listen on {taken}"));
    assert_one_line(&serve(upstream, "1/1s", "8080"), "--listen: this is not a host and a port");
    assert_one_line(&serve(upstream, "100", any), "100/1m");
    assert_one_line(&serve(upstream, "0/1s", any), "from 1");
    assert_one_line(&serve("localhost:3000", "1/1s", any), "http://");
    assert_one_line(&serve("http://upstream.invalid:99999", "1/1s", any), "port");
    assert_one_line(&serve("http://upstream.invalid/api", "1/1s", any), "has a path");
    let with_password = serve("http://ada:hunter2@upstream.invalid", "1/1s", any);
    assert_one_line(&with_password, "password");
    assert!(!with_password.err.contains("hunter2"));

    assert_one_line(&Site::new().run(&["serve", "--config", "absent.toml"]), "absent.toml");
    assert_one_line(&Site::new().run(&["serve", "--upstream", upstream]), "--limit");
    assert_one_line(&Site::with(RULES).run(&["serve"]), "--upstream");
    let needs_secret = Site::with("[serve.jwt]\nsecret_env = \"ABSENT_SECRET\"");
    assert_one_line(
        &needs_secret.run(&["serve", "--upstream", upstream, "--listen", any]),
        "ABSENT_SECRET",
    );
    let (_port, closed) = closed_port();
    assert_one_line(
        &Site::new().run(&["inspect", "user:1", "--admin", &closed.to_string()]),
        "cannot reach",
    );
}

#[test]
fn wrong_usage_is_status_2() {
    for args in [
        &[][..],
        &["serve", "--limit", "1/1s"],
        &["serve", "--limit", "1/1s", "--upstream", "x", "--config", "x"],
        &["explain", "GET"],
    ] {
        assert_eq!(Site::new().run(args).status, 2, "{args:?}");
    }
}

#[test]
fn help_has_examples_and_shells_get_completions() {
    for command in
        [&[][..], &["serve"], &["check"], &["explain"], &["inspect"], &["reset"], &["key", "new"]]
    {
        assert_has(&Site::new().run(&[command, &["--help"]].concat()).out, "Examples:\n  turnike ");
    }
    for shell in ["bash", "zsh", "fish"] {
        assert_has(&Site::new().run(&["completions", shell]).out, "upstream");
    }
}

#[test]
fn check_lists_routes_with_their_limits() {
    let site = Site::with(RULES);
    let ran = site.run(&["check", "--strict"]);
    assert_eq!(ran.status, 0);
    assert_has(&ran.out, "GET /products/export  reports   concurrency 3 per everyone");
    assert_eq!(site.run(&["check", "--json"]).json()["routes"][2]["exempt"], true);
}

#[test]
fn check_points_at_mistakes_in_the_serve_table() {
    let site = Site::with("[serve]\nwrokers = 2\n[serve.timeouts]\nidle = \"75\"");
    let ran = site.run(&["check", "--json"]);
    assert_eq!(ran.status, 1);
    let found = |error: &Value| (error["line"].clone(), error["help"].clone());
    let errors = Vec::from_iter(ran.json()["errors"].as_array().unwrap().iter().map(found));
    assert_eq!(
        errors,
        [
            (json!(2), json!("did you mean \"workers\"?")),
            (json!(4), json!("write \"75s\" for seconds"))
        ]
    );
}

#[test]
fn check_finds_a_proxy_that_is_its_own_upstream() {
    let check = |listen: &str, host: &str| {
        let config =
            format!("[serve]\nlisten = \"{listen}:8080\"\nupstream = \"http://{host}:8080\"");
        Site::with(&config).run(&["check"])
    };
    for (listen, host) in [
        ("127.0.0.1", "127.0.0.1"),
        ("127.0.0.1", "LocalHost"),
        ("127.0.0.1", "0.0.0.0"),
        ("0.0.0.0", "127.0.0.1"),
        ("[::1]", "localhost"),
    ] {
        assert_one_line(&check(listen, host), "own address");
    }
    for (listen, host) in [("0.0.0.0", "app"), ("192.0.2.1", "localhost")] {
        assert_eq!(check(listen, host).status, 0);
    }
}

#[test]
fn serve_and_replay_name_a_bad_limit_alike() {
    for (options, cause) in [
        (&["--limit", "fast"][..], "error: --limit: "),
        (&["--limit", "1/1s", "--limit", "1/999d"], "error: --limit: "),
        (&["--limit", "1/1s", "--trusted-proxy", "lb"], "error: --trusted-proxy: "),
    ] {
        let serve = ["serve", "--upstream", "http://upstream.invalid", "--listen", "127.0.0.1:0"];
        for command in [&serve[..], &["replay"]] {
            assert_one_line(&Site::new().run(&[command, options].concat()), cause);
        }
    }
}

#[test]
fn check_needs_no_secret_and_finds_files_beside_the_config() {
    let site = Site::with(
        "[serve.jwt]\nsecret_env = \"ABSENT_SECRET\"\n[serve.api_keys]\nfile = \"keys.toml\"",
    )
    .file("keys.toml", "");
    let ran =
        Site::new().run(&["check", "--config", site.path().join("turnike.toml").to_str().unwrap()]);
    assert_eq!(ran.status, 0);
    assert_has(&ran.out, "note: the environment variable ABSENT_SECRET is not set");
}

#[test]
fn explain_says_which_rules_win_and_why() {
    let site = Site::with(RULES);
    let explain = |args: &[&str]| site.run(&[&["explain"], args].concat());
    let export = explain(&["get", "/products/export", "--tier", "premium"]).out;
    for part in [
        "\"GET /products/export\" (line 9)",
        "replaces \"/products/{*rest}\"",
        "1000/1m",
        "concurrency 3",
    ] {
        assert_has(&export, part);
    }
    assert!(!export.contains("60/1m"));
    assert_has(&explain(&["GET", "/products/health"]).out, "is exempt");
    assert_has(&explain(&["GET", "/products/1", "--ip", "10.0.0.5"]).out, "is in [clients] allow");
    assert_has(&explain(&["GET", "/products/x/../health"]).out, "different ways");

    let member =
        explain(&["GET", "/other", "--caller", "42", "--attr", "org=acme", "--json"]).json();
    assert_eq!((&member["caller"], &member["tier"]), (&json!("user:42"), &json!("premium")));
    assert_eq!(member["limits"].as_array().unwrap().len(), 1);
}

#[test]
fn the_schema_describes_the_serve_table() {
    let schema = Site::new().run(&["schema"]).json();
    let serve = &schema["properties"]["serve"];
    assert_eq!(serve["additionalProperties"], false);
    assert_eq!(serve["properties"]["timeouts"]["properties"]["idle"]["type"], "string");
    assert!(schema["properties"]["policies"].is_object());
}
