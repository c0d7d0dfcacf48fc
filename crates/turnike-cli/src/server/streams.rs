//! Each stream of a client's HTTP/2 connection runs in its own task.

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

/// A client has this long to read a refusal.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(5);

/// A worker stops reading HTTP/2 connections while this many of its streams have not started.
const MAX_UNSTARTED: usize = 256;

thread_local! {
    static UNSTARTED: Cell<usize> = const { Cell::new(0) };

    /// This passes an account from the service to the executor, which hyper calls right after it.
    static NEXT_ACCOUNT: Cell<Option<StreamAccount>> = const { Cell::new(None) };
}

tokio::task_local! {
    static RESPONSE: ResponseTimer;
}

#[derive(Debug)]
struct ResponseTimer {
    /// The response has been waiting for the client to read it since this time.
    since: Cell<Option<Instant>>,
    max_wait: Cell<Duration>,
}

/// The executor ends a stream whose client has stopped reading. hyper would wait for its
/// flow-control window for ever, and the socket sees no blocked write.
#[derive(Clone, Debug)]
pub(super) struct StreamExecutor(Arc<ExecutorState>);

#[derive(Debug)]
struct ExecutorState {
    max_wait: Duration,
    account: Arc<Account>,
    most_streams: AtomicUsize,
}

/// A stream with its own account can be evicted without closing its connection.
struct StreamAccount {
    account: Arc<Account>,
    /// This keeps the connection from being evicted as idle.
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
        // Each stream's task holds a clone, so the reference count is the number of streams.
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

/// Opens an account for `client`, for the stream that the service has just been called for.
pub(super) fn account_for_next(connection: &Arc<Account>, client: IpAddr) -> Arc<Account> {
    let account = connection.stream(client);
    NEXT_ACCOUNT.set(Some(StreamAccount {
        account: Arc::clone(&account),
        _in_use: connection.allocate(0),
    }));
    account
}

/// Returns `Pending` while this worker has many streams to start. Otherwise every ready connection
/// could add hundreds before the first one ran, and other clients would wait behind them.
pub(super) fn poll_room(cx: &Context<'_>) -> Poll<()> {
    if UNSTARTED.get() < MAX_UNSTARTED {
        return Poll::Ready(());
    }
    cx.waker().wake_by_ref();
    Poll::Pending
}

/// Starts the current stream's response timer, which is shorter for a refusal.
pub(super) fn note_answered(is_refusal: bool) {
    note_unread(true);
    if is_refusal {
        let _ = RESPONSE.try_with(|it| it.max_wait.update(|it| it.min(REFUSAL_TIMEOUT)));
    }
}

/// Records whether the current stream is waiting for the client to read, or for its next chunk.
pub(super) fn note_unread(is_unread: bool) {
    let _ = RESPONSE.try_with(|it| it.since.set(is_unread.then(Instant::now)));
}
