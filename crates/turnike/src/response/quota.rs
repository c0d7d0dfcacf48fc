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
        // Appending tells whether there was a value without handing it back, which is quicker.
        let has_theirs = append(headers, LIMIT, self.limit, Reuse::Likely)
            | append(headers, REMAINING, self.remaining, Reuse::Unlikely)
            | append(headers, RESET, self.reset, Reuse::Likely);
        if has_theirs {
            self.keep_tighter(headers);
        }
    }

    /// Leaves at most one line of each name: ours, which is the last, or the first of theirs.
    #[cold]
    fn keep_tighter(&self, headers: &mut HeaderMap) {
        let theirs = |name| {
            let mut values = headers.get_all(name).into_iter();
            values.next_back();
            values.next()?.to_str().ok()?.parse::<u64>().ok()
        };
        let their_reset = Reverse(theirs(RESET).unwrap_or(0));
        let is_theirs_tighter = theirs(REMAINING)
            .is_some_and(|it| (it, their_reset) <= (self.remaining, Reverse(self.reset)));
        for name in [LIMIT, REMAINING, RESET] {
            let mut values = headers.get_all(&name).into_iter();
            let ours = values.next_back();
            let kept = if is_theirs_tighter { values.next() } else { ours };
            _ = match kept.cloned() {
                Some(kept) => headers.try_insert(name, kept).ok().flatten(),
                None => headers.remove(name),
            };
        }
    }
}
