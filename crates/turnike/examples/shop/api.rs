//! The shop's routes, and the order of its layers.

use std::{convert::Infallible, time::Duration};

use axum::{
    Extension, Json, Router,
    body::Body,
    extract::{Path, Query, State},
    http::{StatusCode, header},
    middleware,
    response::IntoResponse,
    routing::{get, post},
};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tower_http::cors::{Any, CorsLayer};
use turnike::{ConfigError, Turnike};

use super::auth::{Principal, USERS, authenticate};

/// Slow enough for exports to overlap when they are started by hand.
const TIME_PER_ROW: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Serialize)]
struct Product {
    id: u32,
    name: &'static str,
    cents: u32,
}

const PRODUCTS: [Product; 4] = [
    Product { id: 1, name: "black tea", cents: 450 },
    Product { id: 2, name: "tea glass", cents: 300 },
    Product { id: 3, name: "coffee", cents: 900 },
    Product { id: 4, name: "coffee pot", cents: 2400 },
];

pub(crate) fn app(turnike: &Turnike) -> Result<Router, ConfigError> {
    let cors = CorsLayer::new()
        .allow_origin(Any)
        .allow_methods(Any)
        .allow_headers(Any)
        .expose_headers(Any);
    Ok(Router::new()
        .route("/api/auth/login", post(login))
        .route("/api/auth/forgot-password", post(forgot_password))
        .route("/api/account", get(account))
        .route("/api/products", get(Json(PRODUCTS)))
        .route("/api/products/{id}", get(product))
        .route("/api/products/export", get(export))
        .route("/api/products/health", get("ok"))
        .route("/api/webhooks/{source}", post(webhook))
        .route("/api/search", get(search))
        // The last layer runs first. Tiers need to know the caller, so they go inside
        // authentication; a limit per address outside it covers the requests that it turns away;
        // and CORS goes outside all, so that a browser can read a refusal.
        .layer(turnike.layer())
        .layer(middleware::from_fn(authenticate))
        .layer(turnike.policy_layer("per-address")?)
        .layer(cors)
        // Added after the layers, so it is not limited. A real service would keep it private.
        .route("/metrics", get(metrics).with_state(turnike.clone())))
}

#[derive(Deserialize)]
struct Login {
    email: String,
    password: String,
}

async fn login(Json(login): Json<Login>) -> (StatusCode, Json<Value>) {
    match USERS.iter().find(|user| user.email == login.email && user.password == login.password) {
        Some(user) => (StatusCode::OK, Json(json!({ "token": user.token }))),
        None => (StatusCode::UNAUTHORIZED, Json(json!({ "error": "wrong email or password" }))),
    }
}

async fn forgot_password() -> Json<Value> {
    Json(json!({ "message": "if the account exists, a reset link is on its way" }))
}

async fn account(principal: Option<Extension<Principal>>) -> Json<Value> {
    Json(match principal {
        Some(Extension(Principal::User(user))) => json!({ "user": user.email }),
        Some(Extension(Principal::Partner { key_id })) => json!({ "key": key_id }),
        None => json!({ "user": null }),
    })
}

async fn product(Path(id): Path<u32>) -> Result<Json<Product>, StatusCode> {
    PRODUCTS.into_iter().find(|product| product.id == id).map(Json).ok_or(StatusCode::NOT_FOUND)
}

/// The request keeps its concurrency permit until the last row has been sent.
async fn export() -> impl IntoResponse {
    let rows = stream::iter(PRODUCTS).then(|Product { id, name, cents }| async move {
        tokio::time::sleep(TIME_PER_ROW).await;
        Ok::<_, Infallible>(format!("{id},{name},{cents}\n"))
    });
    ([(header::CONTENT_TYPE, "text/csv")], Body::from_stream(rows))
}

async fn webhook(Path(source): Path<String>) -> Json<Value> {
    Json(json!({ "received_from": source }))
}

#[derive(Deserialize)]
struct Search {
    #[serde(default)]
    q: String,
}

async fn search(Query(search): Query<Search>) -> Json<Vec<Product>> {
    Json(PRODUCTS.into_iter().filter(|product| product.name.contains(&search.q)).collect())
}

async fn metrics(State(turnike): State<Turnike>) -> impl IntoResponse {
    turnike.metrics_response()
}
