//! Buffers, concurrency limits and tasks inside the layer. Tokio's time is paused, so a stuck
//! request times out without a sleep.

use std::{convert::Infallible, fmt::Debug, net::SocketAddr, pin::pin};

use axum::{
    Router,
    body::Body,
    extract::Request,
    middleware::{Next, from_fn},
    response::Response,
};
use tower::{Layer, Service, ServiceExt, buffer::Buffer, limit::ConcurrencyLimit, service_fn};
use turnike::{Limit, ManualClock, SECOND, Turnike, layer::TurnikeService, testing::TestApp};

use crate::support::{per_minute, quota};

fn from(client: u8) -> Request {
    Request::builder()
        .extension(SocketAddr::from(([203, 0, 113, client], 1)))
        .body(Body::empty())
        .unwrap()
}

async fn ok(_: Request) -> Result<Response, Infallible> {
    Ok(Response::default())
}

async fn soon<F: Future>(future: F) -> F::Output {
    tokio::time::timeout(SECOND, future).await.expect("the request is stuck")
}

/// `inner` has room for one request.
async fn assert_that_only_admitted_requests_take_room<S>(inner: S)
where
    S: Service<Request, Response = Response, Error: Debug> + Clone,
{
    let clock = ManualClock::new();
    let limits = Turnike::builder().global(Limit::fixed(1, SECOND).queue(1)).clock(clock.clone());
    let mut service = limits.build().unwrap().layer().layer(inner);
    let fresh = service.clone();
    let status = async |client| soon(fresh.clone().oneshot(from(client))).await.unwrap().status();
    assert_eq!(status(1).await, 200);

    // The service outlives these calls, as that of a connection does.
    let mut waiter = pin!(soon(service.ready()).await.unwrap().call(from(1)));
    assert!(futures_util::FutureExt::now_or_never(&mut waiter).is_none());
    assert_eq!(status(2).await, 200, "while a request waits");
    let refused = soon(service.ready()).await.unwrap().call(from(1)).await.unwrap();
    assert_eq!(refused.status(), 429);
    assert_eq!(status(3).await, 200, "after a refusal");
    clock.advance(SECOND);
    assert_eq!(soon(waiter).await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_or_refused_request_holds_none_of_the_inner_services_capacity() {
    assert_that_only_admitted_requests_take_room(ConcurrencyLimit::new(service_fn(ok), 1)).await;
    assert_that_only_admitted_requests_take_room(Buffer::new(service_fn(ok), 1)).await;
}

#[tokio::test(start_paused = true)]
async fn a_layer_and_its_clone_in_different_tasks_charge_once() {
    fn buffered(inner: TurnikeService<Router>) -> Router {
        let buffer = Buffer::new(inner, 8).map_err(|error| -> Infallible { panic!("{error}") });
        Router::new().fallback_service(buffer)
    }
    fn spawned(inner: TurnikeService<Router>) -> Router {
        let spawn =
            async |request: Request, next: Next| tokio::spawn(next.run(request)).await.unwrap();
        Router::new().fallback_service(inner).layer(from_fn(spawn))
    }
    for between in [buffered, spawned] {
        let app = TestApp::around(per_minute(10), |turnike| {
            let layer = turnike.layer();
            Ok(layer.layer(between(layer.layer(Router::new().fallback("ok")))))
        })
        .unwrap();
        assert_eq!(quota(&soon(app.get("/").send()).await), Some((10, 9)));
    }
}

#[test]
fn a_request_made_from_a_copy_of_anothers_extensions_is_charged() {
    let app = TestApp::around(per_minute(10), |turnike| {
        let layer = turnike.layer();
        let api = Router::new().fallback("ok").layer(layer.clone());
        let batch = async move |outer: Request| {
            let mut inner = Request::default();
            *inner.extensions_mut() = outer.extensions().clone();
            api.oneshot(inner as Request).await
        };
        Ok(Router::new().fallback(batch).layer(layer))
    });
    assert_eq!(quota(&app.unwrap().get("/").response()), Some((10, 8)));
}

#[test]
fn a_request_that_waits_in_an_inner_layer_still_pays_each_policy_once() {
    let limits =
        per_minute(10).policy("paced", Limit::fixed(1, SECOND).queue(1)).route("/", "paced");
    let app = TestApp::around(limits, |turnike| {
        let inner = Router::new().fallback("ok").layer(turnike.layer()).layer(turnike.layer());
        Ok(inner.layer(turnike.policy_layer("global")?))
    })
    .unwrap();
    assert_eq!(app.get("/").status(), 200);
    let mut waiter = app.get("/").send();
    assert!(waiter.is_waiting());
    app.advance(SECOND);
    assert_eq!(waiter.response().status(), 200);
    assert_eq!(quota(&app.get("/other").response()), Some((10, 7)));
}
