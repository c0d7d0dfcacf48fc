//! This module parses the JSON access logs of Caddy and Traefik.

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use http::{HeaderName, Method, header};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::value::RawValue;
use turnike::RequestHead;

use super::{
    Format, LineError, LoggedRequest, Nanos, Reader,
    request::{self, LoggedHeaders},
};

const PREFLIGHT_HEADERS: [HeaderName; 3] =
    [header::ORIGIN, header::ACCESS_CONTROL_REQUEST_METHOD, header::CONTENT_LENGTH];

/// The string is borrowed from the line unless it holds an escape.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct JsonStr<'a>(#[serde(borrow)] Cow<'a, str>);

/// One struct holds the fields of both servers, since they have none in common.
#[derive(Deserialize)]
struct JsonLine<'a> {
    #[serde(borrow)]
    request: Option<CaddyRequest<'a>>,
    /// Caddy logs the time at which the request ended.
    ts: Option<Seconds<'a>>,
    duration: Option<Seconds<'a>>,
    status: Option<u16>,
    logger: Option<JsonStr<'a>>,
    bytes_read: Option<u64>,

    #[serde(rename = "ClientHost")]
    client_host: Option<JsonStr<'a>>,
    #[serde(rename = "ClientAddr")]
    client_addr: Option<JsonStr<'a>>,
    #[serde(rename = "RequestMethod")]
    request_method: Option<JsonStr<'a>>,
    #[serde(rename = "RequestPath")]
    request_path: Option<JsonStr<'a>>,
    #[serde(rename = "RequestHost")]
    request_host: Option<JsonStr<'a>>,
    #[serde(rename = "RequestContentSize")]
    request_content_size: Option<i64>,
    #[serde(rename = "StartUTC")]
    start_utc: Option<JsonStr<'a>>,
    #[serde(rename = "StartLocal")]
    start_local: Option<JsonStr<'a>>,
    #[serde(rename = "Duration")]
    duration_nanos: Option<Nanos>,
    #[serde(rename = "DownstreamStatus")]
    downstream_status: Option<u16>,
}

#[derive(Deserialize)]
struct CaddyRequest<'a> {
    /// Early versions of Caddy call this `remote_addr`, and include a port.
    #[serde(borrow, alias = "remote_addr")]
    remote_ip: Option<JsonStr<'a>>,
    /// This is the client behind the proxies that Caddy trusts.
    client_ip: Option<JsonStr<'a>>,
    method: JsonStr<'a>,
    uri: JsonStr<'a>,
    host: Option<JsonStr<'a>>,
    headers: Option<&'a RawValue>,
}

/// Caddy writes times and durations as seconds unless it is told to spell them out.
#[derive(Deserialize)]
#[serde(untagged)]
enum Seconds<'a> {
    Number(f64),
    Spelled(#[serde(borrow)] JsonStr<'a>),
}

impl Seconds<'_> {
    fn span(&self) -> Option<Duration> {
        match self {
            // A Unix time in a float is precise only to microseconds.
            Self::Number(seconds) => Some(Duration::from_micros((seconds * 1e6).round() as u64)),
            Self::Spelled(text) => text.0.parse::<SignedDuration>().ok()?.try_into().ok(),
        }
    }

    fn moment(&self) -> Option<Timestamp> {
        match self {
            Self::Number(_) => Timestamp::UNIX_EPOCH.checked_add(self.span()?).ok(),
            Self::Spelled(text) => text.0.parse().ok(),
        }
    }
}

pub(super) fn parse(line: &[u8], reader: &Reader) -> Result<(Format, LoggedRequest), LineError> {
    let line = str::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Cow::Borrowed);
    let entry: JsonLine<'_> = serde_json::from_str(&line)
        .map_err(|error| if error.is_data() { LineError::OtherJson } else { LineError::Json })?;
    // Caddy's error and debug entries repeat a request that has an access entry too.
    let is_access = entry.logger.as_ref().is_none_or(|name| name.0.starts_with("http.log.access"));
    match (&entry.request, &entry.request_path) {
        (Some(request), _) if is_access => Ok((Format::Caddy, caddy(&entry, request, reader)?)),
        (None, Some(path)) => Ok((Format::Traefik, traefik(&entry, &path.0, &line, reader)?)),
        _ => Err(LineError::OtherJson),
    }
}

fn caddy(
    entry: &JsonLine<'_>,
    logged: &CaddyRequest<'_>,
    reader: &Reader,
) -> Result<LoggedRequest, LineError> {
    let duration = entry.duration.as_ref().and_then(Seconds::span);
    let start = |end: Timestamp| end.checked_sub(duration.unwrap_or_default()).ok();
    let time = entry.ts.as_ref().and_then(Seconds::moment).and_then(start);
    let time = time.and_then(request::moment).ok_or(LineError::Time)?;
    let method = request::method(logged.method.0.as_bytes())?;

    let [remote, client] =
        [&logged.remote_ip, &logged.client_ip].map(|text| request::address(&text.as_ref()?.0));
    let proxy = remote.filter(|remote| reader.trusts(*remote));
    let object = logged.headers.map_or("{}", RawValue::get);
    let mut headers = headers(object, "", wanted(reader, object, &method, proxy.is_some()));
    add_host(&mut headers, logged.host.as_ref(), reader);
    note_body(&mut headers, &method, entry.bytes_read.is_some_and(|size| size > 0));
    let is_forwarded = headers.0.as_ref().is_some_and(|map| map.contains_key(&reader.forwarded));
    Ok(LoggedRequest {
        time,
        duration: duration.and_then(|duration| duration.as_nanos().try_into().ok()),
        peer: proxy.filter(|_| is_forwarded).or(client).or(remote).ok_or(LineError::Client)?,
        method,
        target: request::target(logged.uri.0.as_bytes()),
        status: request::status(entry.status.unwrap_or_default()),
        headers,
    })
}

fn traefik(
    entry: &JsonLine<'_>,
    target: &str,
    line: &str,
    reader: &Reader,
) -> Result<LoggedRequest, LineError> {
    let start = entry.start_utc.as_ref().or(entry.start_local.as_ref());
    let time = start.and_then(|text| request::moment(text.0.parse().ok()?));
    let method = entry.request_method.as_ref().ok_or(LineError::Request)?;
    let method = request::method(method.0.as_bytes())?;
    let mut headers = headers(line, "request_", wanted(reader, line, &method, false));
    add_host(&mut headers, entry.request_host.as_ref(), reader);
    note_body(&mut headers, &method, entry.request_content_size.is_some_and(|size| size > 0));
    let mut clients = [&entry.client_host, &entry.client_addr].into_iter().flatten();
    let peer = clients.find_map(|hops| reader.peer(&hops.0, &mut headers));
    Ok(LoggedRequest {
        time: time.ok_or(LineError::Time)?,
        duration: entry.duration_nanos,
        peer: peer.ok_or(LineError::Client)?,
        method,
        target: request::target(target.as_bytes()),
        status: request::status(entry.downstream_status.unwrap_or_default()),
        headers,
    })
}

/// Adds `Host`, which both servers log apart from the other headers.
fn add_host(headers: &mut LoggedHeaders, host: Option<&JsonStr<'_>>, reader: &Reader) {
    if let Some(host) = host.filter(|_| reader.key_headers.contains(&header::HOST)) {
        headers.add(&header::HOST, host.0.as_bytes());
    }
}

/// Marks an `OPTIONS` request that has a body, so that it is not taken for a preflight.
fn note_body(headers: &mut LoggedHeaders, method: &Method, has_body: bool) {
    if has_body && method == Method::OPTIONS {
        headers.add(&header::TRANSFER_ENCODING, b"chunked");
    }
}

/// Lists the headers in `object` that may affect the decision.
fn wanted(reader: &Reader, object: &str, method: &Method, is_proxied: bool) -> Vec<HeaderName> {
    let mut names = reader.key_headers.clone();
    names.extend(is_proxied.then(|| reader.forwarded.clone()));
    if method == Method::OPTIONS {
        names.extend(PREFLIGHT_HEADERS);
    }
    // Method overrides are rare, and this search costs less than parsing every line's headers.
    if object.contains("-Method") || object.contains("-method") {
        names.extend(RequestHead::METHOD_OVERRIDES.map(HeaderName::from_static));
    }
    names
}

/// Collects the `wanted` headers from the members of `object` whose names start with `prefix`.
/// Caddy logs each header as a list, and Traefik as one string.
fn headers(object: &str, prefix: &str, wanted: impl AsRef<[HeaderName]>) -> LoggedHeaders {
    let (mut headers, wanted) = (LoggedHeaders::default(), wanted.as_ref());
    if wanted.is_empty() {
        return headers;
    }
    let members: BTreeMap<JsonStr<'_>, &RawValue> =
        serde_json::from_str(object).unwrap_or_default();
    for (member, value) in members {
        let Some(logged) = member.0.strip_prefix(prefix) else { continue };
        let Some(name) = wanted.iter().find(|name| *name == logged) else { continue };
        let lines: Result<Vec<JsonStr<'_>>, _> = match value.get() {
            list if list.starts_with('[') => serde_json::from_str(list),
            text => serde_json::from_str(text).map(|line| vec![line]),
        };
        lines.iter().flatten().for_each(|line| headers.add(name, line.0.as_bytes()));
    }
    headers
}
