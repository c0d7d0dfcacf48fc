//! The server listens on a port, admits connections within the bounds, and drains them.

use std::{io::Write, net::IpAddr, sync::Arc, time::Duration};

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    time::sleep,
};
use turnike::Turnike;

use super::{
    ConnectionConfig, Handler, Workers,
    connection::{self, NewConnection, Phase, client_of},
};
use crate::{
    bounds::{Bound, Bounds, Side},
    error::{Result, ResultExt},
    log::LogThrottle,
    net::limit_unsent,
    settings::HostPort,
};

/// The kernel queues at most this many connections that the server has not accepted yet.
const BACKLOG: i32 = 4096;

const FULL: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";

pub(crate) struct Server {
    pub(crate) bounds: Arc<Bounds>,
    /// The limiter knows the trusted proxies, and which addresses count as one client.
    turnike: Turnike,
    phase: watch::Sender<Phase>,
    accept_errors: LogThrottle,
}

pub(crate) fn bind(address: &HostPort) -> Result<std::net::TcpListener> {
    let open = || {
        let address = address.resolve()?;
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        // On Windows, `SO_REUSEADDR` would let two servers share the port.
        socket.set_reuse_address(cfg!(unix))?;
        // Connections inherit the next two options. Keepalive detects clients that have vanished.
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))?;
        limit_unsent(&socket);
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        std::io::Result::Ok(socket.into())
    };
    open().context(|| format!("cannot listen on {address}"))
}

impl Server {
    pub(crate) fn new(bounds: Arc<Bounds>, turnike: Turnike) -> Arc<Self> {
        Arc::new(Self {
            bounds,
            turnike,
            phase: watch::Sender::new(Phase::Serving),
            accept_errors: LogThrottle::default(),
        })
    }

    pub(crate) fn connections(&self) -> usize {
        self.bounds.used(Bound::Connections)
    }

    pub(crate) fn is_draining(&self) -> bool {
        *self.phase.borrow() == Phase::Draining
    }

    /// Makes [`run`](Self::run) stop listening, and return when the last connection has ended.
    pub(crate) fn drain(&self) {
        self.phase.send_replace(Phase::Draining);
    }

    /// Serves `listener`. `open` makes each connection's handler from its peer, whether it has TLS,
    /// and the number of its worker.
    pub(crate) async fn run<H: Handler>(
        self: Arc<Self>,
        listener: TcpListener,
        workers: Workers,
        config: impl Fn() -> ConnectionConfig,
        open: impl FnOnce(IpAddr, bool, usize) -> H + Clone + Send + 'static,
    ) {
        let start = |stream: std::net::TcpStream, peer, slot| {
            let config = config();
            let is_tls = config.tls.is_some();
            let Some(slot) = slot else { return turn_away(stream, is_tls) };
            let (worker, open) = (workers.least_busy(), open.clone());
            let (turnike, phase) = (self.turnike.clone(), self.phase.subscribe());
            workers.spawn(worker, async move {
                if let Ok(stream) = TcpStream::from_std(stream) {
                    let open = move |peer| open(peer, is_tls, worker);
                    connection::serve(
                        NewConnection { stream, peer, slot },
                        config,
                        turnike,
                        open,
                        phase,
                    )
                    .await;
                }
            });
        };
        let admit = |peer| self.bounds.admit(Side::Client, client_of(&self.turnike, peer));
        let mut phase = self.phase.subscribe();
        loop {
            let accepted = tokio::select! {
                biased;
                _ = phase.wait_for(|phase| *phase == Phase::Draining) => break,
                accepted = listener.accept() => accepted,
            };
            // The stream leaves this runtime, so that its worker's runtime can register it.
            match accepted.and_then(|(stream, peer)| Ok((stream.into_std()?, peer.ip()))) {
                Ok((stream, peer)) => start(stream, peer, admit(peer).await),
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if let Some(times) = self.accept_errors.count() {
                        tracing::error!(%error, times, "cannot accept a connection");
                    }
                    sleep(Duration::from_millis(50)).await;
                }
            }
        }
        // Connections in the kernel's backlog may have sent a request already, so serve them too.
        for _ in 0..BACKLOG {
            let Ok((socket, peer)) = SockRef::from(&listener).accept() else { break };
            if let (Some(peer), Ok(())) = (peer.as_socket(), socket.set_nonblocking(true)) {
                start(socket.into(), peer.ip(), admit(peer.ip()).await);
            }
        }
        drop(listener);
        self.bounds.emptied().await;
    }
}

fn turn_away(mut stream: std::net::TcpStream, is_tls: bool) {
    if !is_tls {
        // Unread bytes would turn the close into a reset.
        let _ = std::io::Read::read(&mut stream, &mut [0; 8192]);
        let _ = stream.write(FULL);
    }
}
