//! Waiting for the upstream's answer to one request, also after its client has left.
//!
//! Most servers finish a request whose connection has closed. So one that holds concurrency permits
//! waits in a task of its own, or hanging up would be a way around the limit.

use std::{pin::pin, time::Duration};

use http::{Request, Response};
use hyper::{body::Incoming, client::conn::TrySendError};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use turnike::decide::Hold;

use super::{
    body::{Progress, Turn, Upload},
    pool::{Connection, Multiplexed},
};
use crate::server::BoxError;

pub(super) type Attempt = Result<Response<Incoming>, TrySendError<Request<Upload>>>;

pub(super) enum Failure {
    Unreachable(BoxError),
    ConnectTimeout,
    Broken(BoxError),
    Timeout,
    ClientStalled,
    ClientFailed,
}

/// Waits for the response. The time that the client takes over its body is not the upstream's.
pub(super) async fn answered(
    attempt: impl Future<Output = Attempt>,
    progress: Option<&Mutex<Progress>>,
    patience: Duration,
) -> Result<Attempt, Failure> {
    let mut attempt = pin!(attempt);
    let mut deadline = Instant::now() + patience;
    loop {
        let result = timeout_at(deadline, &mut attempt).await;
        let upload = progress.map(Mutex::lock).map(|it| (it.turn, it.uploaded + patience));
        deadline = match (result, upload) {
            (Ok(Ok(response)), _) => return Ok(Ok(response)),
            (_, Some((Turn::ClientStalled, _))) => return Err(Failure::ClientStalled),
            (_, Some((Turn::ClientFailed, _))) => return Err(Failure::ClientFailed),
            (Ok(failed), _) => return Ok(failed),
            (Err(_), Some((Turn::Client, _))) => Instant::now() + patience,
            (Err(_), Some((Turn::Upstream { .. }, later))) if later > deadline => later,
            (Err(_), _) => return Err(Failure::Timeout),
        };
    }
}

/// Sends a request over HTTP/1, and keeps `hold` until the upstream answers, closes or times out.
/// Dropping the future changes none of that.
pub(super) async fn holding(
    hold: Hold,
    mut connection: Connection,
    request: Request<Upload>,
    patience: Duration,
) -> Result<(Attempt, Connection), Failure> {
    detached(async move {
        let progress = request.body().progress();
        let attempt = connection.sender.try_send_request(request);
        let failure = match answered(attempt, progress.as_deref(), patience).await {
            Ok(attempt) => return Ok((attempt, connection)),
            Err(Failure::Timeout) => return Err(Failure::Timeout),
            Err(failure) => failure,
        };
        // A handler that ignores the body is at work without it.
        tokio::spawn(async move {
            let _ = timeout(patience, connection.remains.wind_down()).await;
            drop(hold);
        });
        Err(failure)
    })
    .await
}

/// [`holding`], over HTTP/2.
pub(super) async fn holding_multiplexed(
    hold: Hold,
    mut connection: Multiplexed,
    request: Request<Upload>,
    patience: Duration,
) -> Result<Attempt, Failure> {
    detached(async move {
        let progress = request.body().progress();
        let attempt = connection.sender.try_send_request(request);
        let answer = answered(attempt, progress.as_deref(), patience).await;
        drop((hold, connection));
        answer
    })
    .await
}

async fn detached<T: Send + 'static>(
    exchange: impl Future<Output = Result<T, Failure>> + Send + 'static,
) -> Result<T, Failure> {
    tokio::spawn(exchange).await.map_err(|error| Failure::Broken(error.into()))?
}
