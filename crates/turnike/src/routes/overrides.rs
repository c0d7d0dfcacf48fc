//! The methods and paths that a request asks to be served as, in place of its own.

use http::{HeaderName, Method};
use memchr::{memchr, memchr_iter, memchr2_iter};
use percent_encoding::percent_decode;
use smallvec::SmallVec;

use super::pattern::METHODS;
use crate::request::{RequestHead, is_among};

pub(super) type Methods = SmallVec<[Method; 2]>;

type MethodName = SmallVec<[u8; 16]>;

/// The headers in which IIS names the original path, and by which older PHP frameworks route.
const PATH_OVERRIDES: [&str; 2] = ["x-original-url", "x-rewrite-url"];

/// Whether the request may name another path or, if `method_matters`, another method.
pub(super) fn any(head: &RequestHead<'_>, method_matters: bool) -> bool {
    let overrides = |name| is_among(name, &PATH_OVERRIDES) || (method_matters && is_override(name));
    head.headers().keys().any(overrides)
        || (method_matters && head.query().is_some_and(|it| in_query(it).next().is_some()))
}

/// The paths that the request names in headers. Each may become a key, so only those count that a
/// server would read: the first and the last line, of a name with hyphens or underscores.
pub(super) fn paths<'a>(head: &RequestHead<'a>) -> impl Iterator<Item = &'a [u8]> {
    let headers = head.headers();
    let is_read = |name: &&HeaderName| {
        is_among(name, &PATH_OVERRIDES)
            && name.as_str().bytes().all(|it| it.is_ascii_alphabetic() || matches!(it, b'-' | b'_'))
    };
    let lines = headers.keys().filter(is_read).flat_map(|name| {
        let mut lines = headers.get_all(name).into_iter();
        lines.next().into_iter().chain(lines.next_back())
    });
    lines.filter_map(|line| {
        let target = line.as_bytes().split(|&byte| byte == b'?').next()?;
        // In a whole URL, the path starts at the third slash.
        let start = memchr_iter(b'/', target).nth(if target.starts_with(b"/") { 0 } else { 2 })?;
        Some(&target[start..])
    })
}

/// Adds the methods that the request names. Servers differ on which of several they take, so all
/// count. Those that no route can name all match alike, so the first stands for them.
pub(super) fn add_to(methods: &mut Methods, head: &RequestHead<'_>) {
    let lines = head.headers().iter().filter(|(name, _)| is_override(name));
    let in_headers = lines.flat_map(|(_, line)| line.as_bytes().split(|&byte| byte == b','));
    let in_headers = in_headers.map(|name| method(name.iter().copied()));
    let in_query = head.query().into_iter().flat_map(in_query);
    let is_known = |method: &Method| METHODS.contains(&method.as_str());
    let mut has_unknown = false;
    for method in in_headers.chain(in_query.map(|name| method(decoded(name)))).flatten() {
        if !methods.contains(&method)
            && (is_known(&method) || !std::mem::replace(&mut has_unknown, true))
        {
            methods.push(method);
        }
    }
}

/// The method of this name, in any case.
pub(super) fn method(name: impl Iterator<Item = u8>) -> Option<Method> {
    let name: MethodName = name.map(|byte| byte.to_ascii_uppercase()).collect();
    Method::from_bytes(name.trim_ascii()).ok()
}

fn is_override(name: &HeaderName) -> bool {
    is_among(name, &RequestHead::METHOD_OVERRIDES)
}

/// The values of `_method`, still encoded. Older parsers also split a query at `;`.
fn in_query(query: &str) -> impl Iterator<Item = &[u8]> {
    let query = query.as_bytes();
    let mut start = 0;
    memchr2_iter(b'&', b';', query).chain([query.len()]).filter_map(move |end| {
        let pair = &query[start..end];
        start = end + 1;
        if !names_method(pair) {
            return None;
        }
        Some(&pair[memchr(b'=', pair)? + 1..])
    })
}

/// Whether a query pair is named `_method`. PHP drops spaces before a name, reads a dot in it as
/// `_` and ends it at a NUL. Node takes the first of `_method[]`.
fn names_method(pair: &[u8]) -> bool {
    let mut name = decoded(pair).skip_while(|&byte| byte == b' ');
    matches!(name.next(), Some(b'_' | b'.'))
        && name.by_ref().take(6).map(|byte| byte.to_ascii_lowercase()).eq(*b"method")
        && matches!(name.next(), Some(b'=' | b'[' | 0))
}

fn decoded(text: &[u8]) -> impl Iterator<Item = u8> {
    percent_decode(text).map(|byte| if byte == b'+' { b' ' } else { byte })
}
