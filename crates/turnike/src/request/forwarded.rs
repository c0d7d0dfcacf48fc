//! Reading addresses from a forwarded header.
//!
//! Everything is read from the right, where the proxies wrote, so that nothing a client put to the
//! left can change how their part is understood.

use std::net::{IpAddr, Ipv6Addr};

use http::HeaderName;

/// The syntax of the header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    /// A list of addresses, as in `203.0.113.7, 10.0.0.1`.
    List,
    /// RFC 7239's elements, as in `for=203.0.113.7;proto=https, for="[2001:db8::1]:443"`.
    Rfc7239,
    /// An address and a port, as in `2001:db8::1:443`, where the last part is always the port.
    CloudFront,
}

impl Syntax {
    pub(super) fn of(header: &HeaderName) -> Self {
        match header.as_str() {
            "forwarded" => Self::Rfc7239,
            "cloudfront-viewer-address" => Self::CloudFront,
            _ => Self::List,
        }
    }
}

/// The hops of one header line, nearest first; `None` for one that cannot be read.
pub(super) fn hops(line: &[u8], syntax: Syntax) -> impl Iterator<Item = Option<IpAddr>> {
    split_from_right(line, b',').map(move |element| match syntax {
        Syntax::List => address(element),
        Syntax::Rfc7239 => address(for_value(element)?),
        Syntax::CloudFront => address(element.rsplitn(2, |&byte| byte == b':').last()?),
    })
}

/// Splits at `separator`, except between quotes, where a proxy may repeat a client's text.
fn split_from_right(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest?;
        let mut is_quoted = false;
        let cut = (0..text.len()).rev().find(|&index| {
            let is_escaped =
                || text[..index].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
            is_quoted ^= text[index] == b'"' && !is_escaped();
            text[index] == separator && !is_quoted
        });
        rest = cut.map(|cut| &text[..cut]);
        Some(&text[cut.map_or(0, |cut| cut + 1)..])
    })
}

/// The value of an element's one `for` parameter.
fn for_value(element: &[u8]) -> Option<&[u8]> {
    let mut values = split_from_right(element, b';').filter_map(|pair| {
        let (name, value) = pair.split_at(pair.iter().position(|&byte| byte == b'=')?);
        name.trim_ascii().eq_ignore_ascii_case(b"for").then(|| value[1..].trim_ascii())
    });
    let value = values.next().filter(|_| values.next().is_none())?;
    match value {
        [b'"', unquoted @ .., b'"'] => Some(unquoted),
        bare => Some(bare),
    }
}

/// An address, with or without brackets, a zone and a port.
fn address(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text.trim_ascii()).ok()?;
    if let Ok(address) = text.parse::<IpAddr>() {
        return Some(address.to_canonical());
    }
    let v6 =
        |host: &str| host.split('%').next()?.parse::<Ipv6Addr>().ok().map(|v6| v6.to_canonical());
    // RFC 7239 lets a proxy hide the port behind a name that starts with an underscore.
    let is_port = |port: &str| port.starts_with('_') || port.parse::<u16>().is_ok();
    if let Some((host, after)) = text.strip_prefix('[').and_then(|text| text.split_once(']')) {
        return v6(host)
            .filter(|_| after.is_empty() || after.strip_prefix(':').is_some_and(is_port));
    }
    match text.split_once(':')? {
        (host, port) if is_port(port) => host.parse().ok(),
        _ => v6(text),
    }
}
