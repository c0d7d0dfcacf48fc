//! CORS headers let pages on other origins read refusals and quota headers.

use http::{HeaderMap, HeaderValue, header};

use crate::settings::CorsOrigin;

const EXPOSED: HeaderValue = HeaderValue::from_static(
    "retry-after, x-ratelimit-limit, x-ratelimit-remaining, x-ratelimit-reset, ratelimit, ratelimit-policy",
);

/// A refused gRPC-Web call has its status in these headers.
const EXPOSED_FOR_GRPC: HeaderValue =
    HeaderValue::from_static("grpc-status, grpc-message, grpc-retry-pushback-ms");

#[derive(Debug)]
pub(crate) enum AllowedOrigin {
    Any,
    Listed(HeaderValue),
}

impl AllowedOrigin {
    pub(crate) fn of(request: &HeaderMap, allowed: &[CorsOrigin]) -> Option<Self> {
        if allowed.is_empty() {
            return None;
        }
        let origin = request.get(header::ORIGIN)?;
        if allowed.iter().any(|allowed| allowed.as_str().as_bytes() == origin.as_bytes()) {
            return Some(Self::Listed(origin.clone()));
        }
        allowed.iter().any(|allowed| allowed.as_str() == "*").then_some(Self::Any)
    }

    /// Lets the origin read a response that Turnike made itself.
    pub(crate) fn allow(self, response: &mut HeaderMap) {
        let origin = match self {
            Self::Any => HeaderValue::from_static("*"),
            Self::Listed(origin) => {
                response.insert(
                    header::ACCESS_CONTROL_ALLOW_CREDENTIALS,
                    HeaderValue::from_static("true"),
                );
                origin
            }
        };
        response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        response.append(header::VARY, HeaderValue::from_static("origin"));
        Self::expose_quota(response);
        if response.contains_key("grpc-status") {
            response.append(header::ACCESS_CONTROL_EXPOSE_HEADERS, EXPOSED_FOR_GRPC);
        }
    }

    /// Exposes the quota headers on an upstream response, if the upstream allows the origin.
    pub(crate) fn expose_quota(response: &mut HeaderMap) {
        if response.contains_key(header::ACCESS_CONTROL_ALLOW_ORIGIN) {
            response.append(header::ACCESS_CONTROL_EXPOSE_HEADERS, EXPOSED);
        }
    }
}
