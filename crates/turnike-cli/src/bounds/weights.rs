//! The memory that each thing takes, in bytes. The figures for connections and requests are measured
//! from the process's resident size, and rounded up. The others follow from the sizes of buffers.

use http::Request;
use http_body::Body;

use crate::net::STREAM_WINDOW;

const KIB: usize = 1024;

/// A client's connection over HTTP/1, before its buffers have grown.
pub(crate) const CONNECTION: usize = 24 * KIB;

/// The same for one to the upstream.
pub(crate) const UPSTREAM_CONNECTION: usize = 28 * KIB;

/// What TLS and HTTP/2 add to a connection.
pub(crate) const TLS: usize = 20 * KIB;
pub(crate) const HTTP2: usize = 32 * KIB;

/// rustls buffers a handshake message of up to 64 KiB, and as much of what it cannot send yet.
pub(crate) const TLS_BUFFER: usize = 64 * KIB;

/// A stream of an HTTP/2 connection to the upstream.
pub(crate) const UPSTREAM_STREAM: usize = 4 * KIB;

/// A WebSocket's two buffers.
pub(crate) const TUNNEL: usize = 16 * KIB;

/// What an HTTP/2 connection keeps for each stream that it has had at once: its tables never shrink.
pub(crate) const STREAM_SLOT: usize = 1400;

/// The read buffer that a small piece of an unread HTTP/2 body may keep alive.
pub(crate) const FRAGMENT: usize = 16 * KIB;

/// A refusal that its client does not read counts for far more than it takes, so that refusals are
/// the first to give way and never fill the memory.
pub(crate) const UNREAD_REFUSAL: usize = 32 * KIB;

/// A request under way, without its body.
pub(crate) fn request<B>(request: &Request<B>) -> usize {
    const TASKS: usize = 8 * KIB;
    const ENTRY: usize = 128;
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    let fields = request.headers().iter();
    TASKS
        + target
        + fields.map(|(name, value)| name.as_str().len() + value.len() + ENTRY).sum::<usize>()
}

/// Pieces of a body, each of which keeps alive the read buffer that it was cut from.
pub(crate) fn pieces(count: usize, bytes: usize) -> usize {
    const ENTRY: usize = 512;
    count * ENTRY + bytes * 3 / 2
}

/// What may pile up, out of sight, of an HTTP/2 body that nobody is reading.
pub(crate) fn unread(body: &impl Body) -> usize {
    let window = u64::from(STREAM_WINDOW);
    let left = body.size_hint().upper().map_or(window, |left| left.min(window));
    // A piece of 8 KiB may keep alive a read buffer of 20. Smaller ones are counted as fragments.
    if body.is_end_stream() { 0 } else { left as usize * 5 / 2 }
}
