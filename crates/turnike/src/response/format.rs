//! The settings that shape responses.

use std::sync::OnceLock;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};

use crate::{
    Headers, config,
    error::{Problem, SettingPath},
};

pub(super) const PROBLEM_JSON: HeaderValue = HeaderValue::from_static("application/problem+json");

/// The response settings, checked.
#[derive(Debug)]
pub(crate) struct ResponseFormat {
    pub(crate) sends_x_ratelimit: bool,
    pub(crate) sends_ietf: bool,
    pub(super) status: StatusCode,
    pub(super) title: String,
    pub(super) detail: Option<String>,
    /// The part of the usual problem body that never changes.
    pub(super) usual_start: OnceLock<Vec<u8>>,
}

impl ResponseFormat {
    pub(crate) fn new(config: &config::Response, problems: &mut Vec<Problem>) -> Self {
        let status = StatusCode::from_u16(config.status)
            .ok()
            .filter(|it| it.is_client_error() || it.is_server_error());
        if status.is_none() {
            let message =
                format!("a refusal's status must be from 400 to 599, not {}", config.status);
            problems.push(Problem::new(SettingPath::section("response").key("status"), message));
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

/// The 500 for [`Verdict::NoPeer`](crate::decide::Verdict::NoPeer).
pub fn no_peer_response() -> Response<Bytes> {
    let body = r#"{"type":"about:blank","title":"Internal Server Error","status":500,"detail":"The rate limiter was not given the client's address."}"#;
    let mut response = Response::new(Bytes::from_static(body.as_bytes()));
    *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
    response.headers_mut().insert(header::CONTENT_TYPE, PROBLEM_JSON);
    response
}

/// Whole seconds, rounded up.
#[inline]
pub(super) fn seconds_up(duration: std::time::Duration) -> u64 {
    duration.as_secs() + u64::from(duration.subsec_nanos() > 0)
}
