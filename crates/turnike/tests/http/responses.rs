//! What the client is told.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;
use turnike::{DAY, HOUR, Headers, Limit, MINUTE, SECOND, Turnike, testing::TestResponse};

use super::support::{app, budget, per_minute, problem, quota, scripted_app, statuses};

const START: u64 = 1_800_000_000;

fn reset(response: &TestResponse) -> u64 {
    response.header("x-ratelimit-reset").unwrap().parse::<u64>().unwrap() - START
}

#[test]
fn an_admitted_response_has_the_quota_and_its_reset_rounded_up() {
    let app = app(per_minute(20_000));
    app.advance(Duration::from_millis(100));
    let response = app.get("/").response();
    assert_eq!((quota(&response), reset(&response)), (Some((20_000, 19_999)), 61));
    assert_eq!(response.header("retry-after"), None);
}

#[test]
fn the_headers_are_for_the_fewest_remaining_and_then_the_latest_reset() {
    let app = app(Turnike::builder().global([
        Limit::fixed(2, SECOND),
        Limit::fixed(3, MINUTE),
        Limit::concurrency(1),
    ]));
    let next = || {
        let response = app.get("/").response();
        (quota(&response).unwrap(), reset(&response))
    };
    assert_eq!(next(), ((2, 1), 1));
    app.advance(SECOND);
    assert_eq!(next(), ((3, 1), 60));
}

#[test]
fn a_buckets_limit_is_its_capacity() {
    let app = app(Turnike::builder().global(Limit::bucket(10, 10 * SECOND).capacity(50)));
    assert_eq!(budget(|| app.get("/")), 50);
    let refused = app.get("/").response();
    assert_eq!(
        (quota(&refused), reset(&refused), refused.header("retry-after")),
        (Some((50, 0)), 1, Some("1"))
    );
}

#[test]
fn a_refusal_says_when_to_retry_and_which_policies_refused() {
    let app = app(per_minute(1)
        .policy("hourly", Limit::sliding(1, HOUR))
        .policy("loose", Limit::fixed(9, DAY))
        .route("/x", ["hourly", "loose"]));
    assert_eq!(app.get("/x").status(), 200);
    app.advance(45 * SECOND);
    assert_eq!(app.get("/").response().header("retry-after"), Some("15"));
    app.advance(Duration::from_millis(1));
    let response = app.get("/x").response();
    assert_eq!(
        (response.status().as_u16(), response.header("retry-after"), reset(&response)),
        (429, Some("3555"), 3600)
    );
    let expected = json!({
        "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
        "title": "Too Many Requests",
        "status": 429,
        "detail": "The rate limit has been reached. Try again later.",
        "retryAfter": 3555,
        "violated-policies": ["global", "hourly"],
    });
    assert_eq!(problem(response), expected);
    app.advance(3555 * SECOND);
    assert_eq!(app.get("/x").status(), 200);
}

#[test]
fn retry_after_is_never_zero() {
    let app = app(Turnike::builder().global(Limit::fixed(1, Duration::from_millis(1))));
    assert_eq!(app.get("/").status(), 200);
    assert_eq!(app.get("/").response().header("retry-after"), Some("1"));
}

#[test]
fn a_concurrency_refusal_suggests_a_second_and_has_no_quota() {
    let app = app(per_minute(10)
        .global(Limit::concurrency(1))
        .headers([Headers::XRateLimit, Headers::Ietf]));
    let _streaming = app.get("/").response();
    let refused = app.get("/").response();
    assert_eq!(
        (refused.header("retry-after"), quota(&refused), refused.header("ratelimit")),
        (Some("1"), None, None)
    );
}

#[test]
fn the_wall_clock_has_no_say() {
    let app = app(Turnike::builder().global(Limit::fixed(2, 10 * SECOND)));
    assert_eq!(budget(|| app.get("/")), 2);
    app.clock().set_wall_time(UNIX_EPOCH + Duration::from_secs(START) - HOUR);
    assert_eq!(app.get("/").response().header("retry-after"), Some("10"));
    app.advance(10 * SECOND);
    assert_eq!(app.get("/").status(), 200);
}

#[test]
fn a_yearly_limit_holds_the_next_day() {
    let app = app(Turnike::builder().global(Limit::sliding(1, 365 * DAY)));
    assert_eq!(app.get("/").status(), 200);
    app.advance(DAY);
    assert_eq!(app.get("/").response().header("retry-after"), Some("31449600"));
}

#[test]
fn the_status_and_the_texts_can_be_changed_and_stay_text() {
    let (title, detail) = ("Çok fazla \"istek\"", "Lütfen\nbekleyin \\ 100%");
    let app = app(Turnike::builder()
        .policy("giriş \"1\"", Limit::fixed(1, MINUTE))
        .route("/", "giriş \"1\"")
        .status(503)
        .title(title)
        .detail(detail)
        .headers([]));
    assert_eq!(quota(&app.get("/").response()), None);
    let response = app.get("/").response();
    assert_eq!(
        (response.status().as_u16(), response.header("retry-after"), quota(&response)),
        (503, Some("60"), None)
    );
    let body = problem(response);
    assert_eq!(
        [&body["status"], &body["title"], &body["detail"], &body["violated-policies"]],
        [&json!(503), &json!(title), &json!(detail), &json!(["giriş \"1\""])]
    );
    let grpc = app.post("/").header("content-type", "application/grpc").response();
    assert_eq!(grpc.header("grpc-message"), Some("L%C3%BCtfen%0Abekleyin \\ 100%25"));
}

#[test]
fn a_grpc_call_is_refused_in_one_block_of_headers() {
    let app = app(per_minute(1));
    assert_eq!(app.get("/").status(), 200);
    let response =
        app.post("/shop.Orders/Create").header("content-type", "application/grpc+proto").response();
    let headers = ["content-type", "grpc-status", "grpc-retry-pushback-ms"]
        .map(|name| response.header(name).unwrap());
    assert_eq!((response.status().as_u16(), headers), (200, ["application/grpc", "8", "60000"]));
    assert_eq!(response.text(), "");
    assert_eq!(app.post("/").header("content-type", "application/grpcx").status(), 429);
}

#[test]
fn a_unary_connect_call_is_refused_with_a_connect_error() {
    let app = app(per_minute(1).detail("Yavaş \"ol\""));
    assert_eq!(app.get("/").status(), 200);
    let post = |content_type| app.post("/shop.Orders/Create").header("content-type", content_type);
    for request in [
        post("application/json").header("connect-protocol-version", "1"),
        post("application/proto"),
        app.get("/shop.Orders/List?encoding=json&connect=v1&message=%7B%7D"),
    ] {
        let response = request.response();
        let headers = ["content-type", "retry-after"].map(|name| response.header(name).unwrap());
        assert_eq!((response.status().as_u16(), headers), (429, ["application/json", "60"]));
        assert_eq!(response.text(), r#"{"code":"resource_exhausted","message":"Yavaş \"ol\""}"#);
    }
    for request in [post("application/json"), app.get("/?reconnect=v1")] {
        assert_eq!(problem(request.response())["status"], 429);
    }
}

#[test]
fn a_connect_stream_is_refused_in_its_last_message() {
    let app = app(per_minute(1).detail("No."));
    assert_eq!(app.get("/").status(), 200);
    for content_type in ["application/connect+proto", "application/connect+json"] {
        let request = app.post("/shop.Orders/Watch").header("connect-protocol-version", "1");
        let response = request.header("content-type", content_type).response();
        assert_eq!(response.status(), 200);
        assert_eq!(response.header("content-type"), Some(content_type));
        let message = r#"{"error":{"code":"resource_exhausted","message":"No."}}"#;
        assert_eq!(response.text(), format!("\x02\0\0\0\x37{message}"));
    }
}

#[test]
fn a_get_is_never_refused_with_a_200_that_a_cache_could_keep() {
    let app = app(per_minute(1));
    assert_eq!(app.get("/").status(), 200);
    let claims = ["application/grpc", "application/grpc-web", "application/connect+json"];
    assert_eq!(statuses(claims.map(|it| app.get("/").header("content-type", it))), [429; 3]);
}

#[test]
fn the_hook_sees_the_request_and_may_replace_the_response() {
    let app = app(per_minute(1).on_rejected(|req, rejection, response| {
        match req.headers().get("accept-language") {
            Some(_) => http::Response::builder()
                .status(418)
                .body(format!("{} {rejection}", req.path()).into())
                .unwrap(),
            None => response,
        }
    }));
    assert_eq!(statuses([app.get("/"), app.get("/")]), [200, 429]);
    let replaced = app.get("/page").header("accept-language", "tr").response();
    assert_eq!(replaced.status(), 418);
    assert_eq!(replaced.text(), "/page global: rate limit reached; retry after 60.0s");
}

#[test]
fn the_apps_own_quota_headers_stay_only_if_they_are_tighter() {
    let app = scripted_app(per_minute(10));
    assert_eq!(
        ["/own/2", "/own/900", "/own/many"].map(|path| quota(&app.get(path).response())),
        [Some((1000, 2)), Some((10, 8)), Some((10, 7))]
    );
}

#[test]
fn the_ietf_fields_list_every_enforced_limit_the_tightest_first() {
    let burst = [
        Limit::bucket(10, 10 * SECOND).capacity(2),
        Limit::concurrency(3),
        Limit::fixed(1, DAY).shadow(),
    ];
    let app = scripted_app(
        per_minute(100).policy("hız", burst).route("/{*rest}", "hız").headers([Headers::Ietf]),
    );
    let fields = |response: TestResponse| {
        ["ratelimit-policy", "ratelimit"].map(|name| response.header(name).map(str::to_owned))
    };
    let [policy, status] = fields(app.get("/status/200").response()).map(Option::unwrap);
    assert_eq!(
        policy,
        r#""h%C4%B1z.1";q=2;w=2, "global";q=100;w=60, "h%C4%B1z.2";q=3;qu="concurrent-requests""#
    );
    assert_eq!(
        status,
        r#""h%C4%B1z.1";a=1;w=1;r=1;t=1, "global";a=99;w=60;r=99;t=60, "h%C4%B1z.2";a=2;r=2"#
    );
    assert_eq!(fields(app.get("/status/302").response()), [None, None]);
    assert_eq!(
        fields(app.get("/status/200").response())[1].as_deref(),
        Some(r#""h%C4%B1z.1";a=0;w=1;r=0;t=1"#)
    );
}
