//! The multiplexer keeps HTTP/2 upstream connections, each of which carries many clients' requests.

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

use super::{connector::Connector, error::SendError, stream::UpstreamStream, upload::RequestBody};
use crate::{
    bounds::{Account, Allocation, weights},
    net::{BUFFER_BYTES, HttpVersion, STREAM_WINDOW},
};

/// Servers are advised to allow at least this many streams on one connection.
const MAX_STREAMS: usize = 100;

/// Once this many connections are suspect, they are reused, as the requests are probably just slow.
/// Otherwise a client could force a new connection for each request that it cancels.
const MAX_SUSPECTS: usize = 3;

pub(super) struct Multiplexer {
    /// If there is an owner, only that client may use these connections.
    owner: Option<IpAddr>,
    /// The lock is held while connecting, so that a burst shares one new connection.
    connections: Mutex<Vec<Http2Connection>>,
}

#[derive(Clone)]
struct Http2Connection {
    sender: http2::SendRequest<RequestBody>,
    /// Each stream holds one allocation, so the account's uses are the open streams.
    account: Arc<Account>,
    /// The connection may be dead, because nothing has arrived since a request was abandoned.
    is_suspect: Arc<AtomicBool>,
    /// hyper would queue streams beyond this limit, and lose them if the connection closed.
    max_streams: Arc<AtomicUsize>,
}

/// A lease reserves one stream of an HTTP/2 connection.
pub(super) struct StreamLease {
    connection: Http2Connection,
    pub(super) is_answered: bool,
    _in_use: Allocation,
}

/// The executor runs a connection's tasks until the connection is evicted.
#[derive(Clone)]
struct ConnectionExecutor(Arc<Account>);

impl Multiplexer {
    pub(super) fn new(owner: Option<IpAddr>) -> Self {
        Self { owner, connections: Mutex::default() }
    }

    /// Leases a stream on a connection that has room, and connects if none has.
    pub(super) async fn stream(&self, connector: Connector<'_>) -> Result<StreamLease, SendError> {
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
        // A full connection is of no use to others, so it counts against the client that filled it.
        let is_full = !stream.connection.has_room();
        stream.account().assign(if is_full { Some(connector.client) } else { self.owner }, is_full);
        Ok(stream)
    }

    /// Stops giving a connection new requests, after one of `client`'s has failed on it. The
    /// connection closes when its open streams end.
    pub(super) async fn retire(&self, connection: &Arc<Account>, client: IpAddr) {
        self.connections.lock().await.retain(|it| !Arc::ptr_eq(&it.account, connection));
        connection.assign(Some(client), true);
    }
}

/// Opens a connection, and leases its first stream.
async fn connect(connector: Connector<'_>) -> Result<StreamLease, SendError> {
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
