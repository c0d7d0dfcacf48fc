//! The tower layer's scenarios again, through the actix-web middleware.

#![allow(clippy::duplicate_mod, reason = "the same tests, with another `support`")]

#[path = "addresses.rs"]
mod addresses;
#[path = "costs.rs"]
mod costs;
#[path = "keys.rs"]
mod keys;
#[path = "paths.rs"]
mod paths;
#[path = "queues.rs"]
mod queues;
#[path = "responses.rs"]
mod responses;
#[path = "routes.rs"]
mod routes;
#[path = "tiers.rs"]
mod tiers;

use std::{convert::Infallible, net::SocketAddr, rc::Rc};

use actix_web::{
    App, HttpMessage, HttpResponse, HttpServer,
    body::MessageBody,
    dev::{Service, ServiceFactory, ServiceRequest, ServiceResponse},
    http::StatusCode,
    test::{TestRequest, init_service},
    web,
};
use futures_util::{TryStreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use send_wrapper::SendWrapper;
use tokio::io::AsyncWriteExt;
use turnike::{
    Builder, Caller, ConfigError, Decision, Limit, MINUTE, PolicyLimiter, Rejection, Turnike,
    testing::TestApp,
};

use crate::support::{
    VerifiedKey, at_once, budget, eventually, get, per_minute, quota, statuses, total,
};

mod support {
    use super::*;
    pub(super) use crate::support::*;

    pub(super) fn app(builder: Builder) -> TestApp {
        around(builder, |turnike| {
            Ok(App::new()
                .default_service(web::to(async || "ok"))
                .wrap(turnike.actix().reading::<VerifiedKey>()))
        })
    }

    pub(super) fn scripted_app(builder: Builder) -> TestApp {
        let status = async |status: web::Path<u16>| {
            HttpResponse::new(StatusCode::from_u16(*status).unwrap())
        };
        let settle = async |decision: Decision, cost: web::Path<u64>| {
            decision.settle(*cost);
            "settled"
        };
        let own = async |remaining: web::Path<String>| {
            HttpResponse::Ok()
                .insert_header(("x-ratelimit-limit", "1000"))
                .insert_header(("x-ratelimit-remaining", remaining.as_str()))
                .finish()
        };
        around(builder, |turnike| {
            Ok(App::new()
                .route("/status/{status}", web::to(status))
                .route("/settle/{cost}", web::to(settle))
                .route("/own/{remaining}", web::to(own))
                .route("/never", web::to(std::future::pending::<&str>))
                .wrap(turnike.actix()))
        })
    }
}

/// Presents an actix-web app to the test kit as a tower service.
fn around<T, B>(
    builder: Builder,
    app: impl FnOnce(&Turnike) -> Result<App<T>, ConfigError>,
) -> TestApp
where
    T: ServiceFactory<
            ServiceRequest,
            Config = (),
            Response = ServiceResponse<B>,
            Error = actix_web::Error,
            InitError = (),
        > + 'static,
    B: MessageBody + 'static,
{
    let bridge = |turnike: &Turnike| {
        let service = SendWrapper::new(Rc::new(at_once(init_service(app(turnike)?))));
        Ok(tower::service_fn(move |request: Request<_>| {
            let mut theirs = TestRequest::with_uri(&request.uri().to_string())
                .method(request.method().as_str().parse().unwrap());
            for (name, value) in request.headers() {
                theirs = theirs.append_header((name.as_str(), value.as_bytes()));
            }
            let theirs =
                theirs.peer_addr(*request.extensions().get::<SocketAddr>().unwrap()).to_request();
            request
                .extensions()
                .get::<Caller<'static>>()
                .map(|it| theirs.extensions_mut().insert(it.clone()));
            request
                .extensions()
                .get::<VerifiedKey>()
                .map(|it| theirs.extensions_mut().insert(it.clone()));
            let response = service.call(theirs);
            SendWrapper::new(async move {
                let response = response.await.unwrap();
                let ours = Response::builder().status(response.status().as_u16());
                let ours = response
                    .headers()
                    .iter()
                    .fold(ours, |ours, (name, value)| ours.header(name.as_str(), value.as_bytes()));
                let mut body = Box::pin(response.into_body().boxed());
                let frames = stream::poll_fn(move |cx| body.as_mut().poll_next(cx))
                    .map_ok(Frame::data)
                    .map_err(|error| error.to_string());
                Ok::<_, Infallible>(ours.body(StreamBody::new(SendWrapper::new(frames))).unwrap())
            })
        }))
    };
    TestApp::around(builder, bridge).unwrap()
}

#[test]
fn stacked_middleware_charges_once_and_gives_back_and_handlers_use_policies() {
    let login = async |accounts: web::Data<PolicyLimiter>| -> Result<&str, Rejection> {
        accounts.try_acquire("ada").await.map(|_| "ok")
    };
    let builder = per_minute(10)
        .policy("strict", Limit::fixed(2, MINUTE))
        .policy("account", Limit::fixed(1, MINUTE));
    let app = around(builder, |turnike| {
        Ok(App::new()
            .app_data(web::Data::new(turnike.limiter("account")?))
            .service(
                web::resource("/strict")
                    .to(async || "ok")
                    .wrap(turnike.actix_policy("strict")?)
                    .wrap(turnike.actix()),
            )
            .route("/login", web::to(login))
            .wrap(turnike.actix()))
    });
    assert_eq!(statuses([(); 4].map(|()| app.get("/strict"))), [200, 200, 429, 429]);
    assert_eq!(
        [(); 2].map(|()| quota(&app.get("/login").response())),
        [Some((10, 7)), Some((1, 0))]
    );
    assert_eq!(budget(|| app.get("/")), 6);
}

#[tokio::test]
async fn a_real_servers_workers_share_permits_and_free_those_of_clients_that_leave() {
    let turnike = Turnike::builder().global(Limit::concurrency(1).queue(1)).build().unwrap();
    let shared = turnike.clone();
    let endless = async || {
        HttpResponse::Ok().streaming(stream::pending::<Result<bytes::Bytes, Infallible>>())
    };
    let server =
        HttpServer::new(move || App::new().default_service(web::to(endless)).wrap(shared.actix()));
    let server = server
        .workers(2)
        .h1_allow_half_closed(false)
        .disable_signals()
        .bind("127.0.0.1:0")
        .unwrap();
    let (address, server) = (server.addrs()[0], server.run());
    let handle = server.handle();
    tokio::spawn(server);

    let running = get(address, "/").await;
    let mut leaver = tokio::net::TcpStream::connect(address).await.unwrap();
    leaver.write_all(b"GET / HTTP/1.1\r\nhost: test\r\n\r\n").await.unwrap();
    eventually("it waits", || total(&turnike, |stats| stats.waiting) == 1).await;
    assert_eq!(get(address, "/").await.status(), 429);
    drop(leaver);
    eventually("it leaves", || total(&turnike, |stats| stats.waiting) == 0).await;
    drop(running);
    eventually("the permit returns", || total(&turnike, |stats| stats.in_use) == 0).await;
    handle.stop(false).await;
}

#[test]
fn on_rejected_sees_a_handlers_rejection_once() {
    let login =
        async |accounts: web::Data<PolicyLimiter>| accounts.try_acquire("ada").await.map(|_| "ok");
    let app = around(crate::handler_refusals::with_a_hook(), |turnike| {
        Ok(App::new()
            .app_data(web::Data::new(turnike.limiter("account")?))
            .route("/login", web::post().to(login))
            .wrap(turnike.actix())
            .wrap(turnike.actix_policy("global")?))
    });
    crate::handler_refusals::assert_that_the_hook_sees_the_refusal_once(&app);
}

#[test]
fn a_route_replaces_its_scopes_policy_or_is_exempt_from_it() {
    let app = around(crate::layer_routes::group_limits(), |turnike| {
        let limits =
            turnike.actix_policy("api")?.route("/api/search", "search")?.exempt("/api/status")?;
        let api = web::scope("/api").default_service(web::to(async || "ok")).wrap(limits);
        Ok(App::new().service(api).wrap(turnike.actix()))
    });
    crate::layer_routes::assert_that_routes_leave_the_group(&app);
}

#[test]
fn a_policy_counts_by_the_routers_route_and_parameters() {
    crate::layer_routes::assert_that_the_router_supplies_keys(|builder| {
        around(builder, |turnike| {
            let routes = ["/orders/{id}", "/invoices/{id}", "/files/{id:.*}"].into_iter();
            let scope =
                routes.fold(web::scope("/v1"), |scope, it| scope.route(it, web::to(async || "ok")));
            Ok(App::new().service(scope.wrap(turnike.actix_policy("once")?)))
        })
    });
}

#[test]
fn the_routers_parameters_count_in_every_form_and_spelling() {
    let app = around(crate::layer_routes::once_per(turnike::Per::param("id")), |turnike| {
        let routes = ["/orders/{id:[^/]+}", "/images/{id}.{kind}", "/files/{id:.+}"].into_iter();
        let scope =
            routes.fold(web::scope("/v1"), |scope, it| scope.route(it, web::to(async || "ok")));
        Ok(App::new().service(scope.wrap(turnike.actix_policy("once")?)))
    });
    let paths = ["orders/1", "%6Frders/1", "images/1.png", "files/a/1", "files/a/2"];
    let from =
        |(client, path)| app.get(&format!("/v1/{path}")).from(&format!("203.0.113.{client}"));
    assert_eq!(statuses(paths.into_iter().enumerate().map(from)), [200, 429, 429, 200, 200]);
}
