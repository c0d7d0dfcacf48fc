//! Serving one client's connection, over HTTP/1.1 or HTTP/2, with or without TLS.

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
    Busy, Handler, Terms,
    activity::Activity,
    pacer::Pacer,
    proxy_protocol,
    response::follow,
    socket::Socket,
    streams::{self, Streams},
};
use crate::{
    bounds::{GRACE, Holding, Place, weights},
    net::{BUFFER_BYTES, Protocol, STREAM_WINDOW, Stream, expiry},
    settings::Timeouts,
};

const MAX_STREAMS: u32 = 250;

/// Room for many uploads that wait in a queue, beside the one that they wait for.
const CONNECTION_WINDOW: u32 = 32 * STREAM_WINDOW;

/// What the server tells its connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Serving,
    Draining,
}

/// A connection that has been given a place.
pub(super) struct Arrival {
    pub(super) stream: TcpStream,
    pub(super) peer: IpAddr,
    pub(super) place: Place,
}

/// What a connection's requests share.
struct Shared<H> {
    handler: H,
    turnike: Turnike,
    peer: IpAddr,
    /// `None` if the peer is a trusted proxy, whose every request may be another client's.
    client: Option<IpAddr>,
    holding: Arc<Holding>,
    activity: Arc<Activity>,
    phase: watch::Receiver<Phase>,
}

/// `open` is given the peer, which the PROXY protocol may have replaced.
pub(super) async fn serve<H: Handler>(
    Arrival { stream, peer, place }: Arrival,
    terms: Terms,
    turnike: Turnike,
    open: impl FnOnce(IpAddr) -> H,
    phase: watch::Receiver<Phase>,
) {
    let Terms { timeouts, max_header_bytes, .. } = terms;
    let (activity, holding) = (Activity::new(), Arc::clone(place.holding()));
    let mut overseer = Overseer {
        activity: Arc::clone(&activity),
        holding: Arc::clone(&holding),
        timeouts,
        phase: phase.clone(),
    };
    let greeting = Box::pin(greet(stream, peer, &terms, &turnike, &holding));
    let Some(Ok((stream, peer, protocol))) = overseer.run({ greeting }.as_mut(), |_| ()).await
    else {
        return;
    };
    let is_trusted = turnike.trusts(peer);
    let shared = Arc::new(Shared {
        handler: open(peer),
        client: (!is_trusted).then(|| client_of(&turnike, peer)),
        turnike,
        peer,
        holding: Arc::clone(&holding),
        activity: Arc::clone(&activity),
        phase,
    });

    let service = service_fn(move |request: Request<Incoming>| {
        let shared = Arc::clone(&shared);
        let busy = shared.begin(&request, protocol);
        let is_head = request.method() == Method::HEAD;
        async move {
            let Shared { handler, phase, .. } = &*shared;
            let mut response = handler.handle(request, &busy).await;
            // The first look takes no lock.
            let is_last = phase.has_changed().unwrap_or(true) && *phase.borrow() == Phase::Draining;
            if is_last
                && protocol == Protocol::Http1
                && response.status() != StatusCode::SWITCHING_PROTOCOLS
            {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(follow(response, busy, protocol, is_head))
        }
    });
    let mut socket = Socket::new(stream, protocol, &terms, Arc::clone(&activity), place);
    // A proxy's connection must not wait or give way for what one of its clients sends.
    if protocol == Protocol::Http2 && !is_trusted {
        socket.pacer = Some(Pacer::new());
    }
    let socket = TokioIo::new(socket);

    if protocol == Protocol::Http2 {
        activity.note_http2();
        let connection = http2::Builder::new(Streams::new(*timeouts.client, holding))
            .max_header_list_size(u32::try_from(max_header_bytes).unwrap_or(u32::MAX))
            .max_concurrent_streams(MAX_STREAMS)
            .max_send_buf_size(BUFFER_BYTES)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .serve_connection(socket, service);
        let say_goodbye = |connection: Pin<&mut http2::Connection<_, _, _>>| {
            // A request may cross the GOAWAY.
            activity.note_progress();
            connection.graceful_shutdown();
        };
        overseer.run(Box::pin(connection).as_mut(), say_goodbye).await;
    } else {
        let connection = http1::Builder::new()
            // Otherwise hyper copies every body into its own buffer.
            .writev(true)
            .max_buf_size(BUFFER_BYTES.max(max_header_bytes))
            .max_header_size(max_header_bytes)
            .header_read_timeout(None)
            .serve_connection(socket, service);
        // A task of its own, so that a request does not also poll the overseer's timers.
        let mut task = tokio::spawn(connection.with_upgrades());
        // hyper's graceful shutdown would close under a request that is on its way. The next
        // response says goodbye instead.
        overseer.run(Pin::new(&mut task), |_| ()).await;
        task.abort();
    }
}

impl<H> Shared<H> {
    /// Counts a request among its client's.
    fn begin(&self, request: &Request<Incoming>, protocol: Protocol) -> Busy {
        let weight = weights::request(request);
        if let Some(client) = self.client {
            return Busy::new(&self.activity, client, self.holding.charge(weight));
        }
        let client = self.turnike.client_address(self.peer, request.headers());
        let charge = if protocol == Protocol::Http1 {
            self.holding.assign(Some(client), false);
            self.holding.charge(weight)
        } else {
            streams::hold_next(&self.holding, client).charge(weight)
        };
        Busy::new(&self.activity, client, charge)
    }
}

/// Reads the PROXY protocol's header and makes the TLS handshake, where they are due. Then finds out
/// which HTTP the client speaks.
async fn greet(
    mut stream: TcpStream,
    mut peer: IpAddr,
    terms: &Terms,
    turnike: &Turnike,
    holding: &Holding,
) -> io::Result<(Stream, IpAddr, Protocol)> {
    stream.set_nodelay(true)?;
    holding.grow(weights::CONNECTION);
    if terms.proxy_protocol && turnike.trusts(peer) {
        peer = proxy_protocol::read_source(&mut stream, peer).await?;
        holding.assign(Some(client_of(turnike, peer)), false);
    }
    // Under TLS too, so that a silent connection is not weighed as a handshake.
    let mut start = [0; 4];
    stream.peek(&mut start).await?;
    let (is_http2, stream): (_, Stream) = if let Some(tls) = &terms.tls {
        // It is not a use, for a client that dawdles here is among the first to give way.
        holding.grow(weights::TLS + weights::TLS_BUFFER);
        let stream = tls.accept(stream).await?;
        holding.resize(weights::TLS_BUFFER, 0);
        (stream.get_ref().1.alpn_protocol() == Some(b"h2"), Box::new(stream))
    } else {
        (start == *b"PRI ", Box::new(stream))
    };
    if is_http2 {
        holding.grow(weights::HTTP2);
    }
    Ok((stream, peer, if is_http2 { Protocol::Http2 } else { Protocol::Http1 }))
}

/// The client that `peer` is, when it speaks for itself.
pub(super) fn client_of(turnike: &Turnike, peer: IpAddr) -> IpAddr {
    turnike.client_address(peer, &HeaderMap::new())
}

/// Decides when a connection has lasted long enough.
struct Overseer {
    activity: Arc<Activity>,
    holding: Arc<Holding>,
    timeouts: Timeouts,
    phase: watch::Receiver<Phase>,
}

impl Overseer {
    /// Runs `work` until the client is overdue, must give way, or rests while the server is stopping.
    async fn run<F: Future>(
        &mut self,
        mut work: Pin<&mut F>,
        say_goodbye: impl FnOnce(Pin<&mut F>),
    ) -> Option<F::Output> {
        let Self { activity, holding, timeouts, phase } = self;
        let shortest: Duration = (*timeouts.header).min(*timeouts.client).min(*timeouts.idle);
        tokio::select! {
            biased;
            () = holding.evicted() => {}
            output = &mut work => return Some(output),
            () = expiry(shortest, || activity.deadline(timeouts, false)) => {}
            _ = phase.wait_for(|phase| *phase == Phase::Draining) => {}
        }
        say_goodbye(work.as_mut());
        tokio::select! {
            biased;
            // A client that is told can send its next request elsewhere.
            () = holding.evicted() => (holding.uses() == 0).then(|| work.now_or_never()).flatten(),
            output = &mut work => Some(output),
            () = expiry(shortest.min(GRACE), || activity.deadline(timeouts, true)) => None,
        }
    }
}
