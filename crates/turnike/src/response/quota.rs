//! The `X-RateLimit-*` headers.

use std::{cmp::Reverse, hint::cold_path};

use http::{HeaderMap, HeaderName, HeaderValue};
use turnike_core::{
    Quota,
    clock::{Nanos, nanos},
};

use super::number::{header_value, passing_value};

const LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");

#[derive(Clone, Copy, Debug)]
pub(crate) struct QuotaHeaders {
    limit: u64,
    remaining: u64,
    /// Unix seconds, rounded up.
    reset: u64,
}

impl QuotaHeaders {
    #[inline]
    pub(crate) fn new(quota: Quota, wall: Nanos) -> Self {
        let reset = wall.saturating_add(nanos(quota.reset_after())).div_ceil(1_000_000_000);
        Self { limit: quota.limit(), remaining: quota.remaining(), reset }
    }

    /// Writes the headers, unless an inner layer or an upstream has reported a tighter quota.
    pub(crate) fn merge_into(&self, headers: &mut HeaderMap) {
        // A map that has no room left goes without.
        if headers.try_reserve(3).is_err() {
            return;
        }
        if let Some(theirs) = headers.insert(REMAINING, passing_value(self.remaining)) {
            cold_path();
            let their_reset = Reverse(headers.get(RESET).and_then(number).unwrap_or(0));
            let ours = (self.remaining, Reverse(self.reset));
            if number(&theirs).is_some_and(|remaining| (remaining, their_reset) <= ours) {
                headers.insert(REMAINING, theirs);
                return;
            }
        }
        headers.insert(LIMIT, header_value(self.limit));
        headers.insert(RESET, header_value(self.reset));
    }
}

fn number(value: &HeaderValue) -> Option<u64> {
    value.to_str().ok()?.parse().ok()
}
