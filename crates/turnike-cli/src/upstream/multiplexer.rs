//! HTTP/2 connections to the upstream, each of which carries many clients' requests.

use std::{
    future::poll_fn,
    net::IpAddr,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use hyper::{client::conn::http2, rt::Executor};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::Mutex;

use super::{connector::Dialer, error::Failure, stream::Link, upload::RequestBody};
use crate::{
    bounds::{Charge, Holding, weights},
    net::{BUFFER_BYTES, Protocol, STREAM_WINDOW},
};

/// The fewest that servers are advised to allow on one connection.
const MAX_STREAMS: usize = 100;

/// If this many connections have opened and then fallen silent, it is their requests that are slow.
/// Without a limit, a client could have a connection opened for each request that it cancels.
const MAX_SUSPECTS: usize = 3;

pub(super) struct Multiplexer {
    /// The client that alone may use it.
    owner: Option<IpAddr>,
    /// Locked while connecting, so that a burst shares one new connection.
    connections: Mutex<Vec<Connection>>,
}

#[derive(Clone)]
struct Connection {
    sender: http2::SendRequest<RequestBody>,
    /// Each stream is one use of it.
    holding: Arc<Holding>,
    /// Whether nothing has arrived since a request was given up, so that it may be dead.
    is_suspect: Arc<AtomicBool>,
    /// hyper would hold back any more, and lose them if the connection closed meanwhile.
    max_streams: Arc<AtomicUsize>,
}

/// The right to one stream of an HTTP/2 connection.
pub(super) struct Stream {
    connection: Connection,
    pub(super) is_answered: bool,
    _in_use: Charge,
}

/// Runs a connection's tasks, until it is evicted.
#[derive(Clone)]
struct Tasks(Arc<Holding>);

impl Multiplexer {
    pub(super) fn new(owner: Option<IpAddr>) -> Self {
        Self { owner, connections: Mutex::default() }
    }

    /// A stream on a connection that has room for one.
    pub(super) async fn stream(&self, dialer: Dialer<'_>) -> Result<Stream, Failure> {
        let mut connections = self.connections.lock().await;
        connections.retain(Connection::is_worth_keeping);
        let roomy = || connections.iter().filter(|it| it.has_room());
        let found = roomy().find(|it| !it.is_suspect.load(Relaxed));
        let stream = match found.or_else(|| roomy().nth(MAX_SUSPECTS - 1)) {
            Some(connection) => connection.stream(),
            None => {
                let stream = connect(dialer).await?;
                connections.push(stream.connection.clone());
                stream
            }
        };
        // One that is of no use to others counts as that of the client who took its last stream.
        let is_full = !stream.connection.has_room();
        stream.holding().assign(if is_full { Some(dialer.client) } else { self.owner }, is_full);
        Ok(stream)
    }

    /// Gives a connection no more requests, after one of `client`'s has failed on it. It closes after
    /// those that it has.
    pub(super) async fn retire(&self, connection: &Arc<Holding>, client: IpAddr) {
        self.connections.lock().await.retain(|it| !Arc::ptr_eq(&it.holding, connection));
        connection.assign(Some(client), true);
    }
}

/// A new connection's first stream.
async fn connect(dialer: Dialer<'_>) -> Result<Stream, Failure> {
    let (wire, in_use) = dialer.dial(Protocol::Http2).await?;
    let (holding, is_suspect) = (Arc::clone(in_use.holding()), Arc::default());
    let tasks = Tasks(Arc::clone(&holding));
    let (sender, mut connection) = http2::Builder::new(tasks.clone())
        .timer(TokioTimer::new())
        // gRPC servers hang up on a client that pings more often.
        .keep_alive_interval(Duration::from_secs(6 * 60))
        .max_send_buf_size(BUFFER_BYTES)
        .max_header_list_size(BUFFER_BYTES as u32)
        .initial_stream_window_size(STREAM_WINDOW)
        // A client that stops reading must not use up the window of the others.
        .initial_connection_window_size((MAX_STREAMS as u32 + 1) * STREAM_WINDOW)
        .handshake(TokioIo::new(Link::http2(wire, Arc::clone(&is_suspect))))
        .await?;
    let max_streams = Arc::new(AtomicUsize::new(MAX_STREAMS));
    let allowed = Arc::clone(&max_streams);
    tasks.execute(poll_fn(move |cx| {
        allowed.store(connection.current_max_send_streams().clamp(1, MAX_STREAMS), Relaxed);
        Pin::new(&mut connection).poll(cx)
    }));
    holding.grow(weights::HTTP2);
    Ok(Connection { sender, holding, is_suspect, max_streams }.stream())
}

impl Connection {
    fn is_worth_keeping(&self) -> bool {
        let is_forsaken = self.is_suspect.load(Relaxed) && self.holding.uses() == 0;
        !(self.sender.is_closed() || self.holding.is_evicted() || is_forsaken)
    }

    fn has_room(&self) -> bool {
        self.holding.uses() < self.max_streams.load(Relaxed)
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

impl<F: Future<Output: Send> + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        let (holding, task) = (Arc::clone(&self.0), Box::pin(task));
        tokio::spawn(async move { drop(holding.unless_evicted(task).await) });
    }
}
