//! The tower layer, and the types in its signature.

#[cfg(feature = "actix")]
mod actix;
#[cfg(feature = "axum")]
mod axum;
mod body;
mod future;
mod gate;
mod service;
mod upgrade;

#[cfg(feature = "actix")]
pub use self::actix::{ActixBody, ActixMiddleware, ActixService};
pub use self::{
    body::ResponseBody,
    future::ResponseFuture,
    service::{TurnikeLayer, TurnikeService},
};
