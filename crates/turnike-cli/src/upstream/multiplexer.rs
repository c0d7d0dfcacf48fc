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

use super::{
    connector::Connector, error::ForwardError, stream::UpstreamStream, upload::RequestBody,
};
use crate::{
    bounds::{Account, Allocation, weights},
    net::{BUFFER_BYTES, HttpVersion, STREAM_WINDOW},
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
    connections: Mutex<Vec<Http2Connection>>,
}

#[derive(Clone)]
struct Http2Connection {
    sender: http2::SendRequest<RequestBody>,
    /// Each stream is one use of it.
    account: Arc<Account>,
    /// Whether nothing has arrived since a request was given up, so that it may be dead.
    is_suspect: Arc<AtomicBool>,
    /// hyper would hold back any more, and lose them if the connection closed meanwhile.
    max_streams: Arc<AtomicUsize>,
}

/// The right to one stream of an HTTP/2 connection.
pub(super) struct StreamLease {
    connection: Http2Connection,
    pub(super) is_answered: bool,
    _in_use: Allocation,
}

/// Runs a connection's tasks, until it is evicted.
#[derive(Clone)]
struct ConnectionExecutor(Arc<Account>);

impl Multiplexer {
    pub(super) fn new(owner: Option<IpAddr>) -> Self {
        Self { owner, connections: Mutex::default() }
    }

    /// A stream on a connection that has room for one.
    pub(super) async fn stream(
        &self,
        connector: Connector<'_>,
    ) -> Result<StreamLease, ForwardError> {
        let mut connections = self.connections.lock().await;
        connections.retain(Http2Connection::is_worth_keeping);
        let roomy = || connections.iter().filter(|it| it.has_room());
        let found = roomy().find(|it| !it.is_suspect.load(Relaxed));
        let stream = match found.or_else(|| roomy().nth(MAX_SUSPECTS - 1)) {
            Some(connection) => connection.stream(),
            None => {
                let stream = connect(connector).await?;
                connections.push(stream.connection.clone());
                stream
            }
        };
        // One that is of no use to others counts as that of the client who took its last stream.
        let is_full = !stream.connection.has_room();
        stream.account().assign(if is_full { Some(connector.client) } else { self.owner }, is_full);
        Ok(stream)
    }

    /// Gives a connection no more requests, after one of `client`'s has failed on it. It closes after
    /// those that it has.
    pub(super) async fn retire(&self, connection: &Arc<Account>, client: IpAddr) {
        self.connections.lock().await.retain(|it| !Arc::ptr_eq(&it.account, connection));
        connection.assign(Some(client), true);
    }
}

/// A new connection's first stream.
async fn connect(connector: Connector<'_>) -> Result<StreamLease, ForwardError> {
    let (socket, in_use) = connector.connect(HttpVersion::Http2).await?;
    let (account, is_suspect) = (Arc::clone(in_use.account()), Arc::default());
    let tasks = ConnectionExecutor(Arc::clone(&account));
    let (sender, mut connection) = http2::Builder::new(tasks.clone())
        .timer(TokioTimer::new())
        // gRPC servers hang up on a client that pings more often.
        .keep_alive_interval(Duration::from_secs(6 * 60))
        .max_send_buf_size(BUFFER_BYTES)
        .max_header_list_size(BUFFER_BYTES as u32)
        .initial_stream_window_size(STREAM_WINDOW)
        // A client that stops reading must not use up the window of the others.
        .initial_connection_window_size((MAX_STREAMS as u32 + 1) * STREAM_WINDOW)
        .handshake(TokioIo::new(UpstreamStream::http2(socket, Arc::clone(&is_suspect))))
        .await?;
    let max_streams = Arc::new(AtomicUsize::new(MAX_STREAMS));
    let allowed = Arc::clone(&max_streams);
    tasks.execute(poll_fn(move |cx| {
        allowed.store(connection.current_max_send_streams().clamp(1, MAX_STREAMS), Relaxed);
        Pin::new(&mut connection).poll(cx)
    }));
    account.grow(weights::HTTP2);
    Ok(Http2Connection { sender, account, is_suspect, max_streams }.stream())
}

impl Http2Connection {
    fn is_worth_keeping(&self) -> bool {
        let is_abandoned = self.is_suspect.load(Relaxed) && self.account.uses() == 0;
        !(self.sender.is_closed() || self.account.is_evicted() || is_abandoned)
    }

    fn has_room(&self) -> bool {
        self.account.uses() < self.max_streams.load(Relaxed)
    }

    fn stream(&self) -> StreamLease {
        StreamLease {
            connection: self.clone(),
            is_answered: false,
            _in_use: self.account.allocate(weights::UPSTREAM_STREAM),
        }
    }
}

impl StreamLease {
    pub(super) fn sender(&mut self) -> &mut http2::SendRequest<RequestBody> {
        &mut self.connection.sender
    }

    pub(super) fn account(&self) -> &Arc<Account> {
        &self.connection.account
    }
}

impl Drop for StreamLease {
    fn drop(&mut self) {
        if !self.is_answered {
            self.connection.is_suspect.store(true, Relaxed);
        }
    }
}

impl<F: Future<Output: Send> + Send + 'static> Executor<F> for ConnectionExecutor {
    fn execute(&self, task: F) {
        let (account, task) = (Arc::clone(&self.0), Box::pin(task));
        tokio::spawn(async move { drop(account.unless_evicted(task).await) });
    }
}
