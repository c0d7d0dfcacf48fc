//! When a client abandons an exchange halfway, its permits stay taken for as long as the upstream
//! may still be working.

use std::{io, time::Duration};

use hyper::body::Incoming;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy, sink},
    runtime::Handle,
    time::{Instant, sleep_until, timeout},
};

use super::{
    exchange::{Lease, UpstreamExchange},
    pool::Http1Connection,
    upload::Upload,
};
use crate::net::discard;

/// An incomplete request keeps its permits at least this long, because Node closes such a
/// connection at once while its handler keeps working.
const INCOMPLETE: Duration = Duration::from_secs(3);

/// Data that arrives this soon was sent before the upstream saw the close, so it is ignored.
const IN_FLIGHT: Duration = Duration::from_millis(100);

/// This size exceeds the kernel's default socket buffers.
const IN_FLIGHT_BYTES: u64 = 8 * 1024 * 1024;

impl UpstreamExchange {
    /// Releases the permits once the upstream has stopped. `response` is the body, if it had begun.
    pub(super) fn wind_down(self, response: Option<Incoming>) {
        let Self { lease, upload, hold, keeps_permit, max_wait } = self;
        let is_incomplete = upload.as_ref().is_some_and(Upload::abandon);
        let Some(runtime) = Handle::try_current().ok().filter(|_| keeps_permit) else { return };
        let earliest =
            Instant::now() + if is_incomplete { INCOMPLETE.min(max_wait) } else { Duration::ZERO };
        runtime.spawn(async move {
            match (lease, response) {
                (Lease::Http1(connection, _), response) => {
                    let (account, has_begun) = (connection.account.clone(), response.is_some());
                    drop(response);
                    account
                        .unless_evicted(timeout(max_wait, await_close(connection, has_begun)))
                        .await;
                }
                (Lease::Http2(_stream), Some(response)) if !is_incomplete => {
                    discard(response, max_wait).await;
                }
                // Dropping the stream resets it.
                (Lease::Http2(_), _) => {}
            }
            sleep_until(earliest).await;
            drop(hold);
        });
    }
}

/// Closes the sending side, and returns when the upstream closes or sends again.
async fn await_close(connection: Http1Connection, has_response_begun: bool) -> io::Result<()> {
    drop(connection.sender);
    let Ok(mut socket) = connection.reclaimed_socket.await else { return Ok(()) };
    // The error is ignored, because hyper may have shut the socket down already.
    let _ = socket.stream.shutdown().await;
    if has_response_begun {
        let mut in_flight = (&mut socket.stream).take(IN_FLIGHT_BYTES);
        if let Ok(ended) = timeout(IN_FLIGHT, copy(&mut in_flight, &mut sink())).await {
            return ended.map(drop);
        }
    }
    socket.stream.read_u8().await.map(drop)
}
