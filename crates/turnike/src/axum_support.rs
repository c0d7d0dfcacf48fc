//! Turnike's types in axum handlers.

use axum::{
    body::Body,
    extract::FromRequestParts,
    response::{IntoResponse, Response},
};
use http::{StatusCode, request::Parts};

use crate::{Decision, Rejection};

impl<S: Sync> FromRequestParts<S> for Decision {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        const MISSING: &str = "no rate limit decision: call `expose_decision()` on Turnike's builder, and add its layer after this route";
        parts.extensions.get().cloned().ok_or((StatusCode::INTERNAL_SERVER_ERROR, MISSING))
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        self.response().map(Body::from)
    }
}
