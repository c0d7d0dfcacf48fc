//! A request, whichever framework received it.

use std::{fmt, net::IpAddr};

use http::{Extensions, HeaderMap, Method, header};

use crate::client::Address;

/// What a decision can see of a request: everything but the body.
#[derive(Clone, Copy)]
pub struct RequestHead<'a> {
    method: &'a Method,
    path: &'a str,
    query: Option<&'a str>,
    headers: &'a HeaderMap,
    extensions: &'a Extensions,
    pub(crate) peer: Option<Address>,
    has_body: bool,
}

impl<'a> RequestHead<'a> {
    /// A view of a request for `target`, a path with or without a query, that arrived on a
    /// connection from `peer`.
    pub fn new(
        method: &'a Method,
        target: &'a str,
        headers: &'a HeaderMap,
        extensions: &'a Extensions,
        peer: Option<IpAddr>,
    ) -> Self {
        let (path, rest) = target
            .split_at(target.bytes().position(|b| b == b'?' || b == b'#').unwrap_or(target.len()));
        let peer = peer.map(Address::from);
        Self {
            method,
            path,
            query: rest.strip_prefix('?'),
            headers,
            extensions,
            peer,
            has_body: false,
        }
    }

    /// A view of `request`, which arrived on a connection from `peer`.
    #[inline]
    pub fn of<B>(request: &'a http::Request<B>, peer: Option<IpAddr>) -> Self {
        Self::from_peer(request, peer.map(Address::from))
    }

    #[inline(always)]
    pub(crate) fn from_peer<B>(request: &'a http::Request<B>, peer: Option<Address>) -> Self {
        let (method, headers, extensions) =
            (request.method(), request.headers(), request.extensions());
        let uri = request.uri();
        // A nested router has had its prefix stripped.
        #[cfg(feature = "axum")]
        let uri =
            extensions.get::<axum::extract::OriginalUri>().map_or(uri, |original| &original.0);
        Self {
            method,
            path: uri.path(),
            query: uri.query(),
            headers,
            extensions,
            peer,
            has_body: false,
        }
    }

    /// Says whether a body follows, which on HTTP/2 no header need tell. A request with a body is
    /// never a CORS preflight.
    #[must_use]
    pub fn with_body(self, has_body: bool) -> Self {
        Self { has_body, ..self }
    }

    /// The method.
    pub fn method(&self) -> &'a Method {
        self.method
    }

    /// The whole path as it was sent, also inside a nested router.
    pub fn path(&self) -> &'a str {
        self.path
    }

    /// The query string, without its `?`.
    pub fn query(&self) -> Option<&'a str> {
        self.query
    }

    /// The headers.
    pub fn headers(&self) -> &'a HeaderMap {
        self.headers
    }

    /// What outer layers, such as authentication, have left.
    pub fn extensions(&self) -> &'a Extensions {
        self.extensions
    }

    /// The other end of the connection, which may be a proxy. An IPv4-mapped address is IPv4.
    pub fn peer(&self) -> Option<IpAddr> {
        self.peer.map(IpAddr::from)
    }

    #[inline]
    pub(crate) fn is_preflight(&self) -> bool {
        self.method == Method::OPTIONS
            && !self.has_body
            && self.headers.contains_key(header::ORIGIN)
            && self.headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
    }
}

/// Leaves out the query and the headers, which may hold secrets.
impl fmt::Debug for RequestHead<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { method, path, .. } = self;
        f.debug_struct("RequestHead")
            .field("method", method)
            .field("path", path)
            .field("peer", &self.peer())
            .finish_non_exhaustive()
    }
}
