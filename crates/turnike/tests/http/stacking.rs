//! Several layers on one request.

use std::net::SocketAddr;

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::StatusCode,
    middleware::{Next, from_fn},
    response::IntoResponse,
    routing::get,
};
use tower::ServiceExt;
use turnike::{Builder, ConfigError, Limit, MINUTE, Per, Turnike, testing::TestApp};

use crate::support::{budget, per_minute, quota, statuses};

fn around(
    builder: Builder,
    router: impl FnOnce(&Turnike) -> Result<Router, ConfigError>,
) -> TestApp {
    TestApp::around(builder, router).unwrap()
}

fn with_front_door(builder: Builder, per_address: u64) -> TestApp {
    let authenticate = |request: Request, next: Next| async move {
        if request.headers().contains_key("authorization") {
            StatusCode::UNAUTHORIZED.into_response()
        } else {
            next.run(request).await
        }
    };
    around(builder.policy("front", Limit::fixed(per_address, MINUTE).per(Per::Ip)), |turnike| {
        Ok(Router::new()
            .fallback("ok")
            .layer(turnike.layer())
            .layer(from_fn(authenticate))
            .layer(turnike.policy_layer("front")?))
    })
}

#[test]
fn a_layer_in_front_of_authentication_limits_the_401s() {
    let app = with_front_door(per_minute(100).exempt("/health").allow(["10.0.0.1"]), 2);
    assert_eq!(
        statuses([(); 3].map(|()| app.get("/").header("authorization", "wrong"))),
        [401, 401, 429]
    );
    assert_eq!(app.get("/health").status(), 200);
    assert_eq!(budget(|| app.get("/").from("10.0.0.1")), 2000);
}

#[test]
fn stacked_layers_send_one_set_of_headers_for_the_tightest_limit() {
    for (inner, outer) in [(3, 100), (100, 3)] {
        let app = with_front_door(per_minute(inner), outer);
        for remaining in [2, 1, 0, 0] {
            let response = app.get("/").response();
            assert_eq!(quota(&response), Some((3, remaining)));
            assert_eq!(response.headers().get_all("x-ratelimit-remaining").iter().count(), 1);
        }
    }
}

#[test]
fn the_full_layer_gives_back_what_a_layer_at_a_route_refuses() {
    let app = around(per_minute(5).policy("strict", Limit::fixed(1, MINUTE)), |turnike| {
        Ok(Router::new()
            .route("/strict", get("ok").layer(turnike.policy_layer("strict")?))
            .fallback("ok")
            .layer(turnike.layer()))
    });
    assert_eq!(
        statuses([(); 9].map(|()| app.get("/strict"))),
        [200, 429, 429, 429, 429, 429, 429, 429, 429]
    );
    assert_eq!(budget(|| app.get("/")), 4);
}

#[test]
fn a_front_layer_keeps_its_charge_so_that_keys_cannot_be_guessed_for_free() {
    let app = with_front_door(per_minute(1), 5);
    assert_eq!(statuses([(); 5].map(|()| app.get("/"))), [200, 429, 429, 429, 429]);
    assert_eq!(app.get("/").caller(turnike::Caller::api_key("guessed")).status(), 429);
}

#[test]
fn a_policy_is_charged_once_however_many_layers_name_it() {
    let builder = per_minute(100)
        .policy("p", Limit::fixed(3, MINUTE))
        .policy("slot", Limit::concurrency(1))
        .route("/x", ["p", "slot"]);
    let app = around(builder, |turnike| {
        let route = get("ok")
            .layer::<_, std::convert::Infallible>(turnike.policy_layer("p")?)
            .layer(turnike.policy_layer("slot")?);
        Ok(Router::new()
            .route("/x", route)
            .layer(turnike.layer())
            .layer(turnike.layer())
            .layer(turnike.policy_layer("global")?))
    });
    assert_eq!(budget(|| app.get("/x")), 3);
    // The policy layer outside kept its charge for the refused one.
    assert_eq!(budget(|| app.get("/y")), 96);
}

#[test]
fn a_layer_at_a_route_limits_only_that_route() {
    let app = around(per_minute(1).policy("p", Limit::fixed(3, MINUTE)), |turnike| {
        Ok(Router::new()
            .route("/x", get("ok").layer(turnike.policy_layer("p")?))
            .route("/y", get("ok")))
    });
    assert_eq!([budget(|| app.get("/x")), budget(|| app.get("/y"))], [3, 2000]);
}

#[test]
fn two_rate_limiters_with_the_same_policy_names_both_count() {
    let inner = per_minute(2).build().unwrap();
    let app = around(per_minute(100), |outer| {
        Ok(Router::new()
            .fallback("ok")
            .layer(inner.layer())
            .layer(outer.layer())
            .layer(outer.layer()))
    });
    assert_eq!(budget(|| app.get("/")), 2);
    assert_eq!(quota(&app.get("/").response()), Some((2, 0)));
}

#[test]
fn one_layer_cloned_onto_nested_routers_charges_once() {
    let app = around(per_minute(1), |turnike| {
        let layer = turnike.layer();
        Ok(Router::new()
            .nest("/api", Router::new().fallback("ok").layer(layer.clone()))
            .layer(layer))
    });
    assert_eq!(statuses([app.get("/api/x"), app.get("/api/x")]), [200, 429]);
}

#[test]
fn a_layer_inside_a_nested_router_sees_the_whole_path() {
    let app = around(
        Turnike::builder().policy("p", Limit::fixed(1, MINUTE)).route("GET /api/login", "p"),
        |turnike| {
            Ok(Router::new()
                .nest("/api", Router::new().route("/login", get("ok")).layer(turnike.layer())))
        },
    );
    assert_eq!(statuses([app.get("/api/login"), app.request("HEAD", "/api/login")]), [200, 429]);
}

#[test]
fn a_request_that_a_handler_makes_to_its_own_router_is_charged() {
    let app = around(per_minute(3), |turnike| {
        let layer = turnike.layer();
        let api = Router::new().fallback("ok").layer(layer.clone());
        let batch = async move |outer: Request| {
            let inner =
                Request::get("/item").extension(*outer.extensions().get::<SocketAddr>().unwrap());
            api.oneshot(inner.body(Body::empty()).unwrap()).await
        };
        Ok(Router::new().route("/batch", get(batch)).layer(layer))
    });
    assert_eq!(statuses([app.get("/batch"), app.get("/batch")]), [200, 429]);
}
