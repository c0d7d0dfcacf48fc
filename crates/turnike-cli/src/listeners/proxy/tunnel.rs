//! A tunnel copies a WebSocket's bytes in both directions.

use std::{pin::pin, time::Duration};

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::{
    io::{self, AsyncRead, AsyncWrite, AsyncWriteExt},
    time::timeout,
};
use turnike::decide::Hold;

use crate::{
    bounds::{Allocation, weights},
    net::expiry,
    server::RequestGuard,
    settings::Timeouts,
};

/// One side may keep sending for this long after the other has closed.
const HALF_CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn carry(
    (client, mut guard): (OnUpgrade, RequestGuard),
    (upstream, upstream_use): (OnUpgrade, Allocation),
    timeouts: Timeouts,
    _hold: Option<Hold>,
) {
    let (Ok(client), Ok(upstream)) = (client.await, upstream.await) else { return };
    guard.set_weight(weights::TUNNEL);
    let (from_client, to_client) = io::split(TokioIo::new(client));
    let (from_upstream, to_upstream) = io::split(TokioIo::new(upstream));
    let mut up = pin!(pipe(from_client, to_upstream));
    let mut down = pin!(pipe(from_upstream, to_client));
    let shortest = (*timeouts.client).min(*timeouts.stream);
    tokio::select! {
        _ = &mut up => drop(timeout(HALF_CLOSE_TIMEOUT, down).await),
        _ = &mut down => drop(timeout(HALF_CLOSE_TIMEOUT, up).await),
        () = expiry(shortest, || Some(guard.activity().tunnel_deadline(&timeouts))) => {}
        () = guard.account().evicted() => {}
        () = upstream_use.account().evicted() => {}
    }
}

async fn pipe(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    io::copy(&mut from, &mut to).await?;
    to.shutdown().await
}
