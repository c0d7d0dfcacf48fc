//! An account records what one client holds through one connection or stream.

use std::{
    fmt::Debug,
    mem,
    net::IpAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::{sync::SetOnce, task::AbortHandle, time::Instant};

use super::{Bound, Side};

/// The shared total may overstate an account by this much, so that small requests skip updating it.
const SLACK: usize = 16 * 1024;

/// This trait is what an account needs from the bounds, which in turn list and evict accounts.
pub(super) trait Accounting: Debug + Send + Sync {
    fn total(&self, bound: Bound) -> &AtomicUsize;

    /// Returns whether buffers should stop growing, so that a busy server slows before it evicts.
    fn is_short_of_memory(&self) -> bool;

    fn register(&self, account: &Arc<Account>);

    /// Evicts accounts until memory is within its bound. The caller must hold no account's lock.
    fn relieve_memory(&self);
}

/// An account stands for one connection, or for one HTTP/2 stream of a trusted proxy. The task that
/// serves it waits for [`evicted`](Self::evicted), and then drops all that it holds.
#[derive(Debug)]
pub(crate) struct Account {
    bounds: Arc<dyn Accounting>,
    /// A stream's account has its connection's account as parent.
    parent: Option<Arc<Account>>,
    state: Mutex<AccountState>,
    evicted: SetOnce<()>,
    task: OnceLock<AbortHandle>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct AccountState {
    /// An upstream connection has no client while it is pooled or shared by many clients.
    pub(super) client: Option<IpAddr>,
    /// The account counts toward this side's bound on connections.
    pub(super) side: Option<Side>,
    bytes: usize,
    /// The memory total includes this many bytes for the account, up to [`SLACK`] above `bytes`.
    pub(super) counted: usize,
    /// The account has this many live allocations, and is idle at 0.
    pub(super) uses: usize,
    /// The account was opened at this time, or its client's last allocation ended then.
    pub(super) last_used: Instant,
    /// Evicting the account would free a concurrency permit, so it is evicted last.
    pub(super) keeps_permit: bool,
    /// The account has been evicted or its stream has ended, so it no longer counts.
    pub(super) is_over: bool,
}

/// An allocation counts memory against an account and marks it as in use, until it is dropped.
#[derive(Debug)]
pub(crate) struct Allocation {
    account: Arc<Account>,
    bytes: usize,
}

impl Account {
    /// Opens the account of a connection that the bounds have already counted.
    pub(super) fn connection(bounds: Arc<dyn Accounting>, side: Side, client: IpAddr) -> Arc<Self> {
        Self::new(bounds, None, Some(side), client)
    }

    /// Opens an account for a stream. The caller must call [`end_stream`](Self::end_stream) on it.
    pub(crate) fn stream(self: &Arc<Self>, client: IpAddr) -> Arc<Self> {
        Self::new(Arc::clone(&self.bounds), Some(Arc::clone(self)), None, client)
    }

    fn new(
        bounds: Arc<dyn Accounting>,
        parent: Option<Arc<Self>>,
        side: Option<Side>,
        client: IpAddr,
    ) -> Arc<Self> {
        let state = Mutex::new(AccountState {
            client: Some(client),
            side,
            bytes: 0,
            counted: 0,
            uses: 0,
            last_used: Instant::now(),
            keeps_permit: false,
            is_over: false,
        });
        let account = Arc::new(Self {
            bounds,
            parent,
            state,
            evicted: SetOnce::new(),
            task: OnceLock::new(),
        });
        account.bounds.register(&account);
        account
    }

    pub(crate) fn is_short_of_memory(&self) -> bool {
        self.bounds.is_short_of_memory()
    }

    pub(super) fn state(&self) -> AccountState {
        *self.state.lock()
    }

    pub(crate) fn uses(&self) -> usize {
        self.state.lock().uses
    }

    pub(crate) fn keeps_permit(&self) -> bool {
        let state = self.state.lock();
        state.keeps_permit && !state.is_over
    }

    /// Counts the account toward `client`'s share from now on.
    pub(crate) fn assign(&self, client: Option<IpAddr>, keeps_permit: bool) {
        let mut state = self.state.lock();
        (state.client, state.keeps_permit) = (client, keeps_permit);
    }

    pub(crate) fn allocate(self: &Arc<Self>, bytes: usize) -> Allocation {
        self.change(0, bytes, |state| state.uses += 1);
        Allocation { account: Arc::clone(self), bytes }
    }

    /// Counts memory that stays taken while the connection is idle.
    pub(crate) fn grow(&self, bytes: usize) {
        self.resize(0, bytes);
    }

    /// Replaces `old` bytes, which were counted earlier, with `new` bytes.
    pub(crate) fn resize(&self, old: usize, new: usize) {
        self.change(old, new, |_| ());
    }

    pub(crate) async fn evicted(&self) {
        self.evicted.wait().await;
    }

    /// Runs `work`, or returns `None` if the account is evicted first.
    pub(crate) async fn unless_evicted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = work => Some(output),
            () = self.evicted() => None,
        }
    }

    /// Aborts `task` on eviction. This suits a task that is polled too often to check for itself.
    pub(crate) fn abort_on_eviction(&self, task: AbortHandle) {
        // The lock ensures that either this function or `evict` sees the other and aborts the task.
        let state = self.state.lock();
        if state.is_over { task.abort() } else { drop(self.task.set(task)) }
    }

    pub(crate) fn is_evicted(&self) -> bool {
        self.evicted.initialized()
    }

    /// Moves a finished stream's memory to its connection's account. HTTP/2 may still hold the last
    /// chunks of the response, and only closing the connection frees them.
    pub(crate) fn end_stream(&self) {
        self.write_off();
    }

    /// Evicts the account, and returns the client that it belonged to.
    pub(super) fn evict(&self) -> Option<IpAddr> {
        let _ = self.evicted.set(());
        let client = self.write_off();
        self.task.get().inspect(|task| task.abort());
        client
    }

    /// Stops counting the account toward its bound on connections.
    pub(super) fn vacate(&self) {
        if let Some(side) = self.state.lock().side.take() {
            self.bounds.total(side.bound()).fetch_sub(1, Relaxed);
        }
    }

    /// Takes the account off the totals now, or more would be evicted before its task drops it.
    fn write_off(&self) -> Option<IpAddr> {
        self.vacate();
        let mut state = self.state.lock();
        state.is_over = true;
        self.bounds.total(Bound::Memory).fetch_sub(mem::take(&mut state.counted), Relaxed);
        let (client, bytes) = (state.client, mem::take(&mut state.bytes));
        drop(state);
        if let Some(successor) = self.successor() {
            successor.grow(bytes);
        }
        client
    }

    /// Returns the account that takes over the allocations which outlast this one.
    fn successor(&self) -> Option<&Self> {
        self.parent.as_deref().filter(|_| !self.is_evicted())
    }

    fn change(&self, old: usize, new: usize, also: fn(&mut AccountState)) {
        let mut state = self.state.lock();
        also(&mut state);
        if state.is_over {
            drop(state);
            return self.successor().map_or((), |successor| successor.resize(old, new));
        }
        state.bytes = (state.bytes + new).saturating_sub(old);
        let (bytes, counted) = (state.bytes, state.counted);
        let used = self.bounds.total(Bound::Memory);
        if bytes > counted {
            state.counted = bytes;
            used.fetch_add(bytes - counted, Relaxed);
            drop(state);
            self.bounds.relieve_memory();
        } else if counted - bytes > SLACK {
            state.counted = bytes;
            used.fetch_sub(counted - bytes, Relaxed);
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.bounds.total(Bound::Memory).fetch_sub(self.state.get_mut().counted, Relaxed);
    }
}

impl Allocation {
    pub(crate) fn account(&self) -> &Arc<Account> {
        &self.account
    }

    pub(crate) fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.account.resize(mem::replace(&mut self.bytes, bytes), bytes);
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.account.change(self.bytes, 0, |state| {
            state.uses -= 1;
            if state.uses == 0 && state.client.is_some() {
                state.last_used = Instant::now();
            }
        });
    }
}
