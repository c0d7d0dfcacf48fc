//! What one client holds through one connection or stream.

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

/// How far the shared count may stay above the truth, so that a small request does not touch it.
const SLACK: usize = 16 * 1024;

/// What an account needs from the bounds, which in turn list and evict accounts.
pub(super) trait Ledger: Debug + Send + Sync {
    fn total(&self, bound: Bound) -> &AtomicUsize;

    /// Whether buffers should stop growing, so that a busy server slows down before it evicts.
    fn is_short_of_memory(&self) -> bool;

    fn register(&self, account: &Arc<Account>);

    /// Evicts accounts until memory is within its bound. The caller must hold no account's lock.
    fn relieve_memory(&self);
}

/// A connection on either side, or one stream of a proxy that speaks for many clients. Whoever
/// serves it waits for [`evicted`](Self::evicted), and then drops all of it.
#[derive(Debug)]
pub(crate) struct Account {
    ledger: Arc<dyn Ledger>,
    /// A stream's connection.
    parent: Option<Arc<Account>>,
    state: Mutex<AccountState>,
    evicted: SetOnce<()>,
    task: OnceLock<AbortHandle>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct AccountState {
    /// `None` for an upstream connection that is in the pool, or carries many clients' streams.
    pub(super) client: Option<IpAddr>,
    /// The side whose bound counts it as a connection.
    pub(super) side: Option<Side>,
    bytes: usize,
    /// What the bound on memory counts for it.
    pub(super) counted: usize,
    /// How many charges it has.
    pub(super) uses: usize,
    /// When it was opened, or its client's last use ended.
    pub(super) last_used: Instant,
    /// Whether evicting it would free a concurrency permit.
    pub(super) keeps_permit: bool,
    /// Whether it has been evicted, or is a stream that has ended.
    pub(super) is_over: bool,
}

/// One use of a holding, and the memory that it takes, until it is dropped.
#[derive(Debug)]
pub(crate) struct Allocation {
    account: Arc<Account>,
    bytes: usize,
}

impl Account {
    /// `bounds` has counted it already.
    pub(super) fn connection(ledger: Arc<dyn Ledger>, side: Side, client: IpAddr) -> Arc<Self> {
        Self::new(ledger, None, Some(side), client)
    }

    /// One for a stream of this connection. Call [`end_stream`](Self::end_stream) on it later.
    pub(crate) fn stream(self: &Arc<Self>, client: IpAddr) -> Arc<Self> {
        Self::new(Arc::clone(&self.ledger), Some(Arc::clone(self)), None, client)
    }

    fn new(
        ledger: Arc<dyn Ledger>,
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
            ledger,
            parent,
            state,
            evicted: SetOnce::new(),
            task: OnceLock::new(),
        });
        account.ledger.register(&account);
        account
    }

    pub(crate) fn is_short_of_memory(&self) -> bool {
        self.ledger.is_short_of_memory()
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

    /// Counts it as `client`'s from now on.
    pub(crate) fn assign(&self, client: Option<IpAddr>, keeps_permit: bool) {
        let mut state = self.state.lock();
        (state.client, state.keeps_permit) = (client, keeps_permit);
    }

    pub(crate) fn allocate(self: &Arc<Self>, bytes: usize) -> Allocation {
        self.change(0, bytes, |state| state.uses += 1);
        Allocation { account: Arc::clone(self), bytes }
    }

    /// Counts memory that stays taken while it is idle.
    pub(crate) fn grow(&self, bytes: usize) {
        self.resize(0, bytes);
    }

    /// Counts `new` in place of `old`, which it has grown by.
    pub(crate) fn resize(&self, old: usize, new: usize) {
        self.change(old, new, |_| ());
    }

    pub(crate) async fn evicted(&self) {
        self.evicted.wait().await;
    }

    /// Runs `work`, unless it is evicted first.
    pub(crate) async fn unless_evicted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = work => Some(output),
            () = self.evicted() => None,
        }
    }

    /// The same for a connection's one task, which is polled too often to watch for that itself.
    pub(crate) fn abort_on_eviction(&self, task: AbortHandle) {
        // Under the lock, an eviction is seen either here or there.
        let state = self.state.lock();
        if state.is_over { task.abort() } else { drop(self.task.set(task)) }
    }

    pub(crate) fn is_evicted(&self) -> bool {
        self.evicted.initialized()
    }

    /// HTTP/2 may keep the last pieces of a response after its stream's task has ended. Only
    /// closing the connection frees them, so they become the connection's.
    pub(crate) fn end_stream(&self) {
        self.write_off();
    }

    /// Tells whose it was.
    pub(super) fn evict(&self) -> Option<IpAddr> {
        let _ = self.evicted.set(());
        let client = self.write_off();
        self.task.get().inspect(|task| task.abort());
        client
    }

    /// Stops counting it as a connection.
    pub(super) fn vacate(&self) {
        if let Some(side) = self.state.lock().side.take() {
            self.ledger.total(side.bound()).fetch_sub(1, Relaxed);
        }
    }

    /// Counts it as gone at once. Otherwise more would be evicted while its worker gets round to it.
    fn write_off(&self) -> Option<IpAddr> {
        self.vacate();
        let mut state = self.state.lock();
        state.is_over = true;
        self.ledger.total(Bound::Memory).fetch_sub(mem::take(&mut state.counted), Relaxed);
        let (client, bytes) = (state.client, mem::take(&mut state.bytes));
        drop(state);
        if let Some(successor) = self.successor() {
            successor.grow(bytes);
        }
        client
    }

    /// Who answers for the charges that outlast it.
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
        let used = self.ledger.total(Bound::Memory);
        if bytes > counted {
            state.counted = bytes;
            used.fetch_add(bytes - counted, Relaxed);
            drop(state);
            self.ledger.relieve_memory();
        } else if counted - bytes > SLACK {
            state.counted = bytes;
            used.fetch_sub(counted - bytes, Relaxed);
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.ledger.total(Bound::Memory).fetch_sub(self.state.get_mut().counted, Relaxed);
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
