//! The listeners and `replay` both need to know which headers the rules name.

use http::{HeaderName, header};
use turnike::{Config, Per};

/// Returns the header in which trusted proxies name the client.
pub(crate) fn forwarded_header(config: &Config) -> HeaderName {
    name(&config.clients.forwarded_header).unwrap_or(header::FORWARDED)
}

/// Returns the headers that limits count by, without duplicates.
pub(crate) fn key_headers(config: &Config) -> Vec<HeaderName> {
    let parts = config.policies.values().flatten().flat_map(|limit| &limit.per);
    let mut keys = Vec::from_iter(
        parts.filter_map(|part| if let Per::Header(key) = part { name(key) } else { None }),
    );
    keys.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    keys.dedup();
    keys
}

/// Parses a header name, which always succeeds for validated rules.
fn name(text: &str) -> Option<HeaderName> {
    text.trim().parse().ok()
}
