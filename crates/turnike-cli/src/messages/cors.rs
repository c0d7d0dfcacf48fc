//! Letting pages on other origins read the answers that the upstream never saw.

use http::{HeaderMap, HeaderValue, header};

use crate::settings::CorsOrigin;

const EXPOSED: HeaderValue = HeaderValue::from_static(
    "retry-after, x-ratelimit-limit, x-ratelimit-remaining, x-ratelimit-reset, ratelimit, ratelimit-policy",
);

/// A refused gRPC-Web call has its status in headers.
const EXPOSED_FOR_GRPC: HeaderValue =
    HeaderValue::from_static("grpc-status, grpc-message, grpc-retry-pushback-ms");

/// The origin of a page that may read the response.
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

    /// For the binary's own responses.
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

    /// For the upstream's responses, where the upstream decides who may read.
    pub(crate) fn expose_quota(response: &mut HeaderMap) {
        if response.contains_key(header::ACCESS_CONTROL_ALLOW_ORIGIN) {
            response.append(header::ACCESS_CONTROL_EXPOSE_HEADERS, EXPOSED);
        }
    }
}
