use crate::support::*;

const GLOBAL: &str = "[policies]\nglobal = { sliding = \"100/1m\" }\n";

fn warnings(config: &str) -> Vec<String> {
    let report = Site::with(config).run(&["check", "--json"]).json();
    assert_eq!(report["valid"], true, "{report}");
    report["warnings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["code"].as_str().unwrap().to_owned())
        .collect()
}

fn on_route(pattern: &str, limits: &str) -> Vec<String> {
    warnings(&format!("{GLOBAL}own = {limits}\n[routes]\n\"{pattern}\" = \"own\""))
}

#[test]
fn a_global_limit_must_be_enforced() {
    assert_eq!(warnings("[policies]"), ["no-global-limit"]);
    assert_eq!(
        warnings("[policies]\nglobal = { fixed = \"1/1s\", shadow = true }"),
        ["no-global-limit"]
    );
    assert_eq!(warnings(GLOBAL), [""; 0]);
}

#[test]
fn logins() {
    let cases: [(_, _, &[&str]); 10] = [
        ("POST /api/auth/login", r#"{ fixed = "5/15m", per = "ip" }"#, &[]),
        ("POST /login", r#"{ fixed = "5/15m", refund_on = [302] }"#, &[]),
        ("POST /login", r#"[{ fixed = "5/15m" }, { fixed = "900/1m", per = "everyone" }]"#, &[]),
        ("GET /login", r#"{ fixed = "60/1m" }"#, &[]),
        ("POST /authors", r#"{ fixed = "60/1m" }"#, &[]),
        ("/users/{id}/Sign-In", r#"{ fixed = "60/1m" }"#, &["login-not-strict"]),
        ("POST /oauth/token", r#"{ fixed = "5/15m", shadow = true }"#, &["login-not-strict"]),
        ("POST /forgot-password", "{ concurrency = 1 }", &["login-not-strict"]),
        ("POST /login", r#"{ fixed = "5/15m", per = "everyone" }"#, &["login-shared-bucket"]),
        ("POST /login", r#"{ fixed = "5/15m", refund_on = ["2xx"] }"#, &["login-refunds-200"]),
    ];
    for (pattern, limits, expected) in cases {
        assert_eq!(on_route(pattern, limits), expected, "{pattern} {limits}");
    }
    assert_eq!(
        warnings(&format!("{GLOBAL}[routes]\n\"POST /login\" = \"exempt\"")),
        ["login-not-strict"]
    );
}

#[test]
fn health_routes() {
    for pattern in ["GET /healthz", "/actuator/health/live"] {
        assert_eq!(on_route(pattern, r#"{ fixed = "60/1m" }"#), ["limited-health-route"]);
    }
    assert_eq!(warnings(&format!("{GLOBAL}[routes]\n\"GET /healthz\" = \"exempt\"")), [""; 0]);
}

#[test]
fn keys_that_the_client_chooses() {
    assert_eq!(
        on_route("/a", r#"{ fixed = "9/1m", per = "header:x-api-key" }"#),
        ["client-chosen-key"]
    );
    assert_eq!(
        on_route("/a/{id}", r#"{ fixed = "9/1m", per = ["ip", "param:id"] }"#),
        ["client-chosen-key"]
    );
    assert_eq!(
        on_route("/a/{id}", r#"[{ fixed = "9/1m", per = "param:id" }, { fixed = "90/1m" }]"#),
        [""; 0]
    );
}

#[test]
fn ranges_that_cover_everyone() {
    let with = |clients: &str| warnings(&format!("[clients]\n{clients}\n{GLOBAL}"));
    assert_eq!(with(r#"trusted_proxies = ["0.0.0.0/0"]"#), ["trusts-everyone"]);
    assert_eq!(with(r#"allow = ["::/0", "0.0.0.0/1", "128.0.0.0/1"]"#), ["allows-everyone"; 3]);
    assert_eq!(with(r#"trusted_proxies = ["10.0.0.0/8", "fc00::/7"]"#), [""; 0]);
}

#[test]
fn published_keys_without_an_audience() {
    let with = |keys: &str| warnings(&format!("{GLOBAL}[serve.jwt]\n{keys}"));
    let published = "jwks_url = \"http://issuer.invalid/keys\"\n";
    assert_eq!(with(published), ["jwt-any-audience"]);
    assert_eq!(with(&format!("{published}audience = \"api\"")), [""; 0]);
    assert_eq!(with("secret_env = \"SECRET\""), [""; 0]);
}

#[test]
fn a_warning_has_its_line_and_fails_only_when_strict() {
    let site = Site::with(&format!("{GLOBAL}spare = {{ fixed = \"1/1s\" }}"));
    let ran = site.run(&["check"]);
    assert_has(&ran.out, "warning[unused-policy]: turnike.toml:3: ");
    assert_eq!((ran.status, site.run(&["check", "--strict"]).status), (0, 1));
}
