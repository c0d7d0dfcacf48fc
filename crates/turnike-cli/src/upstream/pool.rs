//! A pool keeps upstream connections for one worker, or for one client that has logged in on them.

use std::{
    collections::VecDeque,
    net::IpAddr,
    sync::{Arc, Once},
    time::Duration,
};

use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use super::{
    connector::Connector,
    error::SendError,
    multiplexer::Multiplexer,
    stream::{UpstreamSocket, UpstreamStream},
    upload::RequestBody,
};
use crate::{
    bounds::{Account, Allocation},
    net::{BUFFER_BYTES, HttpVersion},
};

pub(super) const MAX_IDLE: Duration = Duration::from_secs(30);

/// A response may have this many headers. Their bytes are limited to [`BUFFER_BYTES`].
const MAX_HEADERS: usize = 1000;

pub(super) struct Pool {
    /// If there is an owner, only that client may use the pool.
    pub(super) owner: Option<IpAddr>,
    /// The connection that has been idle longest comes first.
    idle: Mutex<VecDeque<(Http1Connection, Instant)>>,
    pub(super) multiplexer: Multiplexer,
    sweeper: Once,
}

pub(super) struct Http1Connection {
    pub(super) sender: http1::SendRequest<RequestBody>,
    pub(super) account: Arc<Account>,
    /// The socket arrives here if hyper drops it while its exchange holds a permit.
    pub(super) reclaimed_socket: oneshot::Receiver<UpstreamSocket>,
    /// This keeps the connection from being evicted as idle while it is out of the pool.
    in_use: Option<Allocation>,
}

impl Pool {
    pub(super) fn shared() -> Arc<Self> {
        Self::new(None)
    }

    pub(super) fn private(owner: IpAddr) -> Arc<Self> {
        Self::new(Some(owner))
    }

    fn new(owner: Option<IpAddr>) -> Arc<Self> {
        Arc::new(Self {
            owner,
            idle: Mutex::default(),
            multiplexer: Multiplexer::new(owner),
            sweeper: Once::new(),
        })
    }

    /// Takes the most recently used connection, if that was within `max_idle`. An older one is
    /// closed, so that its replacement does not grow the pool. A private pool ignores age.
    pub(super) fn take(&self, max_idle: Duration) -> Option<Http1Connection> {
        let mut idle = self.idle.lock();
        let is_open = |it: &Http1Connection| it.sender.is_ready() && !it.account.is_evicted();
        let (mut connection, since) =
            std::iter::from_fn(|| idle.pop_back()).find(|(it, _)| is_open(it))?;
        drop(idle);
        connection.in_use = Some(connection.account.allocate(0));
        (self.owner.is_some() || since.elapsed() < max_idle).then_some(connection)
    }

    /// Returns a connection to the pool, as soon as its request body has been sent too.
    pub(super) fn put(self: &Arc<Self>, mut connection: Http1Connection) {
        if connection.sender.is_ready() {
            self.rest(connection);
        } else if !connection.sender.is_closed() {
            let pool = Arc::downgrade(self);
            tokio::spawn(async move {
                if let (Ok(()), Some(pool)) = (connection.sender.ready().await, pool.upgrade()) {
                    pool.rest(connection);
                }
            });
        }
    }

    fn rest(&self, mut connection: Http1Connection) {
        connection.account.assign(self.owner, false);
        connection.in_use = None;
        self.idle.lock().push_back((connection, Instant::now()));
    }

    pub(super) async fn connect(
        self: &Arc<Self>,
        connector: Connector<'_>,
    ) -> Result<Http1Connection, SendError> {
        if self.owner.is_none() {
            self.sweeper.call_once(|| self.sweep());
        }
        let (socket, in_use) = connector.connect(HttpVersion::Http1).await?;
        let account = Arc::clone(in_use.account());
        let (handover, reclaimed_socket) = oneshot::channel();
        let (sender, connection) = http1::Builder::new()
            .writev(false)
            .max_buf_size(BUFFER_BYTES)
            .max_headers(MAX_HEADERS)
            .handshake(TokioIo::new(UpstreamStream::http1(socket, handover)))
            .await?;
        account.abort_on_eviction(tokio::spawn(connection.with_upgrades()).abort_handle());
        Ok(Http1Connection { sender, account, reclaimed_socket, in_use: Some(in_use) })
    }

    fn sweep(self: &Arc<Self>) {
        let pool = Arc::downgrade(self);
        tokio::spawn(async move {
            loop {
                sleep(MAX_IDLE).await;
                let Some(pool) = pool.upgrade() else { return };
                pool.idle.lock().retain(|(_, since)| since.elapsed() < MAX_IDLE);
            }
        });
    }
}
