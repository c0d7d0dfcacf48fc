//! Sending a request to the upstream: on which connection, for how long, and when a second time.

use std::{error::Error, sync::Arc, time::Duration};

use http::{HeaderValue, Request, Response, StatusCode, Uri, Version, header, uri::Authority};
use hyper::{body::Incoming, client::conn::TrySendError};
use tokio::time::timeout;
use turnike::decide::Hold;

use super::{
    body::Upload,
    exchange::{Failure, answered, holding, holding_multiplexed},
    pool::{MAX_IDLE, Pool},
};
use crate::{
    endpoint::Endpoint,
    error::{Context, Result},
    log::Seldom,
    problem::Problem,
    server::BoxError,
    settings::{Serve, Timeouts, Url},
};

/// A request that crosses the upstream's closing of an idle connection is lost. One that cannot be
/// sent again therefore takes only a connection younger than gunicorn's 2 s, the shortest common
/// keep-alive.
const SURELY_OPEN: Duration = Duration::from_millis(1500);

pub(crate) struct Upstream {
    endpoint: Endpoint,
    /// Its own name, as a `Host` header.
    pub(super) host: HeaderValue,
    pub(super) preserves_host: bool,
    /// One for each worker, since a connection belongs to a runtime.
    pools: Vec<Arc<Pool>>,
    timeouts: Timeouts,
    failures: Seldom,
}

pub(super) struct Answer {
    pub(super) response: Response<Incoming>,
    /// To hold while the response lasts.
    pub(super) stream: Option<Arc<()>>,
}

/// How a request is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    Http1,
    Http2,
    /// Over HTTP/2. A stream's head may come only with its first message. Cancelling is a part of
    /// the protocol, so the call and its permits end when its client leaves.
    Grpc,
}

impl Upstream {
    pub(crate) fn new(url: &Url, serve: &Serve) -> Result<Self> {
        Ok(Self {
            endpoint: Endpoint::new(url.clone(), serve.upstream_ca_file.as_deref())?,
            host: url.authority().as_str().try_into().context(|| format!("cannot use {url}"))?,
            // A TLS server expects the name that it was asked for in the handshake.
            preserves_host: serve.preserve_host.unwrap_or(!url.is_https()),
            pools: (0..serve.workers()).map(|_| Pool::new()).collect(),
            timeouts: serve.timeouts,
            failures: Seldom::default(),
        })
    }

    /// Sends a request again only if none of it went out, or if it is idempotent, has no body, and
    /// failed on a connection that had been kept.
    pub(super) async fn send(
        &self,
        worker: usize,
        manner: Manner,
        mut request: Request<Upload>,
        hold: Option<&Hold>,
    ) -> Result<Answer, Failure> {
        let pool = &self.pools[worker];
        let (patience, hold) = match manner {
            Manner::Http1 | Manner::Http2 => {
                (*self.timeouts.upstream, hold.filter(|hold| hold.is_enforced()))
            }
            Manner::Grpc => (*self.timeouts.stream, None),
        };
        if manner != Manner::Http1 {
            return Box::pin(self.send_multiplexed(pool, request, patience, hold)).await;
        }
        let progress = request.body().progress();
        let is_repeatable = progress.is_none() && request.method().is_idempotent();
        let mut kept = pool.take(if is_repeatable { MAX_IDLE } else { SURELY_OPEN });
        loop {
            let was_kept = kept.is_some();
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => Box::pin(self.connecting(pool.connect(&self.endpoint))).await?,
            };
            let spare = (was_kept && is_repeatable).then(|| copy(&request));
            let attempt;
            if let Some(hold) = hold {
                (attempt, connection) =
                    Box::pin(holding(hold.clone(), connection, request, patience)).await?;
            } else {
                let sent = connection.sender.try_send_request(request);
                attempt = answered(sent, progress.as_deref(), patience).await?;
            }
            match attempt {
                Ok(response) => {
                    pool.put(connection);
                    return Ok(Answer { response, stream: None });
                }
                Err(failed) => request = second_try(failed, spare, was_kept)?,
            }
        }
    }

    async fn send_multiplexed(
        &self,
        pool: &Pool,
        mut request: Request<Upload>,
        patience: Duration,
        hold: Option<&Hold>,
    ) -> Result<Answer, Failure> {
        self.address_for_http2(&mut request);
        let progress = request.body().progress();
        let mut is_first = true;
        loop {
            let mut connection = self.connecting(pool.multiplexed(&self.endpoint)).await?;
            let is_repeatable = is_first && progress.is_none() && request.method().is_idempotent();
            let spare = is_repeatable.then(|| copy(&request));
            let attempt = if let Some(hold) = hold {
                let connection = connection.clone();
                Box::pin(holding_multiplexed(hold.clone(), connection, request, patience)).await
            } else {
                let sent = connection.sender.try_send_request(request);
                answered(sent, progress.as_deref(), patience).await
            };
            // It may be on its way out, or dead without a word.
            if matches!(attempt, Ok(Err(_)) | Err(Failure::Timeout)) {
                pool.retire(&connection.streams).await;
            }
            match attempt? {
                Ok(response) => return Ok(Answer { response, stream: Some(connection.streams) }),
                Err(failed) => request = second_try(failed, spare, std::mem::take(&mut is_first))?,
            }
        }
    }

    /// HTTP/2 carries the host in the target.
    fn address_for_http2(&self, request: &mut Request<Upload>) {
        let url = &self.endpoint.url;
        let host = request.headers_mut().remove(header::HOST);
        let host = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let mut parts = std::mem::take(request.uri_mut()).into_parts();
        parts.scheme = Some(url.scheme().clone());
        parts.authority = Some(host.unwrap_or_else(|| url.authority().clone()));
        *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
        *request.version_mut() = Version::HTTP_2;
    }

    async fn connecting<T>(
        &self,
        connect: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, Failure> {
        let connected = timeout(*self.timeouts.connect, connect).await;
        connected.map_err(|_| Failure::ConnectTimeout)?.map_err(Failure::Unreachable)
    }

    /// Logs the cause, and gives the client's version, which names nothing inside the network.
    pub(super) fn report(&self, failure: Failure) -> Problem {
        use StatusCode as Status;
        let (status, detail, cause) = match failure {
            Failure::ClientStalled => {
                return Problem::new(
                    Status::REQUEST_TIMEOUT,
                    "The request's body arrived too slowly.",
                );
            }
            Failure::ClientFailed => {
                return Problem::bad_request("The request's body is malformed or incomplete.");
            }
            Failure::Unreachable(cause) => {
                (Status::BAD_GATEWAY, "The upstream server cannot be reached.", cause)
            }
            Failure::Broken(cause) => {
                (Status::BAD_GATEWAY, "The upstream server gave no valid response.", cause)
            }
            Failure::ConnectTimeout => (
                Status::GATEWAY_TIMEOUT,
                "The upstream server cannot be reached.",
                "no connection within serve.timeouts.connect".into(),
            ),
            Failure::Timeout => (
                Status::GATEWAY_TIMEOUT,
                "The upstream server did not answer in time.",
                "no response within serve.timeouts.upstream, or stream for gRPC".into(),
            ),
        };
        if let Some(times) = self.failures.count() {
            let causes =
                std::iter::successors(Some(&*cause as &dyn Error), |cause| (*cause).source());
            let error = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
            tracing::error!(upstream = %self.endpoint.url, status = status.as_u16(), error, times, "the upstream failed");
        }
        Problem::new(status, detail)
    }
}

/// The request to send on another connection, if there is one.
fn second_try(
    mut failed: TrySendError<Request<Upload>>,
    spare: Option<Request<Upload>>,
    is_allowed: bool,
) -> Result<Request<Upload>, Failure> {
    let spare = spare.filter(|_| !failed.error().is_parse());
    let request = failed.take_message().or(spare).filter(|_| is_allowed);
    request.ok_or_else(|| Failure::Broken(failed.into_error().into()))
}

fn copy(request: &Request<Upload>) -> Request<Upload> {
    let mut copy = Request::new(Upload::default());
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.version_mut() = request.version();
    *copy.headers_mut() = request.headers().clone();
    copy
}
