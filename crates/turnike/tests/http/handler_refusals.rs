//! A `PolicyLimiter` goes through the same steps as a request does.

use std::pin::pin;

use axum::{
    Router,
    extract::State,
    response::{IntoResponse, Response},
    routing::post,
};
use futures_util::FutureExt;
use turnike::{
    Builder, HOUR, Headers, Limit, MINUTE, PolicyLimiter, Rejection, SECOND, Turnike,
    testing::TestApp,
};

use crate::support::{app, at_once, logged, per_minute, quota};

pub(crate) fn with_a_hook() -> Builder {
    per_minute(100).policy("account", Limit::fixed(1, MINUTE)).on_rejected(
        |req, rejection, response| {
            let times_seen = response.headers().get_all("x-seen").iter().count() + 1;
            let policy = rejection.policies().next().unwrap();
            let mut response =
                response.map(|_| format!("{policy} at {} {times_seen}", req.path()).into());
            response.headers_mut().append("x-seen", "yes".parse().unwrap());
            response
        },
    )
}

pub(crate) fn assert_that_the_hook_sees_the_refusal_once(app: &TestApp) {
    assert_eq!(app.post("/login").status(), 200);
    let refused = app.post("/login").response();
    assert_eq!((refused.status().as_u16(), quota(&refused)), (429, Some((1, 0))));
    assert!(refused.header("content-length").is_none_or(|length| length == "19"));
    assert_eq!(refused.text(), "account at /login 1");
}

fn with_login(builder: Builder) -> TestApp {
    async fn login(State(accounts): State<PolicyLimiter>) -> Result<(), Rejection> {
        accounts.try_acquire("ada").await.map(drop)
    }
    let router = |turnike: &Turnike| {
        let login =
            Router::new().route("/login", post(login)).with_state(turnike.limiter("account")?);
        Ok(login.layer(turnike.layer()).layer(turnike.policy_layer("global")?))
    };
    TestApp::around(builder, router).unwrap()
}

#[test]
fn on_rejected_sees_a_handlers_rejection_once() {
    assert_that_the_hook_sees_the_refusal_once(&with_login(with_a_hook()));
}

#[test]
fn a_handlers_rejection_has_the_ietf_fields_and_its_shadow_limits_are_logged() {
    let limits = [Limit::fixed(2, MINUTE), Limit::fixed(1, MINUTE).shadow()];
    let app = with_login(per_minute(100).policy("account", limits).headers([Headers::Ietf]));
    let lines = logged(|| (0..2).for_each(|_| assert_eq!(app.post("/login").status(), 200)));
    assert!(matches!(&lines[..], [only] if only.contains("shadow limit")), "{lines:?}");
    let refused = app.post("/login").response();
    assert_eq!(refused.header("ratelimit-policy"), Some(r#""account.1";q=2;w=60"#));
}

#[test]
fn a_waiter_pays_a_limit_that_a_reload_added() {
    let app = app(Turnike::builder().policy("jobs", Limit::fixed(1, SECOND).queue(1)));
    let jobs = app.turnike().limiter("jobs").unwrap();
    at_once(jobs.acquire("ada")).unwrap();
    let mut waiter = pin!(jobs.acquire("ada"));
    assert!((&mut waiter).now_or_never().is_none());

    let mut config = app.turnike().config();
    config.policies.get_mut("jobs").unwrap().push(Limit::fixed(1, HOUR));
    app.turnike().reload(config).unwrap();
    app.advance(SECOND);
    at_once(waiter).unwrap();
    app.advance(SECOND);
    assert!(at_once(jobs.try_acquire("ada")).is_err());
}

#[test]
fn only_a_route_is_told_to_write_exempt() {
    let turnike = per_minute(1).build().unwrap();
    for error in
        [turnike.policy_layer("exempt").unwrap_err(), turnike.limiter("exemt").unwrap_err()]
    {
        assert_eq!(error.problems()[0].help(), None);
    }
    let error = per_minute(1).route("/", "exemt").build().unwrap_err();
    assert_eq!(error.problems()[0].help(), Some(r#"did you mean "exempt"?"#));
}

#[test]
fn a_page_that_a_handler_makes_from_a_rejection_stays() {
    async fn login(State(accounts): State<PolicyLimiter>) -> Response {
        let (mut head, _) =
            accounts.try_acquire_n("ada", 2).await.unwrap_err().into_response().into_parts();
        head.headers.insert("content-type", "text/html".parse().unwrap());
        Response::from_parts(head, "<p>Slow down</p>".into())
    }
    let router = |turnike: &Turnike| {
        Ok(Router::new()
            .fallback(login)
            .with_state(turnike.limiter("account")?)
            .layer(turnike.layer()))
    };
    let app = TestApp::around(with_a_hook(), router).unwrap();
    assert_eq!(app.post("/login").response().text(), "<p>Slow down</p>");
}
