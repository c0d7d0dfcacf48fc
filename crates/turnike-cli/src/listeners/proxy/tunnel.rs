//! Carrying a WebSocket.

use std::{pin::pin, time::Duration};

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::{
    io::{self, AsyncRead, AsyncWrite, AsyncWriteExt},
    time::timeout,
};
use turnike::decide::Hold;

use crate::{
    bounds::{Charge, weights},
    net::expiry,
    server::Busy,
    settings::Timeouts,
};

/// How long one side may go on after the other has closed.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub(super) async fn carry(
    (client, mut busy): (OnUpgrade, Busy),
    (upstream, upstream_use): (OnUpgrade, Charge),
    timeouts: Timeouts,
    _hold: Option<Hold>,
) {
    let (Ok(client), Ok(upstream)) = (client.await, upstream.await) else { return };
    busy.set_weight(weights::TUNNEL);
    let (from_client, to_client) = io::split(TokioIo::new(client));
    let (from_upstream, to_upstream) = io::split(TokioIo::new(upstream));
    let mut up = pin!(pour(from_client, to_upstream));
    let mut down = pin!(pour(from_upstream, to_client));
    let shortest = (*timeouts.client).min(*timeouts.stream);
    tokio::select! {
        _ = &mut up => drop(timeout(LAST_WORDS, down).await),
        _ = &mut down => drop(timeout(LAST_WORDS, up).await),
        () = expiry(shortest, || Some(busy.activity().tunnel_deadline(&timeouts))) => {}
        () = busy.holding().evicted() => {}
        () = upstream_use.holding().evicted() => {}
    }
}

async fn pour(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    io::copy(&mut from, &mut to).await?;
    to.shutdown().await
}
