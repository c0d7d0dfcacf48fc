//! Ending an exchange that its client has given up halfway, without freeing its permits while the
//! upstream may still be at work.

use std::{io, time::Duration};

use hyper::body::Incoming;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy, sink},
    runtime::Handle,
    time::{Instant, sleep_until, timeout},
};

use super::{
    exchange::{Exchange, Lease},
    pool::Connection,
    upload::Upload,
};
use crate::net::discard;

/// How long an incomplete request keeps its permits at least. Node closes such a connection at once,
/// and its handler works on.
const INCOMPLETE: Duration = Duration::from_secs(3);

/// What arrives this soon was sent before the upstream could know, and says nothing about its work.
const IN_FLIGHT: Duration = Duration::from_millis(100);

/// More than the kernel's buffers hold, by default.
const IN_FLIGHT_BYTES: u64 = 8 * 1024 * 1024;

impl Exchange {
    /// `response` is the body that had begun to arrive.
    pub(super) fn wind_down(self, response: Option<Incoming>) {
        let Self { lease, upload, hold, keeps_permit, patience } = self;
        let is_incomplete = upload.as_ref().is_some_and(Upload::abandon);
        let Some(runtime) = Handle::try_current().ok().filter(|_| keeps_permit) else { return };
        let earliest =
            Instant::now() + if is_incomplete { INCOMPLETE.min(patience) } else { Duration::ZERO };
        runtime.spawn(async move {
            match (lease, response) {
                (Lease::Alone(connection, _), response) => {
                    let (holding, has_begun) = (connection.holding.clone(), response.is_some());
                    drop(response);
                    holding.unless_evicted(timeout(patience, outlast(connection, has_begun))).await;
                }
                (Lease::Multiplexed(_stream), Some(response)) if !is_incomplete => {
                    discard(response, patience).await;
                }
                // Dropping the stream resets it.
                (Lease::Multiplexed(_), _) => {}
            }
            sleep_until(earliest).await;
            drop(hold);
        });
    }
}

/// Closes the sending side, and returns when the upstream closes or sends again.
async fn outlast(connection: Connection, has_response_begun: bool) -> io::Result<()> {
    drop(connection.sender);
    let Ok(mut wire) = connection.remains.await else { return Ok(()) };
    // hyper may have done so already.
    let _ = wire.stream.shutdown().await;
    if has_response_begun {
        let mut in_flight = (&mut wire.stream).take(IN_FLIGHT_BYTES);
        if let Ok(ended) = timeout(IN_FLIGHT, copy(&mut in_flight, &mut sink())).await {
            return ended.map(drop);
        }
    }
    wire.stream.read_u8().await.map(drop)
}
