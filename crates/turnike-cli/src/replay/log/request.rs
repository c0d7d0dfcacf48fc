//! Every log format is parsed into a `LoggedRequest`, with the helpers in this module.

use std::{
    fmt::Write,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use hashbrown::HashMap;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use jiff::Timestamp;
use serde::Serialize;
use turnike::Turnike;

use super::LineError;
use crate::named_headers;

/// Nanoseconds measure both durations and times since the Unix epoch.
pub(in crate::replay) type Nanos = u64;

pub(in crate::replay) const SECOND: Nanos = 1_000_000_000;

/// Times must be before the year 2100, which is well within the range of a manual clock.
const END_OF_TIME: Nanos = 4_102_444_800 * SECOND;

/// Host names get addresses from the multicast range, where no real client is.
const FIRST_STAND_IN: u32 = Ipv4Addr::new(224, 0, 0, 0).to_bits();

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::replay) enum Format {
    /// This includes the combined format.
    Common,
    Caddy,
    Traefik,
}

#[derive(Debug)]
pub(in crate::replay) struct LoggedRequest {
    /// The request arrived at this time, as nearly as the log tells.
    pub(in crate::replay) time: Nanos,
    pub(in crate::replay) duration: Option<Nanos>,
    pub(in crate::replay) peer: IpAddr,
    pub(in crate::replay) method: Method,
    /// The target includes the query, which may override the method and may hold secrets.
    pub(in crate::replay) target: Box<str>,
    pub(in crate::replay) status: StatusCode,
    pub(in crate::replay) headers: LoggedHeaders,
}

impl LoggedRequest {
    /// Returns the path without its query and `;parameters`, where some servers keep a session id.
    pub(in crate::replay) fn shown_path(&self) -> &str {
        self.target.split(['?', ';']).next().unwrap_or_default()
    }
}

/// Only headers that affect a decision are kept, so most requests have none.
#[derive(Debug, Default)]
pub(in crate::replay) struct LoggedHeaders(pub(in crate::replay) Option<Box<HeaderMap>>);

impl LoggedHeaders {
    pub(super) fn add(&mut self, name: &HeaderName, value: &[u8]) {
        // Servers write these placeholders for a header that was absent or that they hide.
        let is_placeholder = matches!(value, b"-" | b"REDACTED");
        if let (false, Ok(value)) = (is_placeholder, HeaderValue::from_bytes(value)) {
            let _ = self.0.get_or_insert_default().try_append(name, value);
        }
    }
}

/// A reader knows what the rules need from a line, and keeps state between lines.
#[derive(Debug)]
pub(in crate::replay) struct Reader {
    turnike: Turnike,
    has_proxies: bool,
    pub(super) forwarded: HeaderName,
    /// Limits count by these headers.
    pub(super) key_headers: Vec<HeaderName>,
    hosts: HashMap<Box<str>, IpAddr>,
    /// The last time stamp of a common log is cached, because the next line often repeats it.
    pub(super) stamp: (Vec<u8>, Option<Nanos>),
}

impl Reader {
    pub(in crate::replay) fn new(turnike: &Turnike) -> Self {
        let config = turnike.config();
        Self {
            turnike: turnike.clone(),
            has_proxies: !config.clients.trusted_proxies.is_empty(),
            forwarded: named_headers::forwarded_header(&config),
            key_headers: named_headers::key_headers(&config),
            hosts: HashMap::new(),
            stamp: (Vec::new(), None),
        }
    }

    pub(super) fn trusts(&self, peer: IpAddr) -> bool {
        self.has_proxies && self.turnike.trusts(peer)
    }

    /// Parses an address, or the list of addresses that Traefik logs behind another proxy. The last
    /// in a list is the peer, and the others become its forwarded header.
    pub(super) fn peer(&self, hops: &str, headers: &mut LoggedHeaders) -> Option<IpAddr> {
        let Some((earlier, last)) = hops.rsplit_once(',') else { return address(hops) };
        let peer = address(last.trim())?;
        if self.trusts(peer) {
            headers.add(&self.forwarded, earlier.as_bytes());
        }
        Some(peer)
    }

    /// Returns the address that stands in for a client that was logged by host name.
    pub(super) fn stand_in(&mut self, host: &str) -> IpAddr {
        let next = Ipv4Addr::from_bits(FIRST_STAND_IN.wrapping_add(self.hosts.len() as u32));
        *self.hosts.entry(host.to_ascii_lowercase().into()).or_insert(next.into())
    }

    /// Returns the host names, keyed by their stand-in addresses.
    pub(in crate::replay) fn into_hosts(self) -> HashMap<IpAddr, Box<str>> {
        self.hosts.into_iter().map(|(host, address)| (address, host)).collect()
    }
}

pub(super) fn address(text: &str) -> Option<IpAddr> {
    text.parse().ok().or_else(|| text.parse().ok().map(|socket: SocketAddr| socket.ip()))
}

pub(super) fn moment(time: Timestamp) -> Option<Nanos> {
    Nanos::try_from(time.as_nanosecond()).ok().filter(|time| *time < END_OF_TIME)
}

pub(super) fn method(text: &[u8]) -> Result<Method, LineError> {
    Method::from_bytes(text).map_err(|_| LineError::Request)
}

/// Parses a status. Servers log 0 if the client left first, which becomes one that nothing refunds.
pub(super) fn status(code: u16) -> StatusCode {
    const NO_RESPONSE: u16 = 999;
    StatusCode::from_u16(code).or(StatusCode::from_u16(NO_RESPONSE)).unwrap_or_default()
}

/// Returns the path and the query of a target, percent-encoding bytes that are not UTF-8.
pub(super) fn target(target: &[u8]) -> Box<str> {
    let mut target = &target[..memchr::memchr2(b'#', b' ', target).unwrap_or(target.len())];
    let mut text = String::new();
    if !target.starts_with(b"/") && target != b"*" {
        // The target is an absolute URL, or the host of a CONNECT.
        let query = memchr::memchr(b'?', target).unwrap_or(target.len());
        let path = memchr::memchr_iter(b'/', &target[..query]).nth(2);
        text.extend(path.is_none().then_some('/'));
        target = &target[path.unwrap_or(query)..];
    } else if let Ok(whole) = str::from_utf8(target) {
        return whole.into();
    }
    for chunk in target.utf8_chunks() {
        text += chunk.valid();
        for byte in chunk.invalid() {
            let _ = write!(text, "%{byte:02X}");
        }
    }
    text.into()
}
