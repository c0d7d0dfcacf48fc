//! The proxy validates and rewrites the heads of the messages that it forwards.

use std::net::IpAddr;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri, Version,
    header::{self, Entry},
};

use crate::messages::{HttpError, IdentityHeaders};

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Applications trust these headers, like `X-Forwarded-*`, to name the client or the target.
const PROXY_CLAIMS: [&str; 6] =
    ["forwarded", "x-real-ip", "x-client-ip", "true-client-ip", "x-original-url", "x-rewrite-url"];

/// The client asked for these in hop-by-hop headers, which the proxy removes and sets again.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct HopOptions {
    pub(super) websocket: bool,
    pub(super) trailers: bool,
}

/// The peer's address and scheme are formatted once for each connection, for `X-Forwarded-*`.
#[derive(Debug)]
pub(super) struct Peer {
    pub(super) address: IpAddr,
    text: HeaderValue,
    scheme: HeaderValue,
}

impl Peer {
    pub(super) fn new(address: IpAddr, is_tls: bool) -> Self {
        let address = address.to_canonical();
        let text = address.to_string().try_into().unwrap_or(HeaderValue::from_static("unknown"));
        Self {
            address,
            text,
            scheme: HeaderValue::from_static(if is_tls { "https" } else { "http" }),
        }
    }
}

/// Validates and cleans a request before the decision, so the limiter sees what the upstream will.
pub(super) fn screen<B>(
    request: &mut Request<B>,
    identity_headers: &IdentityHeaders,
) -> Result<HopOptions, HttpError> {
    if request.method() == Method::CONNECT {
        return Err(HttpError::new(StatusCode::NOT_IMPLEMENTED, "CONNECT is not supported."));
    }
    settle_target(request)?;
    let may_upgrade = request.method() == Method::GET && request.version() == Version::HTTP_11;
    let headers = request.headers_mut();
    identity_headers.require_one_credential(headers)?;
    if !headers.keys().any(|name| is_hop_by_hop(name) || identity_headers.is_imitated_by(name)) {
        return Ok(HopOptions::default());
    }
    if tokens(headers, header::TRANSFER_ENCODING)
        .any(|coding| !coding.eq_ignore_ascii_case(b"chunked"))
    {
        return Err(HttpError::new(
            StatusCode::NOT_IMPLEMENTED,
            "The only transfer coding supported is chunked.",
        ));
    }
    let hop_options = HopOptions {
        // Any other upgrade, such as h2c, could carry requests past the limits.
        websocket: may_upgrade
            && is_websocket(headers)
            && has_token(headers, header::CONNECTION, "upgrade"),
        trailers: has_token(headers, header::TE, "trailers"),
    };
    remove_hop_by_hop(headers, |name| {
        identity_headers.contains(name) || name == header::HOST || is_proxy_claim(name)
    });
    remove_if(headers, |name| identity_headers.is_imitated_by(name));
    Ok(hop_options)
}

/// Normalises the target to a path and a query, with the host in exactly one `Host` header.
fn settle_target<B>(request: &mut Request<B>) -> Result<(), HttpError> {
    let invalid = || HttpError::bad_request("The request's target is not a path.");
    let uri = request.uri();
    if !(uri.path().starts_with('/') || (uri.path() == "*" && request.method() == Method::OPTIONS))
    {
        return Err(invalid());
    }
    if let Some(authority) = uri.authority() {
        let host = authority.as_str().rsplit('@').next().unwrap_or_default();
        let host = HeaderValue::from_str(host).map_err(|_| invalid())?;
        let target = match uri.path_and_query().filter(|it| it.as_str().starts_with(uri.path())) {
            Some(target) => Uri::from(target.clone()),
            None => {
                format!("/?{}", uri.query().unwrap_or_default()).parse().map_err(|_| invalid())?
            }
        };
        *request.uri_mut() = target;
        request.headers_mut().insert(header::HOST, host);
    }
    let mut hosts = request.headers().get_all(header::HOST).into_iter();
    // Some servers route by the host and the path joined, so a host must not contain a path.
    let is_name =
        |host: &HeaderValue| !host.as_bytes().iter().any(|byte| b"/\\?#@ \t".contains(byte));
    match (hosts.next(), hosts.next()) {
        (Some(host), None) if is_name(host) => Ok(()),
        (None, _) if request.version() == Version::HTTP_10 => Ok(()),
        _ => Err(HttpError::bad_request("The request needs one valid Host header.")),
    }
}

/// Adds `X-Forwarded-*`. The peer's own forwarding headers are kept only if it is trusted.
pub(super) fn add_forwarded(
    headers: &mut HeaderMap,
    peer: &Peer,
    is_trusted: bool,
    identity_headers: &IdentityHeaders,
) {
    if is_trusted {
        remove_if(headers, |name| {
            name.as_str().contains('_') && is_proxy_claim(name) && !identity_headers.contains(name)
        });
    } else {
        remove_if(headers, |name| is_proxy_claim(name) || *name == identity_headers.forwarded);
    }
    match headers.entry(X_FORWARDED_FOR) {
        Entry::Vacant(entry) => drop(entry.insert(peer.text.clone())),
        Entry::Occupied(mut entry) => {
            drop(entry.insert(join(entry.iter().chain([&peer.text]), b", ")))
        }
    }
    headers.entry(X_FORWARDED_PROTO).or_insert_with(|| peer.scheme.clone());
    if let Some(host) = headers.get(header::HOST).cloned() {
        headers.entry(X_FORWARDED_HOST).or_insert(host);
    }
}

/// Joins the `Cookie` headers, because HTTP/2 may split the single one that HTTP/1.1 allows.
pub(super) fn join_cookies(headers: &mut HeaderMap) {
    if let Entry::Occupied(mut entry) = headers.entry(header::COOKIE) {
        entry.insert(join(entry.iter(), b"; "));
    }
}

/// Removes the hop-by-hop headers, and those that `Connection` names unless they are `is_kept`.
pub(super) fn remove_hop_by_hop(headers: &mut HeaderMap, is_kept: impl Fn(&HeaderName) -> bool) {
    let is_option = |token: &&[u8]| {
        token.eq_ignore_ascii_case(b"keep-alive") || token.eq_ignore_ascii_case(b"close")
    };
    let named = tokens(headers, header::CONNECTION).filter(|token| !is_option(token));
    let named: Vec<_> = named.filter_map(|token| HeaderName::from_bytes(token).ok()).collect();
    for name in named.iter().filter(|name| !is_kept(name)) {
        headers.remove(name);
    }
    while let Some(name) = headers.keys().find(|name| is_hop_by_hop(name)).cloned() {
        // `Transfer-Encoding` overrode the length, so the next hop must not see that length.
        if name == header::TRANSFER_ENCODING {
            headers.remove(header::CONTENT_LENGTH);
        }
        headers.remove(name);
    }
}

pub(super) fn is_websocket(headers: &HeaderMap) -> bool {
    has_token(headers, header::UPGRADE, "websocket")
}

pub(super) fn ask_for_websocket(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

/// `Expect` counts because hyper answers it, and `Proxy` because CGI turns it into `HTTP_PROXY`.
fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "te"
            | "transfer-encoding"
            | "upgrade"
            | "http2-settings"
            | "expect"
            | "proxy"
            | "proxy-connection"
            | "proxy-authorization"
            | "proxy-authenticate"
    )
}

fn is_proxy_claim(name: &HeaderName) -> bool {
    let name = name.as_str();
    let starts_with = |claim: &str| {
        let fold = |byte| if byte == b'_' { b'-' } else { byte };
        name.bytes().map(fold).take(claim.len()).eq(claim.bytes())
    };
    starts_with("x-forwarded-")
        || PROXY_CLAIMS.iter().any(|claim| name.len() == claim.len() && starts_with(claim))
}

fn remove_if(headers: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName) -> bool) {
    for name in Vec::from_iter(headers.keys().filter(|name| is_unwanted(name)).cloned()) {
        headers.remove(name);
    }
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|other| other.eq_ignore_ascii_case(token.as_bytes()))
}

fn join<'a>(values: impl Iterator<Item = &'a HeaderValue>, separator: &[u8]) -> HeaderValue {
    let mut joined = Vec::with_capacity(64);
    for value in values {
        joined.extend_from_slice(if joined.is_empty() { &[] } else { separator });
        joined.extend_from_slice(value.as_bytes());
    }
    // Joining valid header values always gives a valid one, so the fallback is never used.
    HeaderValue::from_maybe_shared(Bytes::from(joined)).unwrap_or(HeaderValue::from_static(""))
}
