//! The client picks a request's upstream connection and timeouts, and retries it if that is safe.

use std::{error::Error, mem, sync::Arc, time::Duration};

use http::{HeaderValue, Request, Response, Uri, Version, header, uri::Authority};
use tokio::time::timeout;

use super::{
    SendMode, SendOptions, connection_auth,
    connector::Connector,
    download::Download,
    error::SendError,
    exchange::{Lease, UpstreamExchange},
    pool::{MAX_IDLE, Pool},
    upload::{RequestBody, Upload},
};
use crate::{
    error::{Result, ResultExt},
    log::LogThrottle,
    messages::HttpError,
    net::Endpoint,
    settings::{HttpUrl, Serve, Timeouts},
};

/// A request is lost if the upstream closes an idle connection just as it is sent. So one that
/// cannot be retried takes only a connection idle for less than gunicorn's 2 s, the shortest common
/// keep-alive.
const SURELY_OPEN: Duration = Duration::from_millis(1500);

pub(crate) struct Upstream {
    endpoint: Endpoint,
    /// This is the upstream's own name, as a `Host` header.
    pub(crate) host: HeaderValue,
    pub(crate) preserves_host: bool,
    /// Each worker has its own pool, because a connection belongs to one runtime.
    pools: Vec<Arc<Pool>>,
    timeouts: Timeouts,
    failures: LogThrottle,
}

impl Upstream {
    pub(crate) fn new(url: &HttpUrl, serve: &Serve) -> Result<Self> {
        Ok(Self {
            endpoint: Endpoint::new(url.clone(), serve.upstream_ca_file.as_deref())?,
            host: url.authority().as_str().try_into().context(|| format!("cannot use {url}"))?,
            // A TLS server expects the name that it was asked for in the handshake.
            preserves_host: serve.preserve_host.unwrap_or(!url.is_https()),
            pools: (0..serve.workers()).map(|_| Pool::shared()).collect(),
            timeouts: serve.timeouts,
            failures: LogThrottle::default(),
        })
    }

    pub(crate) async fn send(
        &self,
        options: &SendOptions<'_>,
        head: &mut Request<()>,
    ) -> Result<Response<Download>, SendError> {
        let url = &self.endpoint.url;
        let private =
            options.auth.pool(url, options.client, connection_auth::is_attempt(head.headers()));
        let pool = private.as_ref().unwrap_or(&self.pools[options.worker]);
        if options.mode != SendMode::Http1 {
            return Box::pin(self.send_http2(options, pool, head)).await;
        }
        let mut response = self.send_http1(options, pool, head).await?;
        if connection_auth::is_challenge(&response)
            && let Some(pool) = options.auth.pool(url, options.client, true)
        {
            response.body_mut().return_to(&pool);
        }
        Ok(response)
    }

    /// Sends over HTTP/1. A request is retried only after it fails on a reused connection, and only
    /// if none of it was sent or it is idempotent and has no body.
    async fn send_http1(
        &self,
        options: &SendOptions<'_>,
        pool: &Arc<Pool>,
        head: &mut Request<()>,
    ) -> Result<Response<Download>, SendError> {
        let is_repeatable = options.upload.is_none() && head.method().is_idempotent();
        let mut kept = pool.take(if is_repeatable { MAX_IDLE } else { SURELY_OPEN });
        loop {
            let was_kept = kept.is_some();
            let connection = match kept.take() {
                Some(connection) => connection,
                None => Box::pin(self.connecting(pool.connect(self.connector(options)))).await?,
            };
            let has_spare = was_kept && is_repeatable;
            let sent = if has_spare { head.clone() } else { mem::take(head) };
            match self.exchange(options, Lease::Http1(connection, Arc::downgrade(pool)), sent).await
            {
                Err(SendError::Unsent(unsent, _)) if was_kept => *head = *unsent,
                Err(SendError::Unanswered(error)) if has_spare && !error.is_parse() => {}
                result => return result,
            }
        }
    }

    /// Sends over HTTP/2, which also retries a request that the upstream says it has not processed.
    async fn send_http2(
        &self,
        options: &SendOptions<'_>,
        pool: &Pool,
        head: &mut Request<()>,
    ) -> Result<Response<Download>, SendError> {
        self.address_for_http2(head);
        let is_repeatable = options.upload.is_none() && head.method().is_idempotent();
        let mut is_first = true;
        options.upload.inspect(|upload| upload.keep_for_replay());
        loop {
            let stream = self.connecting(pool.multiplexer.stream(self.connector(options))).await?;
            let connection = Arc::clone(stream.account());
            let result = self.exchange(options, Lease::Http2(stream), head.clone()).await;
            let (is_unprocessed, is_streams_own) = match &result {
                Err(SendError::Unsent(..)) => (true, false),
                Err(SendError::Unanswered(error)) => {
                    let error = causes(error).find_map(|cause| cause.downcast_ref::<h2::Error>());
                    (error.is_some_and(is_unprocessed), error.is_some_and(h2::Error::is_reset))
                }
                _ => return result,
            };
            if is_unprocessed || !is_streams_own {
                pool.multiplexer.retire(&connection, options.client).await;
            }
            let may_repeat = is_unprocessed || is_repeatable;
            if !(mem::take(&mut is_first)
                && may_repeat
                && options.upload.is_none_or(Upload::rewind))
            {
                return result;
            }
        }
    }

    fn exchange(
        &self,
        options: &SendOptions<'_>,
        lease: Lease,
        head: Request<()>,
    ) -> impl Future<Output = Result<Response<Download>, SendError>> + use<> {
        let Timeouts { upstream, stream, .. } = self.timeouts;
        let max_wait = if options.mode == SendMode::Grpc { *stream } else { *upstream };
        let request = head.map(|()| RequestBody::new(options.upload));
        UpstreamExchange::new(lease, options, *upstream).run(request, max_wait, *stream)
    }

    fn connector<'a>(&'a self, options: &SendOptions<'a>) -> Connector<'a> {
        let (endpoint, max_wait) = (&self.endpoint, *self.timeouts.connect);
        Connector { endpoint, max_wait, bounds: options.bounds, client: options.client }
    }

    /// Moves the host into the URI, where HTTP/2 carries it.
    fn address_for_http2(&self, request: &mut Request<()>) {
        let url = &self.endpoint.url;
        let host = request.headers_mut().remove(header::HOST);
        let host = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let mut parts = mem::take(request.uri_mut()).into_parts();
        parts.scheme = Some(url.scheme().clone());
        parts.authority = Some(host.unwrap_or_else(|| url.authority().clone()));
        *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
        *request.version_mut() = Version::HTTP_2;
    }

    async fn connecting<T>(
        &self,
        connect: impl Future<Output = Result<T, SendError>>,
    ) -> Result<T, SendError> {
        timeout(*self.timeouts.connect, connect).await.unwrap_or(Err(SendError::ConnectTimeout))
    }

    /// Logs the cause, and returns an error for the client that names nothing inside the network.
    pub(crate) fn report(&self, failure: &SendError) -> HttpError {
        let problem = failure.problem();
        if failure.is_the_upstreams()
            && let Some(times) = self.failures.count()
        {
            let error = causes(failure).map(ToString::to_string).collect::<Vec<_>>().join(": ");
            let status = problem.status().as_u16();
            tracing::error!(upstream = %self.endpoint.url, status, error, times, "the upstream failed");
        }
        problem
    }
}

/// Returns whether the stream was refused, or is past the last of a GOAWAY (RFC 9113, section 8.7).
fn is_unprocessed(error: &h2::Error) -> bool {
    error.is_remote() && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |cause| (*cause).source())
}
