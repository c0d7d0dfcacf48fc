//! Running the streams of a client's HTTP/2 connection, each in a task of its own.

use std::{
    cell::Cell,
    future::pending,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    bounds::{Charge, Holding, weights},
    net::expiry,
};

/// How long a refusal may wait for its client to take it.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(5);

/// The most streams that a worker takes in before it has started on them.
const MAX_UNSTARTED: usize = 256;

thread_local! {
    static UNSTARTED: Cell<usize> = const { Cell::new(0) };

    /// hyper calls the service and then the executor, with no way to pass anything between them.
    static NEXT_HOLDING: Cell<Option<OwnHolding>> = const { Cell::new(None) };
}

tokio::task_local! {
    static RESPONSE: Unread;
}

#[derive(Debug)]
struct Unread {
    /// Since when the response has been waiting for the client to take it.
    since: Cell<Option<Instant>>,
    patience: Cell<Duration>,
}

/// Ends a stream whose client has stopped reading it. hyper would wait for its flow-control window
/// for ever, and no write on the connection blocks meanwhile.
#[derive(Clone, Debug)]
pub(super) struct Streams(Arc<Connection>);

#[derive(Debug)]
struct Connection {
    patience: Duration,
    holding: Arc<Holding>,
    most_streams: AtomicUsize,
}

/// That of a stream which can give way without its connection.
struct OwnHolding {
    holding: Arc<Holding>,
    /// Keeps the connection from being closed as idle.
    _in_use: Charge,
}

impl Drop for OwnHolding {
    fn drop(&mut self) {
        self.holding.end_stream();
    }
}

impl Streams {
    pub(super) fn new(patience: Duration, holding: Arc<Holding>) -> Self {
        Self(Arc::new(Connection { patience, holding, most_streams: 0.into() }))
    }
}

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let (connection, own) = (Arc::clone(&self.0), NEXT_HOLDING.take());
        // Each stream's task holds a clone.
        let streams = Arc::strong_count(&connection);
        let more = streams.saturating_sub(connection.most_streams.fetch_max(streams, Relaxed));
        if more > 0 {
            connection.holding.grow(more * weights::STREAM_SLOT);
        }
        UNSTARTED.set(UNSTARTED.get() + 1);
        let unread = Unread { since: None.into(), patience: connection.patience.into() };
        tokio::spawn(RESPONSE.scope(unread, async move {
            UNSTARTED.set(UNSTARTED.get() - 1);
            let deadline = || RESPONSE.with(|it| Some(it.since.get()? + it.patience.get()));
            let evicted = async {
                match &own {
                    Some(own) => own.holding.evicted().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                _ = stream => {}
                () = evicted => {}
                () = expiry(connection.patience.min(REFUSAL_PATIENCE), deadline) => {}
            }
        }));
    }
}

/// A holding of `client`'s for the stream of `connection` that the service has just been called for.
pub(super) fn hold_next(connection: &Arc<Holding>, client: IpAddr) -> Arc<Holding> {
    let holding = connection.stream(client);
    NEXT_HOLDING
        .set(Some(OwnHolding { holding: Arc::clone(&holding), _in_use: connection.charge(0) }));
    holding
}

/// Pending while this worker has many streams to start. Every connection that is ready would
/// otherwise add hundreds before the first one ran, and other clients would wait behind them all.
pub(super) fn poll_room(cx: &Context<'_>) -> Poll<()> {
    if UNSTARTED.get() < MAX_UNSTARTED {
        return Poll::Ready(());
    }
    cx.waker().wake_by_ref();
    Poll::Pending
}

/// Notes that the current stream has its response.
pub(super) fn note_answered(is_refusal: bool) {
    note_unread(true);
    if is_refusal {
        let _ = RESPONSE.try_with(|it| it.patience.update(|it| it.min(REFUSAL_PATIENCE)));
    }
}

/// Notes whether the current stream's response waits for the client, and not for its next piece.
pub(super) fn note_unread(is_unread: bool) {
    let _ = RESPONSE.try_with(|it| it.since.set(is_unread.then(Instant::now)));
}
