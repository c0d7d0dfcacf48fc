//! These checks keep other web pages out of the admin listener.
//!
//! Any page that the operator visits can send requests to it. A page cannot learn the token, and
//! the browser identifies it in `Sec-Fetch-Site` and `Origin`. DNS rebinding lets a page pass for
//! the same origin, but `Host` then shows the page's own name.

use std::net::IpAddr;

use http::{HeaderMap, StatusCode, header, uri::Authority};

use crate::{
    identity::{SecretHash, bearer, hash},
    messages::HttpError,
};

/// Guards a page that holds no data. Without a token, `Host` must name loopback.
pub(super) fn require_own_host(
    headers: &HeaderMap,
    token: Option<&SecretHash>,
) -> Result<(), HttpError> {
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_loopback = |host: Authority| {
        let name = host.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
    };
    if token.is_none() && !host.is_some_and(is_loopback) {
        return Err(forbidden(
            "Without a token, the admin listener answers only to localhost and loopback addresses.",
        ));
    }
    Ok(())
}

/// Guards every call that shows or changes data.
pub(super) fn require_operator(
    headers: &HeaderMap,
    token: Option<&SecretHash>,
) -> Result<(), HttpError> {
    require_own_host(headers, token)?;
    let site = headers.get("sec-fetch-site");
    let origin =
        headers.get(header::ORIGIN).map(|origin| origin.as_bytes().strip_prefix(b"http://"));
    let host = headers.get(header::HOST).map(|host| host.as_bytes());
    // With a token, the listener may be behind a proxy that changes the scheme and the host.
    let is_other_origin = token.is_none() && origin.is_some_and(|origin| origin != host);
    if is_other_origin || site.is_some_and(|site| site != "same-origin" && site != "none") {
        return Err(forbidden("Other web pages may not use the admin listener."));
    }
    if token.is_some_and(|token| bearer(headers).map(hash).as_ref() != Some(token)) {
        return Err(HttpError::new(
            StatusCode::UNAUTHORIZED,
            "Send the admin token as Authorization: Bearer.",
        ));
    }
    Ok(())
}

fn forbidden(detail: &'static str) -> HttpError {
    HttpError::new(StatusCode::FORBIDDEN, detail)
}
