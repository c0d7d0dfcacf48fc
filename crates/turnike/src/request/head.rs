//! A request, whichever framework received it.

use std::{fmt, net::IpAddr};

use http::{Extensions, HeaderMap, HeaderName, Method, header, uri::Authority};

use super::{Address, spelling};

/// What a decision can see of a request: everything but the body.
#[derive(Clone, Copy)]
pub struct RequestHead<'a> {
    method: &'a Method,
    /// HTTP/2's `:authority`, or the one in a target that is a whole URL.
    authority: Option<&'a str>,
    path: &'a str,
    query: Option<&'a str>,
    headers: &'a HeaderMap,
    extensions: &'a Extensions,
    pub(crate) peer: Option<Address>,
    has_body: bool,
}

/// Which value of a header a server reads, where a request has several.
#[derive(Clone, Copy)]
pub(crate) enum HeaderLine {
    First,
    Last,
    /// The target's authority is read for `Host`, and the first line for other headers.
    Target,
}

impl<'a> RequestHead<'a> {
    /// The headers in which a request may name another method, whose rules then apply too.
    pub const METHOD_OVERRIDES: [&'static str; 3] =
        ["x-http-method-override", "x-http-method", "x-method-override"];

    /// A view of a request for `target`, a path or a whole URL with or without a query, that
    /// arrived on a connection from `peer`.
    pub fn new(
        method: &'a Method,
        target: &'a str,
        headers: &'a HeaderMap,
        extensions: &'a Extensions,
        peer: Option<IpAddr>,
    ) -> Self {
        let (path, rest) = target
            .split_at(target.bytes().position(|b| b == b'?' || b == b'#').unwrap_or(target.len()));
        let (authority, path) = split_url(path).map_or((None, path), |(it, path)| (Some(it), path));
        let peer = peer.map(Address::from);
        Self {
            method,
            authority,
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

    #[inline]
    pub(crate) fn from_peer<B>(request: &'a http::Request<B>, peer: Option<Address>) -> Self {
        let (method, headers, extensions) =
            (request.method(), request.headers(), request.extensions());
        let uri = request.uri();
        // A nested axum router strips its prefix from the URI, so the original URI is used.
        #[cfg(feature = "axum")]
        let uri =
            extensions.get::<axum::extract::OriginalUri>().map_or(uri, |original| &original.0);
        Self {
            method,
            authority: uri.authority().map(Authority::as_str),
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
        self.method == Method::OPTIONS && self.is_as_a_browser_sends_it()
    }

    fn is_as_a_browser_sends_it(&self) -> bool {
        let headers = self.headers;
        let announces_body = headers.contains_key(header::TRANSFER_ENCODING)
            || headers.get_all(header::CONTENT_LENGTH).iter().any(|length| length != "0");
        headers.contains_key(header::ORIGIN)
            && headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
            && !(self.has_body
                || announces_body
                || headers.keys().any(|name| is_among(name, &Self::METHOD_OVERRIDES)))
    }

    /// The ways to read this request's headers that may give different values.
    pub(crate) fn lines(&self) -> &'static [HeaderLine] {
        match self.authority {
            Some(_) => &[HeaderLine::First, HeaderLine::Last, HeaderLine::Target],
            None => &[HeaderLine::First, HeaderLine::Last],
        }
    }

    /// A header's value in its canonical spelling, unless it is missing or empty.
    pub(crate) fn header<'b>(
        &self,
        name: &HeaderName,
        line: HeaderLine,
        buffer: &'b mut spelling::Buffer,
    ) -> Option<&'b [u8]>
    where
        'a: 'b,
    {
        // Each proxy on the way may add a host to the list.
        let is_list = spelling::is_host(name.as_str());
        let mut lines = self.headers.get_all(name).into_iter().map(|line| line.as_bytes());
        let is_comma = |byte: &u8| *byte == b',';
        let in_header = match line {
            HeaderLine::Last if is_list => {
                lines.next_back().and_then(|it| it.rsplit(is_comma).next())
            }
            HeaderLine::Last => lines.next_back(),
            _ if is_list => lines.next().and_then(|it| it.split(is_comma).next()),
            _ => lines.next(),
        };
        let in_target = self.authority.filter(|_| name == header::HOST).map(str::as_bytes);
        let text = match line {
            HeaderLine::Target => in_target.or(in_header),
            _ => in_header.or(in_target),
        };
        Some(spelling::header(name.as_str(), text?, buffer)).filter(|text| !text.is_empty())
    }
}

/// Whether `name` is one of the `known` headers, which all start with `x`. CGI, PHP, Rack and WSGI
/// read `x_http_method` as `x-http-method`.
#[inline]
pub(crate) fn is_among(name: &HeaderName, known: &[&str]) -> bool {
    let name = name.as_str();
    let folded = || name.bytes().map(|it| if it.is_ascii_alphanumeric() { it } else { b'-' });
    let is_alike = |known: &&str| known.len() == name.len() && folded().eq(known.bytes());
    name.starts_with('x') && known.iter().any(is_alike)
}

/// The authority and the path of a URL that has no query.
fn split_url(target: &str) -> Option<(&str, &str)> {
    let (_, rest) = Some(target).filter(|it| !it.starts_with('/'))?.split_once("://")?;
    Some(rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash)))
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
