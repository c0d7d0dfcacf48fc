//! These parts of HTTP messages are shared by the server, the upstream client and the listeners.

mod cors;
mod identity_headers;
mod problem;

use http::HeaderValue;

pub(crate) use self::{
    cors::AllowedOrigin,
    identity_headers::IdentityHeaders,
    problem::{HttpError, content},
};

/// Returns whether the content type is `essence`, with or without a suffix or parameters.
pub(crate) fn is_of_type(content_type: Option<&HeaderValue>, essence: &str) -> bool {
    let split = content_type.and_then(|it| it.as_bytes().split_at_checked(essence.len()));
    split.is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(essence.as_bytes())
            && matches!(rest, [] | [b'+' | b';' | b' ', ..])
    })
}
