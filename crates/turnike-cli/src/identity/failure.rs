//! Credentials that identify nobody are described, counted and logged here.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use jsonwebtoken::Algorithm;
use parking_lot::Mutex;

/// Any client can send a bad credential, so each reason is logged only this often.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// No message holds text that a client chose: claims are quoted only after a valid signature.
#[derive(Debug, thiserror::Error)]
pub(crate) enum AuthError {
    #[error("the API key is not in the file of keys")]
    UnknownApiKey,
    #[error(
        "the token is not a signed JWT: three parts in base64url, with JSON less than 128 levels deep and an alg of HS, RS, PS, ES256, ES384 or EdDSA"
    )]
    Malformed,
    #[error("no usable key from jwks_url is known for the token's kid")]
    UnknownKey,
    #[error("the token's alg is {0:?}, which the key or serve.jwt.algorithm rules out")]
    Algorithm(Algorithm),
    #[error("the token's signature does not fit the key or the secret")]
    Signature,
    #[error("the token has expired")]
    Expired,
    #[error("the token's nbf is still to come; compare this machine's clock with the issuer's")]
    NotYetValid,
    #[error("the token's iss is {found}, and serve.jwt.issuer is {wanted}")]
    Issuer { found: String, wanted: String },
    #[error("the token's {claim} is {found}, and serve.jwt.audience is {wanted}")]
    Audience { claim: String, found: String, wanted: String },
    #[error("the token's {0} is missing, or is not a number of seconds")]
    Time(String),
    #[error("the token has no text or number in {0:?}, which is serve.jwt.id_claim")]
    NoId(String),
}

/// Every label is exported from the start, so that a rate query sees the first failure.
const REASONS: [&str; 10] = [
    "unknown_api_key",
    "malformed",
    "unknown_key",
    "algorithm",
    "signature",
    "expired",
    "not_yet_valid",
    "issuer",
    "audience",
    "missing_claim",
];

impl AuthError {
    fn reason(&self) -> &'static str {
        match self {
            Self::UnknownApiKey => "unknown_api_key",
            Self::Malformed => "malformed",
            Self::UnknownKey => "unknown_key",
            Self::Algorithm(_) => "algorithm",
            Self::Signature => "signature",
            Self::Expired => "expired",
            Self::NotYetValid => "not_yet_valid",
            Self::Issuer { .. } => "issuer",
            Self::Audience { .. } => "audience",
            Self::Time(_) | Self::NoId(_) => "missing_claim",
        }
    }

    /// Returns whether other keys might have verified the token.
    pub(super) fn is_about_keys(&self) -> bool {
        matches!(self, Self::UnknownKey | Self::Algorithm(_) | Self::Signature)
    }
}

pub(super) struct FailureCounts(Mutex<BTreeMap<&'static str, FailureCount>>);

#[derive(Default)]
struct FailureCount {
    total: u64,
    /// This holds the time of the last log line, and the total at that time.
    logged: Option<(Instant, u64)>,
}

impl Default for FailureCounts {
    fn default() -> Self {
        Self(Mutex::new(REASONS.map(|reason| (reason, FailureCount::default())).into()))
    }
}

impl FailureCounts {
    #[cold]
    pub(super) fn record(&self, failure: &AuthError) {
        let reason = failure.reason();
        let times = self.0.lock().entry(reason).or_default().count(Instant::now());
        if let Some(times) = times {
            tracing::warn!(reason, times, "a credential identified nobody: {failure}");
        }
    }

    pub(super) fn totals(&self) -> Vec<(&'static str, u64)> {
        self.0.lock().iter().map(|(reason, count)| (*reason, count.total)).collect()
    }
}

impl FailureCount {
    /// Counts a failure. If a log line is due, returns the number of failures since the last one.
    fn count(&mut self, now: Instant) -> Option<u64> {
        self.total += 1;
        if self.logged.is_some_and(|(then, _)| now - then < LOG_INTERVAL) {
            return None;
        }
        let earlier = self.logged.replace((now, self.total));
        Some(self.total - earlier.map_or(0, |(_, total)| total))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_sums_up_the_failures_since_the_last_one() {
        let (mut count, start) = (FailureCount::default(), Instant::now());
        let lines = [0, 1, 59, 60, 61, 500].map(|it| count.count(start + Duration::from_secs(it)));
        assert_eq!(lines, [Some(1), None, None, Some(3), None, Some(2)]);
    }
}
