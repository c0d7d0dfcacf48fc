//! Connections in either direction: TLS, outgoing requests, buffer sizes and timers.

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

/// The most that is buffered for one direction of one connection.
pub(crate) const BUFFER_BYTES: usize = 128 * 1024;

/// The most that a peer may send ahead on one HTTP/2 stream.
pub(crate) const STREAM_WINDOW: u32 = 256 * 1024;

/// A connection, with or without TLS.
pub(crate) type BoxStream = Box<dyn Duplex>;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HttpVersion {
    Http1,
    Http2,
}

/// Linux calls a socket writable only when a third of a buffer of megabytes has drained, so a slow
/// and steady reader would pass for one that has stopped. A whole buffer of ours still goes in one
/// write.
pub(crate) fn limit_unsent(socket: &Socket) {
    #[cfg(target_os = "linux")]
    let _ = socket.set_tcp_notsent_lowat(BUFFER_BYTES as u32);
    #[cfg(not(target_os = "linux"))]
    let _ = socket;
}

/// Reads a body and drops it, until it ends or fails or `max_wait` runs out.
pub(crate) async fn discard(mut body: impl Body + Unpin, max_wait: Duration) {
    let _ = timeout(max_wait, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

/// Returns once `deadline` has passed. It is asked every `shortest` at least, and whatever moves it
/// sets it no less than that ahead, so nobody has to wake this future or reset a timer.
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
