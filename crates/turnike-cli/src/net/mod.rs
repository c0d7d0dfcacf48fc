//! The server and the upstream client share this code for TLS, sockets and timers.

mod endpoint;
pub(crate) mod tls;

use std::time::Duration;

use http_body::Body;
use http_body_util::BodyExt;
use socket2::Socket;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{Instant, timeout},
};

pub(crate) use self::endpoint::Endpoint;

/// At most this much is buffered for one direction of one connection.
pub(crate) const BUFFER_BYTES: usize = 128 * 1024;

/// A peer may send this much ahead on one HTTP/2 stream.
pub(crate) const STREAM_WINDOW: u32 = 256 * 1024;

/// A boxed stream hides whether the connection has TLS.
pub(crate) type BoxStream = Box<dyn Duplex>;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HttpVersion {
    Http1,
    Http2,
}

/// Limits a socket's unsent bytes to one of our buffers. By default Linux reports a socket as
/// writable only after a third of several megabytes has drained, so a slow but steady reader would
/// look stalled.
pub(crate) fn limit_unsent(socket: &Socket) {
    #[cfg(target_os = "linux")]
    let _ = socket.set_tcp_notsent_lowat(BUFFER_BYTES as u32);
    #[cfg(not(target_os = "linux"))]
    let _ = socket;
}

/// Reads and drops a body, until it ends or fails or `max_wait` passes.
pub(crate) async fn discard(mut body: impl Body + Unpin, max_wait: Duration) {
    let _ = timeout(max_wait, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

/// Returns once `deadline` has passed, checking it at least every `shortest`. Whoever moves the
/// deadline sets it at least that far ahead, so nothing has to wake this future or reset a timer.
pub(crate) async fn expiry(shortest: Duration, deadline: impl Fn() -> Option<Instant>) {
    loop {
        let now = Instant::now();
        let next_look = match deadline() {
            Some(deadline) if deadline <= now => return,
            Some(deadline) => deadline.min(now + shortest),
            None => now + shortest,
        };
        tokio::time::sleep_until(next_look).await;
    }
}
