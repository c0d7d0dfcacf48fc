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

use super::body::Upload;
use crate::{
    endpoint::{Endpoint, Protocol},
    server::{BUFFER_BYTES, BoxError, STREAM_WINDOW},
};

pub(super) const MAX_IDLE: Duration = Duration::from_secs(30);

/// The fewest that servers are advised to allow on one connection.
const MAX_STREAMS: u32 = 100;

#[derive(Debug)]
pub(super) struct Pool {
    /// The longest idle first.
    idle: Mutex<VecDeque<(http1::SendRequest<Upload>, Instant)>>,
    /// Locked while connecting, so that a burst shares one new connection.
    shared: tokio::sync::Mutex<Vec<Multiplexed>>,
    sweeper: Once,
}

#[derive(Clone, Debug)]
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
    pub(super) fn take(&self, max_idle: Duration) -> Option<http1::SendRequest<Upload>> {
        let mut idle = self.idle.lock();
        let (sender, since) =
            std::iter::from_fn(|| idle.pop_back()).find(|(it, _)| it.is_ready())?;
        (since.elapsed() < max_idle).then_some(sender)
    }

    /// Keeps a connection, once its exchange is over.
    pub(super) fn put(self: &Arc<Self>, mut sender: http1::SendRequest<Upload>) {
        if sender.is_ready() {
            self.idle.lock().push_back((sender, Instant::now()));
        } else if !sender.is_closed() {
            let pool = Arc::downgrade(self);
            tokio::spawn(async move {
                if let (Ok(()), Some(pool)) = (sender.ready().await, pool.upgrade()) {
                    pool.idle.lock().push_back((sender, Instant::now()));
                }
            });
        }
    }

    pub(super) async fn connect(
        self: &Arc<Self>,
        endpoint: &Endpoint,
    ) -> Result<http1::SendRequest<Upload>, BoxError> {
        self.sweeper.call_once(|| self.sweep());
        let stream = TokioIo::new(endpoint.connect(Protocol::Http1).await?);
        let (sender, connection) = http1::Builder::new()
            .writev(false)
            .max_buf_size(BUFFER_BYTES)
            .handshake(stream)
            .await?;
        tokio::spawn(connection.with_upgrades());
        Ok(sender)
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
