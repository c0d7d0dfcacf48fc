//! A refused request, and the responses that say so.

use std::{borrow::Borrow, fmt, io::Write, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use smallvec::SmallVec;
use turnike_core::{
    Reason, Refusal,
    clock::{Clock, Nanos},
    engine::{Claim, Counter},
};

use super::{
    IetfFields, PROBLEM_JSON, QuotaHeaders,
    number::{self, Reuse},
    seconds_up,
};
use crate::rules::{BoundLimit, Rules};

const PROBLEM_TYPES: &str = "https://iana.org/assignments/http-problem-types";

/// A refused request: why, and by which policies. In an axum handler it is a response.
#[derive(Clone)]
pub struct Rejection(Box<Details>);

#[derive(Clone)]
struct Details {
    rules: Arc<Rules>,
    refusal: Refusal,
    policies: SmallVec<[usize; 2]>,
    /// The limit that blocks longest, where it is known.
    limit: Option<usize>,
    wall: Nanos,
}

/// Marks a response whose quota headers are final, for the layers outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refused {
    /// The request never ran, so they give their charges back.
    ByLayer,
    #[cfg_attr(not(any(feature = "axum", feature = "actix")), expect(dead_code))]
    ByHandler,
}

impl Rejection {
    pub(crate) fn new<C: Borrow<Counter>>(
        rules: &Arc<Rules>,
        claims: &[Claim<C>],
        refusal: Refusal,
        clock: &Clock,
    ) -> Self {
        let is_outage = refusal.reason() == Reason::StoreUnavailable;
        let is_at_fault = |claim: &&Claim<C>| {
            if is_outage {
                claim.usage().is_none() && !rules.limits[claim.tag()].limit.shadow
            } else {
                claim.is_blocking()
            }
        };
        let blockers = claims.iter().filter(is_at_fault);
        let mut policies: SmallVec<[_; 2]> =
            blockers.clone().map(|claim| rules.limits[claim.tag()].policy).collect();
        policies.sort_unstable();
        policies.dedup();
        let limit =
            Claim::longest_blocker(claims).or_else(|| blockers.clone().next()).map(Claim::tag);
        Self(Box::new(Details {
            rules: Arc::clone(rules),
            refusal,
            policies,
            limit,
            wall: clock.wall(),
        }))
    }

    pub(crate) fn of_policy(
        rules: &Arc<Rules>,
        policy: usize,
        refusal: Refusal,
        clock: &Clock,
    ) -> Self {
        let policies = SmallVec::from_slice(&[policy]);
        Self(Box::new(Details {
            rules: Arc::clone(rules),
            refusal,
            policies,
            limit: None,
            wall: clock.wall(),
        }))
    }

    /// The reason, the retry time and the quota.
    pub fn refusal(&self) -> Refusal {
        self.0.refusal
    }

    /// The names of the policies that stood in the request's way.
    pub fn policies(&self) -> impl Iterator<Item = &str> {
        self.0.policies.iter().map(|&policy| &*self.0.rules.policies[policy].name)
    }

    pub(crate) fn policy_indexes(&self) -> &[usize] {
        &self.0.policies
    }

    pub(crate) fn limit(&self) -> Option<&BoundLimit> {
        self.0.limit.map(|limit| &self.0.rules.limits[limit])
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
            body.extend_from_slice(self.0.rules.wording.usual_start.get_or_init(|| {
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

    /// The response, marked so that the layers outside leave its quota headers alone.
    #[cfg(any(feature = "axum", feature = "actix"))]
    pub(crate) fn handler_response(&self) -> Response<Bytes> {
        let mut response = self.response();
        response.extensions_mut().insert(Refused::ByHandler);
        response
    }

    pub(super) fn with_headers(&self, body: Bytes, content_type: HeaderValue) -> Response<Bytes> {
        let Details { rules, refusal, wall, .. } = &*self.0;
        let mut headers = HeaderMap::with_capacity(6);
        headers.insert(header::CONTENT_TYPE, content_type);
        if let Some(seconds) = self.retry_seconds() {
            number::append(&mut headers, header::RETRY_AFTER, seconds, Reuse::Likely);
        }
        if let Some(quota) = refusal.quota() {
            if rules.wording.sends_x_ratelimit {
                QuotaHeaders::new(quota, *wall).merge_into(&mut headers);
            }
            let seconds = self.retry_seconds().unwrap_or_else(|| seconds_up(quota.reset_after()));
            let limit = self.limit().filter(|_| rules.wording.sends_ietf);
            if let Some(fields) =
                limit.and_then(|limit| IetfFields::refused(&limit.ietf, quota, seconds))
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
        let title =
            if self.is_outage() { "Service Unavailable" } else { &self.0.rules.wording.title };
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
        if self.is_outage() { StatusCode::SERVICE_UNAVAILABLE } else { self.0.rules.wording.status }
    }

    pub(super) fn detail(&self) -> &str {
        match (self.0.refusal.reason(), &self.0.rules.wording.detail) {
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
