//! An admitted request allocates nothing of ours.

use std::{convert::Infallible, future::ready, net::SocketAddr};

use http::{HeaderMap, Request, Response};
use tower::{Layer, Service};
use turnike::{Caller, HOUR, Limit, Per, Turnike};

use crate::support::at_once;

#[test]
fn admitting_with_tiers_routes_proxies_headers_and_counts_allocates_nothing() {
    #[derive(Clone)]
    struct User(String);
    let turnike = Turnike::builder()
        .identify(|req| {
            req.extensions()
                .get::<User>()
                .map(|user| Caller::new(&user.0).tier("Premium").attr("org", "acme"))
        })
        .trusted_proxies(["10.1.0.0/16"])
        .allow(["10.0.0.1"])
        .global([Limit::bucket(1_000_000, HOUR).tier("premium"), Limit::fixed(1, HOUR).tier("*")])
        .policy(
            "api",
            [
                Limit::fixed(5000, HOUR).per([Per::attr("org"), Per::param("id")]),
                Limit::fixed(5000, HOUR).per(Per::header("authorization")),
                Limit::fixed(900_000, HOUR).per(Per::Ip).shadow(),
            ],
        )
        .route("GET /api/{id}", "api")
        .build()
        .unwrap();
    // The app's response, with the room that any real one has for a few more headers.
    let inner = tower::service_fn(|request: Request<String>| {
        let mut response = Response::new(());
        *response.headers_mut() = request.into_parts().0.headers;
        ready(Ok::<_, Infallible>(response))
    });
    let mut service = turnike.layer().layer(inner);
    let request = |path| {
        let mut builder = Request::get(path);
        *builder.headers_mut().unwrap() = HeaderMap::with_capacity(12);
        builder
            .header("x-forwarded-for", "203.0.113.7")
            .header("authorization", format!("Bearer {}", "t".repeat(800)))
            .extension(User("u".repeat(36)))
            .extension(SocketAddr::from(([10, 1, 0, 1], 1)))
            .body(String::new())
            .unwrap()
    };
    let mut send = |request| {
        assert!(at_once(service.call(request)).unwrap().headers().contains_key("x-ratelimit-reset"))
    };
    let paths = ["/api/7?page=2", "/API/Seven/", "/api/ada%40example.com", "/elsewhere.json"];
    paths.iter().cycle().take(300).for_each(|&path| send(request(path)));
    let mut requests: Vec<_> = paths.iter().cycle().take(3000).map(|&path| request(path)).collect();
    assert_eq!(
        allocation_counter::measure(|| requests.drain(..).for_each(&mut send)).count_total,
        0
    );
}
