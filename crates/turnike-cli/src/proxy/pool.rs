//! Connections to the upstream: one worker's, or those that a client has logged in on.

use std::{
    collections::VecDeque,
    net::IpAddr,
    sync::{
        Arc, Once,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use hyper::{
    client::conn::{http1, http2},
    rt::Executor,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use super::{
    failure::Failure,
    link::{Link, Wire},
    upload::RequestBody,
};
use crate::{
    bounds::{Bounds, Charge, Holding, Side, weights},
    endpoint::{Endpoint, Protocol},
    server::{BUFFER_BYTES, STREAM_WINDOW},
};

pub(super) const MAX_IDLE: Duration = Duration::from_secs(30);

/// The fewest that servers are advised to allow on one connection.
const MAX_STREAMS: u32 = 100;

/// In a response. Their bytes are limited to [`BUFFER_BYTES`].
const MAX_HEADERS: usize = 1000;

pub(super) struct Pool {
    /// The client that alone may use it.
    pub(super) owner: Option<IpAddr>,
    /// The longest idle first.
    idle: Mutex<VecDeque<(Connection, Instant)>>,
    /// Locked while connecting, so that a burst shares one new connection.
    multiplexed: tokio::sync::Mutex<Vec<Multiplexed>>,
    sweeper: Once,
}

/// One that speaks HTTP/1.
pub(super) struct Connection {
    pub(super) sender: http1::SendRequest<RequestBody>,
    pub(super) holding: Arc<Holding>,
    /// Its wire, once hyper has given up an exchange that holds a permit.
    pub(super) remains: oneshot::Receiver<Wire>,
    /// Keeps it from being closed as idle, while it is out of the pool.
    in_use: Option<Charge>,
}

#[derive(Clone)]
struct Multiplexed {
    sender: http2::SendRequest<RequestBody>,
    /// Each stream is one use of it.
    holding: Arc<Holding>,
    /// Whether nothing has arrived since a request was given up, so that it may be dead.
    is_suspect: Arc<AtomicBool>,
}

/// The right to one stream of an HTTP/2 connection.
pub(super) struct Stream {
    connection: Multiplexed,
    pub(super) is_answered: bool,
    _in_use: Charge,
}

/// Opens a connection for a client, within the bounds.
#[derive(Clone, Copy)]
pub(super) struct Dialer<'a> {
    pub(super) endpoint: &'a Endpoint,
    pub(super) patience: Duration,
    pub(super) bounds: &'a Arc<Bounds>,
    pub(super) client: IpAddr,
}

/// Runs a connection's tasks, until it is evicted.
#[derive(Clone)]
struct Tasks(Arc<Holding>);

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
            multiplexed: Default::default(),
            sweeper: Once::new(),
        })
    }

    /// The connection that was used last, if that was within `max_idle`. An older one is closed, so
    /// that the pool does not grow by the one that takes its place. A login is kept at any age.
    pub(super) fn take(&self, max_idle: Duration) -> Option<Connection> {
        let mut idle = self.idle.lock();
        let is_open = |it: &Connection| it.sender.is_ready() && !it.holding.is_evicted();
        let (mut connection, since) =
            std::iter::from_fn(|| idle.pop_back()).find(|(it, _)| is_open(it))?;
        drop(idle);
        connection.in_use = Some(connection.holding.charge(0));
        (self.owner.is_some() || since.elapsed() < max_idle).then_some(connection)
    }

    /// Keeps a connection whose response has ended, once its request has too.
    pub(super) fn put(self: &Arc<Self>, mut connection: Connection) {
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

    fn rest(&self, mut connection: Connection) {
        connection.holding.assign(self.owner, false);
        connection.in_use = None;
        self.idle.lock().push_back((connection, Instant::now()));
    }

    pub(super) async fn connect(
        self: &Arc<Self>,
        dialer: Dialer<'_>,
    ) -> Result<Connection, Failure> {
        if self.owner.is_none() {
            self.sweeper.call_once(|| self.sweep());
        }
        let (wire, in_use) = dialer.dial(Protocol::Http1).await?;
        let holding = Arc::clone(in_use.holding());
        let (heir, remains) = oneshot::channel();
        let (sender, connection) = http1::Builder::new()
            .writev(false)
            .max_buf_size(BUFFER_BYTES)
            .max_headers(MAX_HEADERS)
            .handshake(TokioIo::new(Link::http1(wire, heir)))
            .await?;
        Tasks(Arc::clone(&holding)).execute(connection.with_upgrades());
        Ok(Connection { sender, holding, remains, in_use: Some(in_use) })
    }

    /// A stream on an HTTP/2 connection that has room for one.
    pub(super) async fn stream(&self, dialer: Dialer<'_>) -> Result<Stream, Failure> {
        let mut connections = self.multiplexed.lock().await;
        connections.retain(Multiplexed::is_worth_keeping);
        if let Some(found) = connections.iter().find(|it| it.has_room()) {
            return Ok(found.stream());
        }
        let (wire, in_use) = dialer.dial(Protocol::Http2).await?;
        let (holding, is_suspect) = (Arc::clone(in_use.holding()), Arc::default());
        let tasks = Tasks(Arc::clone(&holding));
        let (sender, connection) = http2::Builder::new(tasks.clone())
            .timer(TokioTimer::new())
            // gRPC servers hang up on a client that pings more often.
            .keep_alive_interval(Duration::from_secs(6 * 60))
            .max_send_buf_size(BUFFER_BYTES)
            .max_header_list_size(BUFFER_BYTES as u32)
            .initial_stream_window_size(STREAM_WINDOW)
            // A client that stops reading must not use up the window of the others.
            .initial_connection_window_size((MAX_STREAMS + 1) * STREAM_WINDOW)
            .handshake(TokioIo::new(Link::http2(wire, Arc::clone(&is_suspect))))
            .await?;
        tasks.execute(connection);
        holding.grow(weights::HTTP2);
        holding.assign(self.owner, false);
        let connection = Multiplexed { sender, holding, is_suspect };
        connections.push(connection.clone());
        Ok(connection.stream())
    }

    /// Gives an HTTP/2 connection no more requests. It closes after those that it has.
    pub(super) async fn retire(&self, connection: &Arc<Holding>) {
        self.multiplexed.lock().await.retain(|it| !Arc::ptr_eq(&it.holding, connection));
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

impl Multiplexed {
    fn is_worth_keeping(&self) -> bool {
        let is_forsaken = self.is_suspect.load(Relaxed) && self.holding.uses() == 0;
        !(self.sender.is_closed() || self.holding.is_evicted() || is_forsaken)
    }

    fn has_room(&self) -> bool {
        !self.is_suspect.load(Relaxed) && self.holding.uses() < MAX_STREAMS as usize
    }

    fn stream(&self) -> Stream {
        Stream {
            connection: self.clone(),
            is_answered: false,
            _in_use: self.holding.charge(weights::UPSTREAM_STREAM),
        }
    }
}

impl Stream {
    pub(super) fn sender(&mut self) -> &mut http2::SendRequest<RequestBody> {
        &mut self.connection.sender
    }

    pub(super) fn holding(&self) -> &Arc<Holding> {
        &self.connection.holding
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !self.is_answered {
            self.connection.is_suspect.store(true, Relaxed);
        }
    }
}

impl Dialer<'_> {
    async fn dial(self, protocol: Protocol) -> Result<(Wire, Charge), Failure> {
        let place = self.bounds.admit(Side::Upstream, self.client).await.ok_or(Failure::Full)?;
        let holding = place.holding();
        let in_use = holding.charge(0);
        holding.grow(
            weights::UPSTREAM_CONNECTION
                + if self.endpoint.url.is_https() { weights::TLS } else { 0 },
        );
        let connected =
            holding.unless_evicted(self.endpoint.connect(protocol, self.patience)).await;
        Ok((Wire { stream: connected.ok_or(Failure::Full)??, place }, in_use))
    }
}

impl<F: Future<Output: Send> + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        let (holding, task) = (Arc::clone(&self.0), Box::pin(task));
        tokio::spawn(async move { drop(holding.unless_evicted(task).await) });
    }
}
