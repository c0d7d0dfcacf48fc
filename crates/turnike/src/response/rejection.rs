//! A refused request, and the responses that say so.

use std::{fmt, io::Write, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use smallvec::SmallVec;
use turnike_core::{Reason, Refusal, clock::Nanos};

use super::{
    IetfFields, IetfItem, QuotaHeaders, ResponseFormat,
    format::{PROBLEM_JSON, seconds_up},
    number::{self, Reuse},
};

const PROBLEM_TYPES: &str = "https://iana.org/assignments/http-problem-types";

/// A refused request: why, and by which policies. In an axum handler it is a response.
#[derive(Clone)]
pub struct Rejection(Box<Details>);

#[derive(Clone)]
struct Details {
    format: Arc<ResponseFormat>,
    refusal: Refusal,
    policies: SmallVec<[Arc<str>; 2]>,
    /// The limit that blocks longest, if the IETF fields are sent.
    ietf: Option<IetfItem>,
    wall: Nanos,
}

impl Rejection {
    pub(crate) fn new(
        format: &Arc<ResponseFormat>,
        refusal: Refusal,
        policies: impl Iterator<Item = Arc<str>>,
        ietf: Option<&IetfItem>,
        wall: Nanos,
    ) -> Self {
        let (format, ietf) = (Arc::clone(format), ietf.filter(|_| format.sends_ietf).cloned());
        Self(Box::new(Details { format, refusal, policies: policies.collect(), ietf, wall }))
    }

    /// The reason, the retry time and the quota.
    pub fn refusal(&self) -> Refusal {
        self.0.refusal
    }

    /// The names of the policies that stood in the request's way.
    pub fn policies(&self) -> impl Iterator<Item = &str> {
        self.0.policies.iter().map(|name| &**name)
    }

    /// The HTTP refusal: its status, `Retry-After`, the quota headers and a problem body.
    pub fn response(&self) -> Response<Bytes> {
        let status = self.status();
        let problem_type =
            if self.is_outage() { "temporary-reduced-capacity" } else { "quota-exceeded" };
        let mut body = Vec::with_capacity(320);
        // Writing to a vector cannot fail.
        let write_start = |body: &mut Vec<u8>| drop(self.write_start(body, status, problem_type));
        if self.0.refusal.reason() == Reason::Rate {
            body.extend_from_slice(self.0.format.usual_start.get_or_init(|| {
                let mut start = Vec::new();
                write_start(&mut start);
                start
            }));
        } else {
            write_start(&mut body);
        }
        let _ = self.write_end(&mut body);
        let mut response = self.with_headers(body.into(), PROBLEM_JSON);
        *response.status_mut() = status;
        response
    }

    pub(super) fn with_headers(&self, body: Bytes, content_type: HeaderValue) -> Response<Bytes> {
        let Details { format, refusal, ietf, wall, .. } = &*self.0;
        let mut headers = HeaderMap::with_capacity(6);
        headers.insert(header::CONTENT_TYPE, content_type);
        if let Some(seconds) = self.retry_seconds() {
            number::append(&mut headers, header::RETRY_AFTER, seconds, Reuse::Likely);
        }
        if let Some(quota) = refusal.quota() {
            if format.sends_x_ratelimit {
                QuotaHeaders::new(quota, *wall).merge_into(&mut headers);
            }
            let seconds = self.retry_seconds().unwrap_or_else(|| seconds_up(quota.reset_after()));
            if let Some(fields) =
                ietf.as_ref().and_then(|item| IetfFields::refused(item, quota, seconds))
            {
                fields.append_to(&mut headers);
            }
        }
        let mut response = Response::new(body);
        *response.headers_mut() = headers;
        response
    }

    fn write_start(
        &self,
        body: &mut Vec<u8>,
        status: StatusCode,
        problem_type: &str,
    ) -> std::io::Result<()> {
        let title = if self.is_outage() { "Service Unavailable" } else { &self.0.format.title };
        write!(body, r#"{{"type":"{PROBLEM_TYPES}#{problem_type}","title":"#)?;
        serde_json::to_writer(&mut *body, title)?;
        write!(body, r#","status":{},"detail":"#, status.as_str())?;
        Ok(serde_json::to_writer(body, self.detail())?)
    }

    fn write_end(&self, body: &mut Vec<u8>) -> std::io::Result<()> {
        if let Some(seconds) = self.retry_seconds() {
            body.extend_from_slice(br#","retryAfter":"#);
            body.extend_from_slice(itoa::Buffer::new().format(seconds).as_bytes());
        }
        body.extend_from_slice(br#","violated-policies":"#);
        serde_json::to_writer(&mut *body, &self.policies().collect::<SmallVec<[_; 2]>>()[..])?;
        body.write_all(b"}")
    }

    pub(super) fn status(&self) -> StatusCode {
        if self.is_outage() { StatusCode::SERVICE_UNAVAILABLE } else { self.0.format.status }
    }

    pub(super) fn detail(&self) -> &str {
        match (self.0.refusal.reason(), &self.0.format.detail) {
            (Reason::StoreUnavailable, _) => "The rate limiter is unavailable. Try again shortly.",
            (_, Some(detail)) => detail,
            (Reason::TooLarge, _) => {
                "The request costs more than the limit allows, so it can never pass."
            }
            (Reason::Concurrency, _) => "Too many requests are running at once. Try again shortly.",
            (Reason::Evicted | Reason::TimedOut, _) => {
                "The request waited and its turn did not come. Try again later."
            }
            _ => "The rate limit has been reached. Try again later.",
        }
    }

    fn retry_seconds(&self) -> Option<u64> {
        self.0.refusal.retry_after().map(|wait| seconds_up(wait).max(1))
    }

    pub(super) fn is_outage(&self) -> bool {
        self.0.refusal.reason() == Reason::StoreUnavailable
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.policies().collect::<Vec<_>>().join(", "), self.0.refusal)
    }
}

impl fmt::Debug for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let policies: Vec<_> = self.policies().collect();
        f.debug_struct("Rejection")
            .field("policies", &policies)
            .field("refusal", &self.0.refusal)
            .finish()
    }
}

impl std::error::Error for Rejection {}
