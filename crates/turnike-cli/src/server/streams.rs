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
    bounds::{Account, Allocation, weights},
    net::expiry,
};

/// How long a refusal may wait for its client to take it.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(5);

/// The most streams that a worker takes in before it has started on them.
const MAX_UNSTARTED: usize = 256;

thread_local! {
    static UNSTARTED: Cell<usize> = const { Cell::new(0) };

    /// hyper calls the service and then the executor, with no way to pass anything between them.
    static NEXT_ACCOUNT: Cell<Option<StreamAccount>> = const { Cell::new(None) };
}

tokio::task_local! {
    static RESPONSE: ResponseTimer;
}

#[derive(Debug)]
struct ResponseTimer {
    /// Since when the response has been waiting for the client to take it.
    since: Cell<Option<Instant>>,
    max_wait: Cell<Duration>,
}

/// Ends a stream whose client has stopped reading it. hyper would wait for its flow-control window
/// for ever, and no write on the connection blocks meanwhile.
#[derive(Clone, Debug)]
pub(super) struct StreamExecutor(Arc<ExecutorState>);

#[derive(Debug)]
struct ExecutorState {
    max_wait: Duration,
    account: Arc<Account>,
    most_streams: AtomicUsize,
}

/// That of a stream which can give way without its connection.
struct StreamAccount {
    account: Arc<Account>,
    /// Keeps the connection from being closed as idle.
    _in_use: Allocation,
}

impl Drop for StreamAccount {
    fn drop(&mut self) {
        self.account.end_stream();
    }
}

impl StreamExecutor {
    pub(super) fn new(max_wait: Duration, account: Arc<Account>) -> Self {
        Self(Arc::new(ExecutorState { max_wait, account, most_streams: 0.into() }))
    }
}

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        let (connection, own) = (Arc::clone(&self.0), NEXT_ACCOUNT.take());
        // Each stream's task holds a clone.
        let streams = Arc::strong_count(&connection);
        let more = streams.saturating_sub(connection.most_streams.fetch_max(streams, Relaxed));
        if more > 0 {
            connection.account.grow(more * weights::STREAM_SLOT);
        }
        UNSTARTED.set(UNSTARTED.get() + 1);
        let unread = ResponseTimer { since: None.into(), max_wait: connection.max_wait.into() };
        tokio::spawn(RESPONSE.scope(unread, async move {
            UNSTARTED.set(UNSTARTED.get() - 1);
            let deadline = || RESPONSE.with(|it| Some(it.since.get()? + it.max_wait.get()));
            let evicted = async {
                match &own {
                    Some(own) => own.account.evicted().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                _ = stream => {}
                () = evicted => {}
                () = expiry(connection.max_wait.min(REFUSAL_TIMEOUT), deadline) => {}
            }
        }));
    }
}

/// A holding of `client`'s for the stream of `connection` that the service has just been called for.
pub(super) fn account_for_next(connection: &Arc<Account>, client: IpAddr) -> Arc<Account> {
    let account = connection.stream(client);
    NEXT_ACCOUNT.set(Some(StreamAccount {
        account: Arc::clone(&account),
        _in_use: connection.allocate(0),
    }));
    account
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
        let _ = RESPONSE.try_with(|it| it.max_wait.update(|it| it.min(REFUSAL_TIMEOUT)));
    }
}

/// Notes whether the current stream's response waits for the client, and not for its next piece.
pub(super) fn note_unread(is_unread: bool) {
    let _ = RESPONSE.try_with(|it| it.since.set(is_unread.then(Instant::now)));
}
