//! The `RateLimit` and `RateLimit-Policy` fields of draft-ietf-httpapi-ratelimit-headers.

use std::{cmp::Reverse, fmt::Write, ptr};

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use smallvec::SmallVec;
use turnike_core::{Algorithm, Quota, Usage, store::Rule};

use super::format::seconds_up;

const RATE_LIMIT: HeaderName = HeaderName::from_static("ratelimit");
const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");

/// Names must be ASCII. The dot is encoded too, because it sets a limit's number apart.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// The largest integer of a structured field.
const MAX_INTEGER: u128 = 999_999_999_999_999;

/// One limit, as the fields name and describe it.
#[derive(Clone, Debug)]
pub(crate) struct IetfItem {
    /// The name, with its quotes.
    name: String,
    policy: String,
    is_concurrency: bool,
}

impl IetfItem {
    /// Describes a limit. `number` is the limit's place in a policy that has several.
    pub(crate) fn new(policy: &str, number: Option<usize>, rule: Rule) -> Self {
        const SECOND: u128 = 1_000_000_000;
        let number = number.map(|number| format!(".{number}")).unwrap_or_default();
        let name = format!("\"{}{number}\"", utf8_percent_encode(policy, ENCODED));
        let (capacity, count, period) =
            (u128::from(rule.capacity), u128::from(rule.count), u128::from(rule.period));
        let policy = match rule.algorithm {
            Algorithm::Concurrency => format!("{name};q={capacity};qu=\"concurrent-requests\""),
            // A window is whole seconds and never 0, so a shorter one is given as its rate.
            _ if capacity * period < count * SECOND => {
                format!("{name};q={};w=1", (count * SECOND / period).min(MAX_INTEGER))
            }
            _ => format!("{name};q={capacity};w={}", (capacity * period).div_ceil(count * SECOND)),
        };
        Self { name, policy, is_concurrency: rule.algorithm == Algorithm::Concurrency }
    }

    /// Draft 12 calls the numbers `a` and `w`, and earlier drafts `r` and `t`. Parsers ignore the
    /// pair that they do not know.
    fn write_status(&self, field: &mut String, remaining: u64, seconds: Option<u64>) {
        let name = &self.name;
        let _ = match seconds {
            Some(seconds) => {
                write!(field, "{name};a={remaining};w={seconds};r={remaining};t={seconds}")
            }
            None => write!(field, "{name};a={remaining};r={remaining}"),
        };
    }
}

#[derive(Clone, Debug)]
pub(crate) struct IetfFields {
    status: HeaderValue,
    policy: HeaderValue,
}

impl IetfFields {
    /// Lists the enforced limits, the tightest rate limit first, since simple clients read only
    /// that.
    pub(crate) fn admitted<'a>(
        limits: impl Iterator<Item = (&'a IetfItem, Usage)>,
    ) -> Option<Self> {
        let mut items = SmallVec::<[_; 4]>::from_iter(limits);
        items.sort_by_key(|(item, usage)| {
            (item.is_concurrency, usage.remaining, Reverse(usage.reset_after))
        });
        let (mut status, mut policy) = (String::with_capacity(64), String::with_capacity(64));
        for (position, &(item, usage)) in items.iter().enumerate() {
            // A limit that was charged under two keys is listed only once.
            if items[..position].iter().any(|&(earlier, _)| ptr::eq(earlier, item)) {
                continue;
            }
            if position > 0 {
                status += ", ";
                policy += ", ";
            }
            item.write_status(
                &mut status,
                usage.remaining,
                (!item.is_concurrency).then(|| seconds_up(usage.reset_after)),
            );
            policy += &item.policy;
        }
        Self::new(status, policy).filter(|_| !items.is_empty())
    }

    /// Lists only the limit that blocks longest, so that no window ends after `Retry-After`.
    pub(super) fn refused(item: &IetfItem, quota: Quota, retry_after: u64) -> Option<Self> {
        let mut status = String::with_capacity(64);
        item.write_status(&mut status, quota.remaining(), Some(retry_after));
        Self::new(status, item.policy.clone())
    }

    fn new(status: String, policy: String) -> Option<Self> {
        Some(Self { status: status.try_into().ok()?, policy: policy.try_into().ok()? })
    }

    /// Appends the fields. They are lists, so an inner layer's or an upstream's own items stay.
    pub(crate) fn append_to(self, headers: &mut HeaderMap) {
        if headers.try_reserve(2).is_ok() {
            headers.append(RATE_LIMIT, self.status);
            headers.append(POLICY, self.policy);
        }
    }
}
