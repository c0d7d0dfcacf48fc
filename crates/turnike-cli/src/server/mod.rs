//! An HTTP server that no client can hold up: listening, the cap on connections, and draining.

mod activity;
mod connection;
mod response;
mod socket;
mod workers;

use std::{
    io::Write,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

pub(crate) use self::{
    activity::{Activity, Busy, expiry},
    workers::{Stopper, Workers},
};
use crate::{
    error::{Context, Result},
    log::Seldom,
    settings::{Address, Timeouts},
};

/// The most that is buffered for one direction of one connection.
pub(crate) const BUFFER_BYTES: usize = 128 * 1024;

/// The most that a peer may send ahead on one HTTP/2 stream.
pub(crate) const STREAM_WINDOW: u32 = 256 * 1024;

const FULL: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Answers the requests of one connection.
pub(crate) trait Handler: Send + Sync + 'static {
    type Body: Body<Data = Bytes, Error: Into<BoxError> + Send> + Send + 'static;

    fn handle(
        &self,
        request: Request<Incoming>,
        activity: &Arc<Activity>,
    ) -> impl Future<Output = Response<Self::Body>> + Send;
}

/// What a connection is held to, for as long as it lasts.
#[derive(Clone)]
pub(crate) struct Terms {
    pub(crate) timeouts: Timeouts,
    pub(crate) max_header_bytes: usize,
    pub(crate) tls: Option<TlsAcceptor>,
}

/// What the server tells its connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Sent again whenever the server is full, for resting connections to make room.
    Serving,
    Draining,
}

/// The connections of one listener.
#[derive(Debug)]
pub(crate) struct Server {
    places: Arc<Semaphore>,
    capacity: u32,
    phase: watch::Sender<Phase>,
    troubles: Seldom,
}

/// Opens a port.
pub(crate) fn bind(address: &Address) -> Result<std::net::TcpListener> {
    let open = || {
        let address = address.resolve()?;
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        // On Windows this would let two servers share the port.
        socket.set_reuse_address(cfg!(unix))?;
        // Connections inherit these two. The first finds clients that vanished in a quiet stream.
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))?;
        limit_unsent(&socket);
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(4096)?;
        std::io::Result::Ok(socket.into())
    };
    open().context(|| format!("cannot listen on {address}"))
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

impl Server {
    pub(crate) fn new(capacity: u32) -> Arc<Self> {
        Arc::new(Self {
            places: Arc::new(Semaphore::new(capacity as usize)),
            capacity,
            phase: watch::Sender::new(Phase::Serving),
            troubles: Seldom::default(),
        })
    }

    pub(crate) fn connections(&self) -> usize {
        self.capacity as usize - self.places.available_permits()
    }

    pub(crate) fn is_draining(&self) -> bool {
        *self.phase.borrow() == Phase::Draining
    }

    /// Makes [`run`](Self::run) stop listening, and return when the last connection has ended.
    pub(crate) fn drain(&self) {
        self.phase.send_replace(Phase::Draining);
    }

    /// Serves `listener`. `open` is given each connection's peer and the number of its worker.
    pub(crate) async fn run<H: Handler>(
        self: Arc<Self>,
        listener: TcpListener,
        workers: Workers,
        open: impl Fn(SocketAddr, usize) -> (Terms, H),
    ) {
        let start = |stream: std::net::TcpStream, peer, place| {
            let worker = workers.least_busy();
            let (terms, handler) = open(peer, worker);
            let mut phase = self.phase.subscribe();
            if self.is_draining() {
                phase.mark_changed();
            }
            workers.spawn(worker, async move {
                if let Ok(stream) = TcpStream::from_std(stream) {
                    connection::serve(stream, place, terms, handler, phase).await;
                }
            });
        };
        let mut phase = self.phase.subscribe();
        let mut made_room = None;
        loop {
            let accepted = tokio::select! {
                biased;
                _ = phase.wait_for(|phase| *phase == Phase::Draining) => break,
                accepted = listener.accept() => accepted,
            };
            // Its worker's runtime registers it anew.
            match accepted.and_then(|(stream, peer)| Ok((stream.into_std()?, peer))) {
                Ok((stream, peer)) => match self.place(&mut made_room).await {
                    Some(place) => start(stream, peer, place),
                    None => self.turn_away(stream, open(peer, 0).0.tls.is_some()),
                },
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if let Some(times) = self.troubles.count() {
                        tracing::error!(%error, times, "cannot accept a connection");
                    }
                    sleep(Duration::from_millis(50)).await;
                }
            }
        }
        // Those that the kernel has accepted may have sent a request already.
        let backlog = std::iter::from_fn(|| SockRef::from(&listener).accept().ok());
        for (socket, peer) in backlog.take(self.capacity as usize) {
            let place = Arc::clone(&self.places).try_acquire_owned();
            if let (Ok(place), Some(peer), Ok(())) =
                (place, peer.as_socket(), socket.set_nonblocking(true))
            {
                start(socket.into(), peer, place);
            }
        }
        drop(listener);
        let _ = self.places.acquire_many(self.capacity).await;
    }

    /// A place for one more connection. A full server closes those that rest or dawdle over a
    /// header, so that holding connections open keeps nobody else out.
    async fn place(&self, made_room: &mut Option<Instant>) -> Option<OwnedSemaphorePermit> {
        const INTERVAL: Duration = Duration::from_millis(250);
        if let Ok(place) = Arc::clone(&self.places).try_acquire_owned() {
            return Some(place);
        }
        if made_room.is_some_and(|then| then.elapsed() < INTERVAL) {
            return None;
        }
        self.phase.send_modify(|_| ());
        let place = timeout(INTERVAL / 5, Arc::clone(&self.places).acquire_owned()).await;
        *made_room = Some(Instant::now());
        place.ok()?.ok()
    }

    fn turn_away(&self, mut stream: std::net::TcpStream, is_tls: bool) {
        if let Some(times) = self.troubles.count() {
            tracing::warn!(
                max_connections = self.capacity,
                times,
                "turned a connection away: the server is full"
            );
        }
        if !is_tls {
            // Unread bytes would turn the close into a reset.
            let _ = std::io::Read::read(&mut stream, &mut [0; 8192]);
            let _ = stream.write(FULL);
        }
    }
}
