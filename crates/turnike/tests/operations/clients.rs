//! Finding out who is refused, and naming them for a reset.

use futures_util::FutureExt;
use turnike::{Caller, Client, observe::UsageError, testing::TestApp};

use crate::support::file;

/// One request a minute to `/x/{id}`. The key closure `k` reads the header `x-k`.
fn app(per: &str) -> TestApp {
    let policies = format!("[policies]\napi = {{ fixed = '1/1m', per = {per} }}");
    let builder = file(&format!("{policies}\n[routes]\n'/x/{{id}}' = 'api'")).builder();
    let builder = builder.key("k", |req| Some(req.headers().get("x-k")?.to_str().ok()?.into()));
    TestApp::new(builder).unwrap()
}

fn reset(app: &TestApp, client: &str) -> Result<usize, UsageError> {
    app.turnike().reset(&client.parse().unwrap()).now_or_never().unwrap().map(|it| it.len())
}

#[test]
fn a_listed_client_is_freed_by_a_reset_or_marked() {
    let cases = [
        ("'everyone'", "everyone", true),
        ("'route'", "everyone", true),
        ("'param:id'", "param:id=çay", true),
        ("['route', 'param:id']", "param:id=çay", true),
        ("['route', 'caller']", "user:42", true),
        ("'attr:org'", "attr:org=acme", true),
        ("'attr:absent'", "192.0.2.1", true),
        ("['ip', 'header:x-absent']", "192.0.2.1", true),
        ("'header:x-k'", "user:42", false),
        ("'key:k'", "user:42", false),
        ("['caller', 'ip']", "user:42", false),
        ("['attr:org', 'param:id']", "user:42", false),
    ];
    for (per, name, is_resettable) in cases {
        let app = app(per);
        let send = || {
            let caller = Caller::new("42").attr("org", "acme");
            app.get("/x/%C3%87ay").header("x-k", "hunter2").caller(caller).status()
        };
        assert_eq!([send(), send()], [200, 429], "{per}");
        let listed = app.turnike().most_refused(10).remove(0);
        assert_eq!((&*listed.client.to_string(), listed.is_resettable), (name, is_resettable));
        assert!(listed.limit.starts_with("fixed 1m per "), "{listed:?}");
        assert!(!format!("{listed:?}").contains("hunter2"));
        reset(&app, name).unwrap();
        assert_eq!(send() == 200, is_resettable, "{per}");
    }
}

#[test]
fn a_client_that_a_concurrency_limit_refused_is_marked() {
    let app = crate::support::app("[policies]\nglobal = { concurrency = 1 }");
    let _held = app.get("/").response();
    assert_eq!(app.get("/").status(), 429);
    assert!(!app.turnike().most_refused(1)[0].is_resettable);
}

#[test]
fn a_kind_of_client_may_be_in_any_case() {
    for (typed, meant) in [
        ("User:Ada", "user:Ada"),
        ("API-Key:billing", "api-key:billing"),
        ("IP:127.0.0.1", "127.0.0.1"),
        ("ip:2001:db8::/64", "2001:db8::"),
        ("Everyone", "everyone"),
        ("Org:Acme", "attr:Org=Acme"),
    ] {
        assert_eq!(typed.parse::<Client>().unwrap().to_string(), meant);
    }
}

#[test]
fn a_value_that_no_limit_counts_by_is_an_error() {
    for (per, client, cause, help) in [
        ("'caller'", "apikey:hunter2", "attr:apikey", r#"did you mean "api-key"?"#),
        ("'caller'", "org:hunter2", "attr:org", "user:ID"),
        ("'attr:org'", "Org:hunter2", "attr:Org", "count by attr:org"),
        ("'header:x-k'", "header:x-key=hunter2", "header:x-key", "count by header:x-k"),
        ("['ip', 'param:id']", "param:id=hunter2", "param:id", "combines"),
    ] {
        let app = app(per);
        let error = reset(&app, client).unwrap_err();
        let shown = error.to_string();
        assert!(shown.contains(cause) && shown.contains(help), "{shown}");
        assert!(!shown.contains("hunter2"));
        let inspected = app.turnike().inspect(&client.parse().unwrap()).now_or_never();
        assert_eq!(inspected, Some(Err(error)));
    }
    assert_eq!(reset(&app("'attr:org'"), "org:idle"), Ok(0));
}
