//! One worker's connections to the upstream.

use std::{
    collections::VecDeque,
    sync::{Arc, Once},
    time::Duration,
};

use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{
    body::Upload,
    link::{Link, Remains},
};
use crate::{
    endpoint::{Endpoint, Protocol},
    server::{BUFFER_BYTES, BoxError, STREAM_WINDOW},
};

pub(super) const MAX_IDLE: Duration = Duration::from_secs(30);

/// The fewest that servers are advised to allow on one connection.
const MAX_STREAMS: u32 = 100;

pub(super) struct Pool {
    /// The longest idle first.
    idle: Mutex<VecDeque<(Connection, Instant)>>,
    /// Locked while connecting, so that a burst shares one new connection.
    shared: tokio::sync::Mutex<Vec<Multiplexed>>,
    sweeper: Once,
}

/// One that speaks HTTP/1.
pub(super) struct Connection {
    pub(super) sender: http1::SendRequest<Upload>,
    pub(super) remains: Remains,
}

#[derive(Clone)]
pub(super) struct Multiplexed {
    pub(super) sender: http2::SendRequest<Upload>,
    /// Each stream holds a clone.
    pub(super) streams: Arc<()>,
}

impl Pool {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { idle: Mutex::default(), shared: Default::default(), sweeper: Once::new() })
    }

    /// The connection that was used last, if that was within `max_idle`. An older one is closed, so
    /// that the pool does not grow by the one that takes its place.
    pub(super) fn take(&self, max_idle: Duration) -> Option<Connection> {
        let mut idle = self.idle.lock();
        let (connection, since) =
            std::iter::from_fn(|| idle.pop_back()).find(|(it, _)| it.sender.is_ready())?;
        (since.elapsed() < max_idle).then_some(connection)
    }

    /// Keeps a connection, once its exchange is over.
    pub(super) fn put(self: &Arc<Self>, mut connection: Connection) {
        if connection.sender.is_ready() {
            self.idle.lock().push_back((connection, Instant::now()));
        } else if !connection.sender.is_closed() {
            let pool = Arc::downgrade(self);
            tokio::spawn(async move {
                if let (Ok(()), Some(pool)) = (connection.sender.ready().await, pool.upgrade()) {
                    pool.idle.lock().push_back((connection, Instant::now()));
                }
            });
        }
    }

    pub(super) async fn connect(
        self: &Arc<Self>,
        endpoint: &Endpoint,
    ) -> Result<Connection, BoxError> {
        self.sweeper.call_once(|| self.sweep());
        let (link, remains) = Link::new(endpoint.connect(Protocol::Http1).await?);
        let (sender, connection) = http1::Builder::new()
            .writev(false)
            .max_buf_size(BUFFER_BYTES)
            .handshake(TokioIo::new(link))
            .await?;
        tokio::spawn(connection.with_upgrades());
        Ok(Connection { sender, remains })
    }

    /// An HTTP/2 connection with room for one more stream.
    pub(super) async fn multiplexed(&self, endpoint: &Endpoint) -> Result<Multiplexed, BoxError> {
        let mut shared = self.shared.lock().await;
        shared.retain(|it| !it.sender.is_closed());
        let has_room = |it: &&Multiplexed| Arc::strong_count(&it.streams) <= MAX_STREAMS as usize;
        if let Some(found) = shared.iter().find(has_room) {
            return Ok(found.clone());
        }
        let stream = TokioIo::new(endpoint.connect(Protocol::Http2).await?);
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            // gRPC servers hang up on a client that pings more often.
            .keep_alive_interval(Duration::from_secs(6 * 60))
            .max_send_buf_size(BUFFER_BYTES)
            .initial_stream_window_size(STREAM_WINDOW)
            // A client that stops reading must not use up the window of the others.
            .initial_connection_window_size((MAX_STREAMS + 1) * STREAM_WINDOW)
            .handshake(stream)
            .await?;
        tokio::spawn(connection);
        let connection = Multiplexed { sender, streams: Arc::default() };
        shared.push(connection.clone());
        Ok(connection)
    }

    /// Gives an HTTP/2 connection no more requests. It closes after those that it has.
    pub(super) async fn retire(&self, streams: &Arc<()>) {
        self.shared.lock().await.retain(|it| !Arc::ptr_eq(&it.streams, streams));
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
