//! Turnike's types in axum handlers.

use ::axum::{
    body::Body,
    extract::FromRequestParts,
    response::{IntoResponse, Response},
};
use http::{StatusCode, request::Parts};

use super::gate::handler_response;
use crate::{Decision, Rejection};

impl<S: Sync> FromRequestParts<S> for Decision {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        parts.extensions.get().cloned().ok_or((StatusCode::INTERNAL_SERVER_ERROR, Self::MISSING))
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        handler_response(self).map(Body::from)
    }
}
