//! A canonical spelling for the values that servers take for the same thing, so that they share a
//! budget.
//!
//! It is the spelling that most clients send, so that most values are used as they are.

use std::net::Ipv6Addr;

use smallvec::SmallVec;

/// Room for a value that has to be respelt.
pub(crate) type Buffer = SmallVec<[u8; 64]>;

/// Whether the header with this lower-case name holds a host.
pub(crate) fn is_host(name: &str) -> bool {
    matches!(name, "host" | "x-forwarded-host")
}

/// The canonical value of the header with this lower-case name.
pub(crate) fn header<'a>(name: &str, text: &'a [u8], buffer: &'a mut Buffer) -> &'a [u8] {
    let text = text.trim_ascii();
    match name {
        _ if is_host(name) => host(text, buffer),
        "authorization" | "proxy-authorization" => credentials(text, buffer),
        "origin" => origin(text, buffer),
        _ => value(text, buffer),
    }
}

/// The canonical value of a path's parameter, which is decoded and in lower case already.
pub(crate) fn param(text: &[u8]) -> Buffer {
    Buffer::from_slice(value(text, &mut Buffer::new()))
}

/// Gives a number or a UUID its canonical spelling, since frameworks parse an id before they look
/// it up.
fn value<'a>(text: &'a [u8], buffer: &'a mut Buffer) -> &'a [u8] {
    let text = text.trim_ascii();
    let digits = text.strip_prefix(b"+").unwrap_or(text);
    if !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) {
        let zeros = digits.iter().take_while(|&&digit| digit == b'0').count();
        return &digits[zeros.min(digits.len() - 1)..];
    }
    let Some(digits) = uuid_digits(text) else { return text };
    for (place, digit) in digits.enumerate() {
        buffer.extend(matches!(place, 8 | 12 | 16 | 20).then_some(b'-'));
        buffer.push(digit.to_ascii_lowercase());
    }
    buffer
}

/// The digits of `text`, if it is a UUID. Hyphens are ignored, because Python and PostgreSQL accept
/// them in other places too.
fn uuid_digits(text: &[u8]) -> Option<impl Iterator<Item = u8>> {
    let text = match text {
        [b'{', inner @ .., b'}'] => inner,
        _ => text.strip_prefix(b"urn:uuid:").unwrap_or(text),
    };
    let digits = text.iter().copied().filter(|&byte| byte != b'-');
    let is_uuid = text.len() >= 32
        && digits.clone().all(|digit| digit.is_ascii_hexdigit())
        && digits.clone().count() == 32;
    is_uuid.then_some(digits)
}

/// Lower-cases a host, and drops its user, port and trailing dots.
fn host<'a>(text: &[u8], buffer: &'a mut Buffer) -> &'a [u8] {
    let text = text.rsplit(|&byte| byte == b'@').next().unwrap_or(text);
    let literal = || str::from_utf8(text).ok()?.strip_prefix('[')?.split_once(']')?.0.parse().ok();
    if let Some::<Ipv6Addr>(address) = literal() {
        buffer.extend_from_slice(format!("[{address}]").as_bytes());
        return buffer;
    }
    let mut name = text.split(|&byte| byte == b':').next().unwrap_or(text);
    while let [shorter @ .., b'.'] = name {
        name = shorter;
    }
    buffer.extend(name.iter().map(u8::to_ascii_lowercase));
    buffer
}

/// Lower-cases an origin, and drops its scheme's default port.
fn origin<'a>(text: &[u8], buffer: &'a mut Buffer) -> &'a [u8] {
    buffer.extend(text.iter().map(u8::to_ascii_lowercase));
    let usual_port: &[u8] = if buffer.starts_with(b"https:") { b":443" } else { b":80" };
    buffer.strip_suffix(usual_port).unwrap_or(buffer)
}

/// Normalises the case of a scheme such as `Bearer`, and the space that follows it.
fn credentials<'a>(text: &'a [u8], buffer: &'a mut Buffer) -> &'a [u8] {
    let Some(space) = text.iter().position(u8::is_ascii_whitespace) else {
        return value(text, buffer);
    };
    let (scheme, token) = (&text[..space], text[space..].trim_ascii_start());
    buffer.extend(scheme.iter().map(u8::to_ascii_lowercase));
    buffer.iter_mut().take(1).for_each(u8::make_ascii_uppercase);
    buffer.push(b' ');
    if text.starts_with(buffer) && buffer.len() + token.len() == text.len() {
        return text;
    }
    buffer.extend_from_slice(token);
    buffer
}
