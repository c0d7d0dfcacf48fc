//! This module parses the common log format, and the combined one that extends it:
//!
//! ```text
//! host ident user [time] "request" status bytes "referer" "user agent" "x-forwarded-for"
//! ```
//!
//! Everything after the status is optional. Apache stamps a request's start and nginx its end, both in
//! whole seconds and without a duration, so the stamp is taken as it is.

use std::{borrow::Cow, iter, net::IpAddr};

use http::{HeaderName, header};
use jiff::Timestamp;

use super::{
    LineError, LoggedRequest, Nanos, Reader,
    request::{self, LoggedHeaders},
};

pub(super) fn parse(line: &[u8], reader: &mut Reader) -> Result<LoggedRequest, LineError> {
    // A user name may hold spaces and brackets, but no bare quote.
    let quote = memchr::memchr_iter(b'"', line).find(|&quote| line[..quote].ends_with(b"] "));
    let quote = quote.ok_or(LineError::Format)?;
    let bracket = memchr::memrchr(b'[', &line[..quote]).ok_or(LineError::Format)?;
    let time = time(&line[bracket + 1..quote - 2], reader).ok_or(LineError::Time)?;

    let (request_line, rest) = quoted(&line[quote + 1..]).ok_or(LineError::Request)?;
    let space = memchr::memchr(b' ', &request_line).ok_or(LineError::Request)?;
    let method = request::method(&request_line[..space])?;
    let (status, rest) = status(rest).ok_or(LineError::Status)?;

    let mut headers = LoggedHeaders::default();
    let peer = peer(&line[..bracket], reader, &mut headers).ok_or(LineError::Client)?;
    let is_proxied = headers.0.is_none() && reader.trusts(peer);
    if is_proxied || !reader.key_headers.is_empty() {
        let names =
            [header::REFERER, header::USER_AGENT, HeaderName::from_static("x-forwarded-for")];
        // Only adjacent fields are read, because Traefik has other data where nginx has the third.
        for (name, value) in names.iter().zip(adjacent_fields(rest)) {
            if reader.key_headers.contains(name) || (is_proxied && name == reader.forwarded) {
                headers.add(name, &value);
            }
        }
    }
    let target = request::target(request_line[space..].trim_ascii_start());
    let status = request::status(status);
    Ok(LoggedRequest { time, duration: None, peer, method, target, status, headers })
}

fn time(stamp: &[u8], reader: &mut Reader) -> Option<Nanos> {
    let (last, time) = &mut reader.stamp;
    if last != stamp {
        stamp.clone_into(last);
        let parsed = match stamp.get(4) {
            Some(b'-') => str::from_utf8(stamp).ok().and_then(|stamp| stamp.parse().ok()),
            _ => Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", stamp).ok(),
        };
        *time = parsed.and_then(request::moment);
    }
    *time
}

fn status(text: &[u8]) -> Option<(u16, &[u8])> {
    let text = text.strip_prefix(b" ")?;
    let (code, rest) = text.split_at(text.iter().take_while(|byte| **byte != b' ').count());
    match *code {
        [a @ b'0'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9'] => {
            Some(([a, b, c].iter().fold(0, |sum, digit| sum * 10 + u16::from(digit - b'0')), rest))
        }
        [b'-' | b'0'] => Some((0, rest)),
        _ => None,
    }
}

/// Finds the client in the fields before the time.
fn peer(fields: &[u8], reader: &mut Reader, headers: &mut LoggedHeaders) -> Option<IpAddr> {
    // A space after a comma is inside a list of addresses.
    let ends = |at: &usize| !fields[..*at].ends_with(b",");
    let (first, rest) = fields.split_at(memchr::memchr_iter(b' ', fields).find(ends)?);
    let first = str::from_utf8(first).ok()?;
    if rest.starts_with(b" - ") {
        return reader
            .peer(first, headers)
            .or_else(|| is_host_name(first).then(|| reader.stand_in(first)));
    }
    // In Apache's vhost_combined the client is the second field. Otherwise that field is identd's.
    let second = rest[1..].split(|byte| *byte == b' ').next()?;
    let client = str::from_utf8(second).ok().and_then(request::address);
    client.or_else(|| reader.peer(first, headers))
}

/// Requires a letter in the last label, so that a truncated IP address does not pass for a name.
fn is_host_name(text: &str) -> bool {
    text.len() <= 253
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        && text.rsplit('.').next().is_some_and(|last| last.contains(char::is_alphabetic))
}

/// Returns the first quoted field, and those that directly follow it.
fn adjacent_fields(text: &[u8]) -> impl Iterator<Item = Cow<'_, [u8]>> {
    let mut next = memchr::memchr(b'"', text).map(|quote| &text[quote + 1..]);
    iter::from_fn(move || {
        let (field, rest) = quoted(next?)?;
        next = rest.strip_prefix(b" \"");
        Some(field)
    })
}

/// Unescapes the field whose opening quote came just before `text`, and also returns the rest.
fn quoted(mut text: &[u8]) -> Option<(Cow<'_, [u8]>, &[u8])> {
    let mut field = Vec::new();
    loop {
        let (plain, rest) = text.split_at(memchr::memchr2(b'"', b'\\', text)?);
        if field.is_empty() && rest[0] == b'"' {
            return Some((plain.into(), &rest[1..]));
        }
        field.extend_from_slice(plain);
        let digit = |at: usize| char::from(*rest.get(at)?).to_digit(16);
        let (byte, length) = match (rest, digit(2).zip(digit(3))) {
            ([b'"', rest @ ..], _) => return Some((field.into(), rest)),
            ([_, b'x', ..], Some((high, low))) => ((high * 16 + low) as u8, 4),
            ([_, byte @ (b'"' | b'\\'), ..], _) => (*byte, 2),
            _ => (b'\\', 1),
        };
        field.push(byte);
        text = &rest[length..];
    }
}
