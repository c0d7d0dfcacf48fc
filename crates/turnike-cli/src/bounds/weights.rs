//! A weight is an estimate of memory, in bytes. Those of connections and requests were measured
//! from the process's resident size and rounded up. The others follow from the sizes of buffers.

use http::Request;
use http_body::Body;

use crate::net::STREAM_WINDOW;

const KIB: usize = 1024;

/// A client's HTTP/1 connection takes this much before its buffers have grown.
pub(crate) const CONNECTION: usize = 24 * KIB;

pub(crate) const UPSTREAM_CONNECTION: usize = 28 * KIB;

/// TLS and HTTP/2 each add this much to a connection.
pub(crate) const TLS: usize = 20 * KIB;
pub(crate) const HTTP2: usize = 32 * KIB;

/// rustls buffers a handshake message of up to 64 KiB, and as much unsent data.
pub(crate) const TLS_BUFFER: usize = 64 * KIB;

pub(crate) const UPSTREAM_STREAM: usize = 4 * KIB;

/// A WebSocket tunnel has one buffer for each direction.
pub(crate) const TUNNEL: usize = 16 * KIB;

/// An HTTP/2 connection keeps this much for each stream at its peak, as its tables never shrink.
pub(crate) const STREAM_SLOT: usize = 1400;

/// A small frame of an unread HTTP/2 body may keep alive a read buffer of this size.
pub(crate) const FRAGMENT: usize = 16 * KIB;

/// An unread refusal counts for far more than it takes, so that such refusals are evicted first and
/// never fill the memory.
pub(crate) const UNREAD_REFUSAL: usize = 32 * KIB;

/// Returns the weight of a request in flight, without its body.
pub(crate) fn request<B>(request: &Request<B>) -> usize {
    const TASKS: usize = 8 * KIB;
    const ENTRY: usize = 128;
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    let fields = request.headers().iter();
    TASKS
        + target
        + fields.map(|(name, value)| name.as_str().len() + value.len() + ENTRY).sum::<usize>()
}

/// Returns the weight of body chunks, each of which keeps alive the read buffer that it came from.
pub(crate) fn pieces(count: usize, bytes: usize) -> usize {
    const ENTRY: usize = 512;
    count * ENTRY + bytes * 3 / 2
}

/// Returns how much hyper may buffer of an HTTP/2 body that nobody is reading.
pub(crate) fn unread(body: &impl Body) -> usize {
    let window = u64::from(STREAM_WINDOW);
    let left = body.size_hint().upper().map_or(window, |left| left.min(window));
    // An 8 KiB chunk may keep alive a 20 KiB read buffer. Smaller chunks count as fragments.
    if body.is_end_stream() { 0 } else { left as usize * 5 / 2 }
}
