//! What handlers can read and use.

use axum::{
    Router,
    extract::{Path, State},
    routing::get,
};
use turnike::{
    Caller, Decision, Limit, MINUTE, PolicyLimiter, Rejection, SECOND, Turnike, testing::TestApp,
};

use crate::support::{app, at_once, per_minute, problem, quota, statuses};

async fn describe(decision: Decision) -> String {
    let remaining = decision.quota().map(|quota| quota.remaining());
    format!(
        "{:?} {:?} {} {remaining:?}",
        decision.address().unwrap(),
        decision.caller(),
        decision.tier()
    )
}

fn describing(builder: turnike::Builder) -> TestApp {
    TestApp::around(builder, |turnike| Ok(Router::new().fallback(describe).layer(turnike.layer())))
        .unwrap()
}

#[test]
fn a_handler_reads_the_decision_also_where_nothing_is_limited() {
    let app = describing(
        per_minute(5).trusted_proxies(["192.0.2.1"]).exempt("/health").expose_decision(),
    );
    let request =
        app.get("/").header("x-forwarded-for", "203.0.113.7").caller(Caller::api_key("billing"));
    assert_eq!(request.response().text(), r#"203.0.113.7 Some("billing") api-key Some(4)"#);
    assert_eq!(app.get("/health").response().text(), "192.0.2.1 None anonymous None");
}

#[test]
fn without_opting_in_the_extractor_says_what_to_do() {
    let response = describing(per_minute(5)).get("/").response();
    assert_eq!(response.status(), 500);
    assert!(response.text().contains("expose_decision"));
}

#[test]
fn a_handler_limits_by_a_key_of_its_own() {
    async fn login(
        State(accounts): State<PolicyLimiter>,
        Path(account): Path<String>,
    ) -> Result<(), Rejection> {
        accounts.try_acquire(&account).await.map(drop)
    }
    let app = TestApp::around(
        per_minute(5).policy("per-account", Limit::fixed(2, 15 * MINUTE)),
        |turnike| {
            Ok(Router::new()
                .route("/{account}", get(login))
                .with_state(turnike.limiter("per-account")?)
                .layer(turnike.layer()))
        },
    )
    .unwrap();
    assert_eq!(
        statuses([app.get("/ada"), app.get("/ada").from("192.0.2.2"), app.get("/bob")]),
        [200; 3]
    );
    let refused = app.get("/ada").response();
    assert_eq!((quota(&refused), refused.header("retry-after")), (Some((2, 0)), Some("900")));
    assert_eq!(problem(refused)["violated-policies"][0], "per-account");
    // The attempt did reach the handler, so the address has paid for it.
    assert_eq!(quota(&app.get("/eve").response()), Some((5, 1)));
}

#[test]
fn a_policy_limiter_has_tiers_costs_and_queues() {
    let limits =
        [Limit::fixed(10, SECOND).tier("premium"), Limit::fixed(3, SECOND).tier("*").queue(3)];
    let app = app(Turnike::builder().policy("jobs", limits));
    let jobs = app.turnike().limiter("jobs").unwrap();
    assert_eq!(
        at_once(jobs.tier("Premium").try_acquire_n("a", 4)).unwrap().quota().unwrap().remaining(),
        6
    );
    at_once(jobs.reserve("a", 3)).unwrap().settle(2);
    assert!(at_once(jobs.try_acquire("a")).is_ok());
    let mut waiting = Box::pin(jobs.acquire("a"));
    assert!(futures_util::FutureExt::now_or_never(&mut waiting).is_none());
    app.advance(SECOND);
    assert!(at_once(waiting).is_ok());
}

#[test]
fn a_cost_can_be_settled_after_the_client_has_gone() {
    let (sender, receiver) = std::sync::mpsc::channel();
    let keep = move |decision: Decision| async move { sender.send(decision).unwrap() };
    let router = Router::new().route("/", get(keep));
    let app = TestApp::around(
        Turnike::builder().global(Limit::fixed(100, MINUTE).weighted()).expose_decision(),
        |turnike| Ok(router.layer(turnike.layer())),
    )
    .unwrap();
    drop(app.get("/").response());
    let decision = receiver.recv().unwrap();
    decision.settle(60);
    decision.settle(99);
    assert_eq!(quota(&app.get("/").response()), Some((100, 39)));
}
