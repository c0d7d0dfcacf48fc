//! What the client is told.

mod ietf;
mod number;
mod quota;
mod rejection;
mod respond;
mod rpc;

use std::sync::OnceLock;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};

pub use self::rejection::Rejection;
pub(crate) use self::{
    ietf::{IetfFields, IetfItem},
    quota::QuotaHeaders,
    rejection::Refused,
};
use crate::{
    Headers, config,
    error::{At, Problem},
};

const PROBLEM_JSON: HeaderValue = HeaderValue::from_static("application/problem+json");

/// The response settings, checked.
#[derive(Debug)]
pub(crate) struct Wording {
    pub(crate) sends_x_ratelimit: bool,
    pub(crate) sends_ietf: bool,
    status: StatusCode,
    title: String,
    detail: Option<String>,
    /// The part of the usual problem body that never changes.
    usual_start: OnceLock<Vec<u8>>,
}

impl Wording {
    pub(crate) fn new(config: &config::Response, problems: &mut Vec<Problem>) -> Self {
        let status = StatusCode::from_u16(config.status)
            .ok()
            .filter(|it| it.is_client_error() || it.is_server_error());
        if status.is_none() {
            let message =
                format!("a refusal's status must be from 400 to 599, not {}", config.status);
            problems.push(Problem::new(At::section("response").key("status"), message));
        }
        Self {
            sends_x_ratelimit: config.headers.contains(&Headers::XRateLimit),
            sends_ietf: config.headers.contains(&Headers::Ietf),
            status: status.unwrap_or(StatusCode::TOO_MANY_REQUESTS),
            title: config.title.clone().unwrap_or_else(|| "Too Many Requests".to_owned()),
            detail: config.detail.clone(),
            usual_start: OnceLock::new(),
        }
    }
}

pub(crate) fn no_peer() -> Response<Bytes> {
    let body = r#"{"type":"about:blank","title":"Internal Server Error","status":500,"detail":"The rate limiter was not given the client's address."}"#;
    let mut response = Response::new(Bytes::from_static(body.as_bytes()));
    *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
    response.headers_mut().insert(header::CONTENT_TYPE, PROBLEM_JSON);
    response
}

/// Whole seconds, rounded up.
#[inline]
fn seconds_up(duration: std::time::Duration) -> u64 {
    duration.as_secs() + u64::from(duration.subsec_nanos() > 0)
}
