//! Routes in code: those that leave their group's policy, and those that supply a policy's keys.

use axum::{Router, extract::Request, routing::get};
use tower::ServiceExt;
use turnike::{Builder, Client, ConfigError, Limit, MINUTE, Per, Turnike, testing::TestApp};

use crate::support::{at_once, budget, per_minute, statuses, total};

fn around(
    builder: Builder,
    router: impl FnOnce(&Turnike) -> Result<Router, ConfigError>,
) -> TestApp {
    TestApp::around(builder, router).unwrap()
}

pub(crate) fn group_limits() -> Builder {
    per_minute(50).policy("api", Limit::fixed(3, MINUTE)).policy("search", Limit::fixed(5, MINUTE))
}

fn group() -> TestApp {
    let router = |turnike: &Turnike| {
        let limits = turnike.policy_layer("api")?.route("/api/search", "search")?;
        let api = Router::new().fallback("ok").layer(limits.exempt("GET /api/status")?);
        Ok(Router::new().nest("/api", api).layer(turnike.layer()))
    };
    TestApp::around(group_limits(), router).unwrap()
}

pub(crate) fn assert_that_routes_leave_the_group(app: &TestApp) {
    let budgets =
        ["orders", "search", "status"].map(|it| budget(|| app.get(&format!("/api/{it}"))));
    assert_eq!(budgets, [3, 5, 42]);
}

#[test]
fn a_route_replaces_its_groups_policy_or_is_exempt_from_it() {
    assert_that_routes_leave_the_group(&group());
}

#[test]
fn no_spelling_borrows_a_routes_exemption_or_dodges_its_policy() {
    for path in
        ["/api/orders/../status", "/api/status/../orders", "/api/Status", "/api/status.json"]
    {
        let app = group();
        assert_eq!(budget(|| app.get(path)), 3, "{path}");
    }
    let app = group();
    assert_eq!(budget(|| app.post("/api/status")), 3);
    for path in ["/api/SEARCH", "/api/search.json"] {
        let app = group();
        assert_eq!([budget(|| app.get(path)), budget(|| app.get("/api/search"))], [3, 2], "{path}");
    }
}

#[test]
fn a_mistake_in_a_layers_route_is_an_error_and_its_policy_outlives_reloads() {
    let turnike = group_limits().build().unwrap();
    let layer = turnike.policy_layer("api").unwrap().route("/a/{id}", "search").unwrap();
    let error = |pattern, policy| layer.clone().route(pattern, policy).unwrap_err().to_string();
    assert!(error("/b", "serch").contains(r#"did you mean "search""#));
    assert!(error("/A/{other}", "api").contains(r#"conflicts with "/a/{id}""#));
    assert!(error("b", "api").contains('/'));
    let mut config = turnike.config();
    config.policies.remove("search");
    assert!(turnike.reload(config).is_err());
}

/// The table has a route with an `id`, but none for the paths that the layer wraps.
pub(crate) fn once_per(per: impl IntoIterator<Item = Per>) -> Builder {
    Turnike::builder().policy("once", Limit::fixed(1, MINUTE).per(per)).route("/users/{id}", "once")
}

fn with_router(builder: Builder) -> TestApp {
    let router = |turnike: &Turnike| {
        let routes = Router::new()
            .route("/orders/{id}", get("order"))
            .route("/invoices/{id}", get("invoice"))
            .route("/files/{*id}", get("file"));
        Ok(Router::new().nest("/v1", routes.route_layer(turnike.policy_layer("once")?)))
    };
    TestApp::around(builder, router).unwrap()
}

pub(crate) fn assert_that_the_router_supplies_keys(app: fn(Builder) -> TestApp) {
    let sent = |per, paths: &[&str]| {
        let app = app(once_per(per));
        let from = ["203.0.113.7", "203.0.113.8"].into_iter().cycle();
        statuses(
            paths.iter().zip(from).map(|(path, from)| app.get(&format!("/v1/{path}")).from(from)),
        )
    };
    assert_eq!(sent(Per::Route, &["orders/1", "orders/2", "invoices/1"]), [200, 429, 200]);
    let paths = ["orders/1", "invoices/%301", "orders/2", "files/a/b", "files/A/B", "files/a/c"];
    assert_eq!(sent(Per::param("id"), &paths), [200, 429, 200, 200, 429, 200]);
}

#[test]
fn a_policy_layer_counts_by_the_routers_route_and_parameters() {
    assert_that_the_router_supplies_keys(with_router);
}

#[test]
fn a_reset_reaches_the_budgets_of_the_routers_routes() {
    let app = with_router(once_per([Per::Ip, Per::Route]));
    assert_eq!(budget(|| app.get("/v1/orders/1")), 1);
    let reset = at_once(app.turnike().reset(&"192.0.2.1".parse::<Client>().unwrap())).unwrap();
    assert_eq!(
        Vec::from_iter(reset.iter().map(|it| it.route.as_deref())),
        [Some("/v1/orders/{id}")]
    );
    assert_eq!(budget(|| app.get("/v1/orders/2")), 1);
}

#[test]
fn a_shadow_policy_on_a_layers_route_replaces_nothing() {
    let limits = per_minute(3).policy("tried", Limit::fixed(1, MINUTE).shadow());
    let app = around(limits, |turnike| {
        Ok(Router::new().fallback("ok").layer(turnike.layer().route("/s", "tried")?))
    });
    assert_eq!(budget(|| app.get("/s")), 3);
    assert_eq!(total(app.turnike(), |stats| stats.shadow_refused), 2);
}

#[test]
fn the_main_layers_route_takes_the_routers_keys_and_its_refusal_is_given_back() {
    let app = around(once_per(Per::param("id")).global(Limit::fixed(10, MINUTE)), |turnike| {
        let layer = turnike.layer();
        let inner = layer.clone().route("/orders/{id}", "once")?;
        Ok(Router::new()
            .route("/orders/{id}", get("order").layer(inner))
            .fallback("ok")
            .layer(layer))
    });
    assert_eq!(
        statuses(["1", "1", "2"].map(|id| app.get(&format!("/orders/{id}")))),
        [200, 429, 200]
    );
    assert_eq!(budget(|| app.get("/")), 8);
}

#[test]
fn a_parameter_is_the_routers_own_also_where_the_path_was_rewritten() {
    let app = around(once_per(Per::param("id")), |turnike| {
        let orders = Router::new()
            .route("/orders/{id}", get("order"))
            .route_layer(turnike.policy_layer("once")?);
        let without_language = |mut request: Request| {
            *request.uri_mut() = request.uri().path()["/en".len()..].parse().unwrap();
            request
        };
        Ok(Router::new().fallback_service(orders.map_request(without_language)))
    });
    assert_eq!(
        statuses(["/en/orders/1", "/en/orders/2", "/de/orders/2"].map(|it| app.get(it))),
        [200, 200, 429]
    );
}
