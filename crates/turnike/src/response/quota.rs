//! The `X-RateLimit-*` headers.

use std::cmp::Reverse;

use http::{HeaderMap, HeaderName};
use turnike_core::{
    Quota,
    clock::{Nanos, nanos},
};

use super::number::{Reuse, append};

const LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");

#[derive(Clone, Copy, Debug)]
pub(crate) struct QuotaHeaders {
    limit: u64,
    remaining: u64,
    /// The reset time in Unix seconds, rounded up.
    reset: u64,
}

impl QuotaHeaders {
    #[inline]
    pub(crate) fn new(quota: Quota, wall: Nanos) -> Self {
        let reset = wall.saturating_add(nanos(quota.reset_after())).div_ceil(1_000_000_000);
        Self { limit: quota.limit(), remaining: quota.remaining(), reset }
    }

    /// Writes the headers, unless an inner layer or an upstream has reported a tighter quota. It
    /// leaves at most one line of each name.
    pub(crate) fn merge_into(&self, headers: &mut HeaderMap) {
        // Comparing a few names, mostly by their length alone, is quicker than hashing three.
        if headers.keys().any(|name| *name == LIMIT || *name == REMAINING || *name == RESET) {
            if self.yields_to(headers) {
                return [LIMIT, REMAINING, RESET]
                    .into_iter()
                    .for_each(|it| keep_first_line(headers, it));
            }
            [LIMIT, REMAINING, RESET].into_iter().for_each(|name| drop(headers.remove(name)));
        }
        // The headers are left out if the map is full.
        if headers.try_reserve(3).is_ok() {
            append(headers, LIMIT, self.limit, Reuse::Likely);
            append(headers, REMAINING, self.remaining, Reuse::Unlikely);
            append(headers, RESET, self.reset, Reuse::Likely);
        }
    }

    /// Whether the quota in `headers` is at least as tight as this one.
    fn yields_to(&self, headers: &HeaderMap) -> bool {
        let theirs = |name: HeaderName| {
            let (_, value) = headers.iter().find(|(other, _)| **other == name)?;
            value.to_str().ok()?.parse::<u64>().ok()
        };
        theirs(REMAINING).is_some_and(|remaining| {
            (remaining, Reverse(theirs(RESET).unwrap_or(0)))
                <= (self.remaining, Reverse(self.reset))
        })
    }
}

fn keep_first_line(headers: &mut HeaderMap, name: HeaderName) {
    if headers.len() > headers.keys_len()
        && let Some(first) = headers.get(&name).cloned()
    {
        let _ = headers.try_insert(name, first);
    }
}
