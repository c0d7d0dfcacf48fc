//! The one decision path, for those who build a face on it, as [`Limiter`](crate::Limiter) and the
//! HTTP layer do.
//!
//! A face makes a [`Counter`] for each limit. For a request it fills in a [`Claim`] for each limit
//! that applies and calls [`Engine::decide`], which charges all of them or none.

mod blocker;
mod claim;
mod counter;
mod direct;
mod grant;
mod hold;
mod identity;
mod in_memory;
mod in_store;
mod pending;
mod waiting;

use std::{
    borrow::Borrow,
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

pub(crate) use blocker::BUSY;
pub use claim::Claim;
pub(crate) use claim::Place;
pub use counter::Counter;
pub use direct::Want;
pub use grant::Grant;
pub(crate) use hold::{Hold, Holds};
pub use identity::identities;
pub(crate) use in_memory::sort_for_locking;
pub use pending::{Decided, Pending};
use waiting::Request;

use crate::{
    LimitError, Refusal,
    clock::Clock,
    config::in_range,
    key::{Key, KeyMaker},
    memory::{Placer, Sweeper},
    queue::Queue,
    store::{OnError, Store, StoreError},
};
pub use crate::{
    config::LimitConfig,
    limiter::{Ask, Chain},
};

/// How many keys a limit tracks in memory, unless told otherwise.
pub const DEFAULT_MAX_KEYS: usize = 1_000_000;

/// How many requests may wait in all of an engine's queues together, unless told otherwise.
const DEFAULT_MAX_WAITERS: usize = 100_000;

/// Checks a value for [`Options::max_keys`].
pub fn check_max_keys(max_keys: usize) -> Result<(), LimitError> {
    in_range("max_keys", max_keys as u64, 1..=1_000_000_000).map(drop)
}

/// The settings of an [`Engine`].
#[derive(Clone, Debug)]
pub struct Options {
    /// The time source.
    pub clock: Clock,
    /// The most keys that one limit tracks in memory. See [`check_max_keys`].
    pub max_keys: usize,
    /// The most requests that wait at once. At this bound, the client with most of them gives way.
    pub max_waiters: usize,
    /// Where the limits that are not `local` are counted; in memory if `None`.
    pub store: Option<Arc<dyn Store>>,
    /// What to do while the store is unavailable.
    pub on_error: OnError,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            clock: Clock::default(),
            max_keys: DEFAULT_MAX_KEYS,
            max_waiters: DEFAULT_MAX_WAITERS,
            store: None,
            on_error: OnError::default(),
        }
    }
}

/// Whether a request may wait in a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// It is refused instead.
    None,
    /// It waits if every limit that blocks it has a queue with room.
    Queue,
    /// It waits like [`Queue`](Self::Queue), and among [`Options::max_waiters`] it counts as this
    /// client's instead of as its key's.
    QueueAs(Key),
}

/// What became of a request.
#[derive(Debug)]
#[must_use]
pub enum Outcome {
    /// Every claim was charged, and holds its reading.
    Admitted(Grant),
    /// No claim was charged.
    Refused(Refusal),
    /// The request waits, in a queue or for the store.
    Pending(Pending<Decided>),
}

/// Counters that can be claimed together, and their queue. Clones share them.
#[derive(Clone, Debug)]
pub struct Engine(Arc<Core>);

pub(crate) struct Core {
    clock: Clock,
    keys: KeyMaker,
    placer: Placer,
    sweeper: Sweeper,
    store: Option<Arc<dyn Store>>,
    settings: Mutex<Settings>,
    /// Boxed, to keep what waiters write off the cache lines that every decision reads.
    waiting: Box<Waiting>,
    me: Weak<Self>,
}

#[derive(Clone, Copy)]
struct Settings {
    max_keys: usize,
    on_error: OnError,
}

#[repr(align(128))]
struct Waiting {
    /// Taken before a shard's lock, never after.
    queue: Mutex<Queue<Request>>,
    next_number: AtomicU64,
    store_errors: AtomicU64,
}

impl Engine {
    /// An engine without counters.
    pub fn new(options: Options) -> Self {
        let Options { clock, max_keys, max_waiters, store, on_error } = options;
        let queue = Mutex::new(Queue::new(max_waiters));
        Self(Arc::new_cyclic(|me| Core {
            clock,
            keys: KeyMaker::new(store.is_some()),
            placer: Placer::new(),
            sweeper: Sweeper::default(),
            store,
            settings: Mutex::new(Settings { max_keys, on_error }),
            waiting: Box::new(Waiting { queue, next_number: 0.into(), store_errors: 0.into() }),
            me: Weak::clone(me),
        }))
    }

    /// A counter with no usage in memory. A shared store knows it by `identity`.
    pub fn counter(&self, identity: impl Into<Arc<str>>, terms: LimitConfig) -> Counter {
        Counter::new(Arc::clone(&self.0), identity.into(), terms)
    }

    /// Charges every claim or none. The claims must be on this engine's counters, no two on the
    /// same counter and key, and may be left in another order.
    #[inline]
    pub fn decide<C: Borrow<Counter>>(
        &self,
        claims: &mut [Claim<C>],
        patience: Patience,
    ) -> Outcome {
        if self.0.store.is_some() {
            return self.0.decide_with_store(claims, patience);
        }
        if self.admit(claims) {
            Outcome::Admitted(Grant::of(claims))
        } else {
            self.0.refuse_or_enqueue(claims, patience)
        }
    }

    /// Decides at once, for an engine without a store.
    #[inline(always)]
    pub(crate) fn decide_now<C: Borrow<Counter>>(
        &self,
        claims: &mut [Claim<C>],
    ) -> Result<Grant, Refusal> {
        if self.admit(claims) {
            Ok(Grant::of(claims))
        } else {
            Err(blocker::refuse(claims, Place::Newcomer))
        }
    }

    #[inline(always)]
    fn admit<C: Borrow<Counter>>(&self, claims: &mut [Claim<C>]) -> bool {
        sort_for_locking(claims);
        self.0.decide_in_memory(claims, Place::Newcomer, true)
    }

    /// Fills in the claims' [`usage`](Claim::usage), and charges and counts nothing.
    pub fn look(&self, claims: Vec<Claim>) -> Pending<Result<Vec<Claim>, StoreError>> {
        self.0.look(claims)
    }

    /// Has the waiters decided again after [`Counter::set_terms`]. Those with a claim on one of
    /// the `retired` counters end as [`Decided::Outdated`].
    pub fn review(&self, retired: &[Counter]) {
        self.0.review(retired);
    }

    /// Changes [`Options::max_keys`] and [`Options::on_error`]. No key is evicted.
    pub fn reconfigure(&self, max_keys: usize, on_error: OnError) {
        *self.0.settings.lock() = Settings { max_keys, on_error };
        self.0.sweeper.tables().iter().for_each(|table| table.set_max_keys(max_keys));
    }

    /// The maker of this engine's keys.
    #[inline]
    pub fn keys(&self) -> &KeyMaker {
        &self.0.keys
    }

    /// This engine's clock.
    #[inline]
    pub fn clock(&self) -> &Clock {
        &self.0.clock
    }

    /// The shared store, if there is one.
    pub fn store(&self) -> Option<&dyn Store> {
        self.0.store.as_deref()
    }

    /// How many decisions have followed [`Options::on_error`] for want of the store's answer.
    pub fn store_errors(&self) -> u64 {
        self.0.waiting.store_errors.load(Relaxed)
    }

    pub(crate) fn core(&self) -> &Core {
        &self.0
    }
}

impl Core {
    /// Numbers tickets and counters.
    fn next_number(&self) -> u64 {
        self.waiting.next_number.fetch_add(1, Relaxed)
    }
}

impl fmt::Debug for Core {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Core").field("store", &self.store).finish_non_exhaustive()
    }
}
