//! One client connection is served here, over HTTP/1.1 or HTTP/2, with or without TLS.

use std::{convert::Infallible, io, net::IpAddr, pin::Pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header};
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, sync::watch};
use turnike::Turnike;

use super::{
    ConnectionConfig, Handler, RequestGuard,
    activity::ClientActivity,
    pacer::Pacer,
    proxy_protocol,
    response::follow,
    socket::Socket,
    streams::{self, StreamExecutor},
};
use crate::{
    bounds::{Account, ConnectionSlot, GRACE, weights},
    net::{BUFFER_BYTES, BoxStream, HttpVersion, STREAM_WINDOW, expiry},
    settings::Timeouts,
};

const MAX_STREAMS: u32 = 250;

/// The window is large, so that queued uploads cannot block the upload that they wait for.
const CONNECTION_WINDOW: u32 = 32 * STREAM_WINDOW;

/// The server broadcasts its phase to its connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Serving,
    Draining,
}

pub(super) struct NewConnection {
    pub(super) stream: TcpStream,
    pub(super) peer: IpAddr,
    pub(super) slot: ConnectionSlot,
}

/// All requests on one connection share this context.
struct ConnectionContext<H> {
    handler: H,
    turnike: Turnike,
    peer: IpAddr,
    /// A trusted proxy has no client here, because each request may be from a different one.
    client: Option<IpAddr>,
    account: Arc<Account>,
    activity: Arc<ClientActivity>,
    phase: watch::Receiver<Phase>,
}

/// Serves a connection. `open` is given the peer, which the PROXY protocol may have replaced.
pub(super) async fn serve<H: Handler>(
    NewConnection { stream, peer, slot }: NewConnection,
    config: ConnectionConfig,
    turnike: Turnike,
    open: impl FnOnce(IpAddr) -> H,
    phase: watch::Receiver<Phase>,
) {
    let ConnectionConfig { timeouts, max_header_bytes, .. } = config;
    let (activity, account) = (ClientActivity::new(), Arc::clone(slot.account()));
    let mut supervisor = Supervisor {
        activity: Arc::clone(&activity),
        account: Arc::clone(&account),
        timeouts,
        phase: phase.clone(),
    };
    let handshake = Box::pin(handshake(stream, peer, &config, &turnike, &account));
    let Some(Ok((stream, peer, protocol))) = supervisor.run({ handshake }.as_mut(), |_| ()).await
    else {
        return;
    };
    let is_trusted = turnike.trusts(peer);
    let shared = Arc::new(ConnectionContext {
        handler: open(peer),
        client: (!is_trusted).then(|| client_of(&turnike, peer)),
        turnike,
        peer,
        account: Arc::clone(&account),
        activity: Arc::clone(&activity),
        phase,
    });

    let service = service_fn(move |request: Request<Incoming>| {
        let shared = Arc::clone(&shared);
        let guard = shared.begin(&request, protocol);
        let is_head = request.method() == Method::HEAD;
        async move {
            let ConnectionContext { handler, phase, .. } = &*shared;
            let mut response = handler.handle(request, &guard).await;
            // `has_changed` comes first because it takes no lock.
            let is_last = phase.has_changed().unwrap_or(true) && *phase.borrow() == Phase::Draining;
            if is_last
                && protocol == HttpVersion::Http1
                && response.status() != StatusCode::SWITCHING_PROTOCOLS
            {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(follow(response, guard, protocol, is_head))
        }
    });
    let mut socket = Socket::new(stream, protocol, &config, Arc::clone(&activity), slot);
    // A trusted proxy is not paced, or one of its clients could slow down the others.
    if protocol == HttpVersion::Http2 && !is_trusted {
        socket.pacer = Some(Pacer::new());
    }
    let socket = TokioIo::new(socket);

    if protocol == HttpVersion::Http2 {
        activity.note_http2();
        let connection = http2::Builder::new(StreamExecutor::new(*timeouts.client, account))
            .max_header_list_size(u32::try_from(max_header_bytes).unwrap_or(u32::MAX))
            .max_concurrent_streams(MAX_STREAMS)
            .max_send_buf_size(BUFFER_BYTES)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .serve_connection(socket, service);
        let shut_down = |connection: Pin<&mut http2::Connection<_, _, _>>| {
            // A request may already be in flight when GOAWAY is sent, so restart the idle timeout.
            activity.note_progress();
            connection.graceful_shutdown();
        };
        supervisor.run(Box::pin(connection).as_mut(), shut_down).await;
    } else {
        let connection = http1::Builder::new()
            // Without vectored writes, hyper copies every body into its own buffer.
            .writev(true)
            .max_buf_size(BUFFER_BYTES.max(max_header_bytes))
            .max_header_size(max_header_bytes)
            .header_read_timeout(None)
            .serve_connection(socket, service);
        // A separate task spares each request from polling the supervisor's timers.
        let mut task = tokio::spawn(connection.with_upgrades());
        // hyper's graceful shutdown would close the connection under a request in flight. The next
        // response carries `Connection: close` instead.
        supervisor.run(Pin::new(&mut task), |_| ()).await;
        task.abort();
    }
}

impl<H> ConnectionContext<H> {
    /// Counts a request toward its client's share of the bounds.
    fn begin(&self, request: &Request<Incoming>, protocol: HttpVersion) -> RequestGuard {
        let weight = weights::request(request);
        if let Some(client) = self.client {
            return RequestGuard::new(&self.activity, client, self.account.allocate(weight));
        }
        let client = self.turnike.client_address(self.peer, request.headers());
        let allocation = if protocol == HttpVersion::Http1 {
            self.account.assign(Some(client), false);
            self.account.allocate(weight)
        } else {
            streams::account_for_next(&self.account, client).allocate(weight)
        };
        RequestGuard::new(&self.activity, client, allocation)
    }
}

/// Reads the PROXY protocol header and makes the TLS handshake, if they are configured. Then
/// detects the client's HTTP version.
async fn handshake(
    mut stream: TcpStream,
    mut peer: IpAddr,
    config: &ConnectionConfig,
    turnike: &Turnike,
    account: &Account,
) -> io::Result<(BoxStream, IpAddr, HttpVersion)> {
    stream.set_nodelay(true)?;
    account.grow(weights::CONNECTION);
    if config.proxy_protocol && turnike.trusts(peer) {
        peer = proxy_protocol::read_source(&mut stream, peer).await?;
        account.assign(Some(client_of(turnike, peer)), false);
    }
    // Peek under TLS too, so that a silent connection is not weighed as a handshake.
    let mut start = [0; 4];
    stream.peek(&mut start).await?;
    let (is_http2, stream): (_, BoxStream) = if let Some(tls) = &config.tls {
        // This is no `Allocation`, so a client that stalls here looks idle and is evicted early.
        account.grow(weights::TLS + weights::TLS_BUFFER);
        let stream = tls.accept(stream).await?;
        account.resize(weights::TLS_BUFFER, 0);
        (stream.get_ref().1.alpn_protocol() == Some(b"h2"), Box::new(stream))
    } else {
        (start == *b"PRI ", Box::new(stream))
    };
    if is_http2 {
        account.grow(weights::HTTP2);
    }
    Ok((stream, peer, if is_http2 { HttpVersion::Http2 } else { HttpVersion::Http1 }))
}

/// Returns the client address of a peer that is not forwarding for anyone.
pub(super) fn client_of(turnike: &Turnike, peer: IpAddr) -> IpAddr {
    turnike.client_address(peer, &HeaderMap::new())
}

/// A supervisor ends a connection on a timeout, an eviction or a drain.
struct Supervisor {
    activity: Arc<ClientActivity>,
    account: Arc<Account>,
    timeouts: Timeouts,
    phase: watch::Receiver<Phase>,
}

impl Supervisor {
    /// Runs `work` until the client times out, is evicted, or is idle while the server drains.
    async fn run<F: Future>(
        &mut self,
        mut work: Pin<&mut F>,
        shut_down: impl FnOnce(Pin<&mut F>),
    ) -> Option<F::Output> {
        let Self { activity, account, timeouts, phase } = self;
        let shortest: Duration = (*timeouts.header).min(*timeouts.client).min(*timeouts.idle);
        tokio::select! {
            biased;
            () = account.evicted() => {}
            output = &mut work => return Some(output),
            () = expiry(shortest, || activity.deadline(timeouts, false)) => {}
            _ = phase.wait_for(|phase| *phase == Phase::Draining) => {}
        }
        shut_down(work.as_mut());
        tokio::select! {
            biased;
            // One more poll sends an idle client its GOAWAY, so that it can reconnect elsewhere.
            () = account.evicted() => (account.uses() == 0).then(|| work.now_or_never()).flatten(),
            output = &mut work => Some(output),
            () = expiry(shortest.min(GRACE), || activity.deadline(timeouts, true)) => None,
        }
    }
}
