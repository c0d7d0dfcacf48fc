//! An API rate limiter: fixed and sliding windows, token buckets and concurrency limits, with
//! queues, tiers and quota headers, as a tower layer for axum, hyper and tonic.
//!
//! ```
//! use axum::{Router, routing::post};
//! use turnike::{Limit, MINUTE, Per, Turnike};
//!
//! let turnike = Turnike::builder()
//!     .global(Limit::sliding(100, MINUTE))
//!     .policy("login", Limit::fixed(5, 15 * MINUTE).per(Per::Ip))
//!     .route("POST /login", "login")
//!     .exempt("GET /health")
//!     .build()?;
//! let app: Router = Router::new().route("/login", post("welcome")).layer(turnike.layer());
//! // Serve it with `into_make_service_with_connect_info::<SocketAddr>()`.
//! # Ok::<(), turnike::ConfigError>(())
//! ```
//!
//! Start at [`Turnike`] for HTTP, at [`Limiter`] for jobs and outbound calls, and at [`testing`]
//! to test your limits without sleeping.

// The groups are layers, lowest first. A module imports from its own layer and from earlier ones.
pub mod config;
#[cfg(feature = "file")]
mod document;
mod error;

// What comes in, and what goes back.
mod request;
mod response;
mod routes;

// A config, checked and laid out for deciding.
mod rules;

// Deciding a request, and what is logged and counted of it.
pub mod decide;
pub mod observe;

// A running `Turnike`.
mod instance;

// The ways in which programs use one.
#[cfg(feature = "file")]
pub mod file;
pub mod layer;
#[cfg(feature = "redis")]
pub mod redis;
pub mod testing;

pub use config::{Config, Headers, Route};
pub use decide::Decision;
pub use error::{ConfigError, Location, Problem};
pub use instance::{Builder, PolicyLimiter, Turnike};
pub use layer::TurnikeLayer;
pub use request::{Caller, Client, RequestHead};
pub use response::Rejection;
pub use turnike_core::{
    Algorithm, AsKey, DAY, HOUR, Limit, LimitError, Limiter, LimiterBuilder, MINUTE, ManualClock,
    OnError, Order, Per, Permit, Quota, Reason, Refusal, Reservation, SECOND, SharedLimiter, Stats,
    Statuses, Usage, WaitTimes, key, store,
};

/// The manual's Rust snippets run as tests.
#[cfg(all(doctest, feature = "prometheus", feature = "redis", feature = "watch"))]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal),+) => {$(
            #[doc = include_str!(concat!("../../../", $path))]
            mod $name {}
        )+};
    }
    pages!(
        readme: "README.md",
        algorithms: "docs/algorithms.md",
        aspnet: "docs/aspnet.md",
        config: "docs/config.md",
        library: "docs/library.md",
        metrics: "docs/metrics.md",
        redis: "docs/redis.md",
        testing: "docs/testing.md"
    );
}
