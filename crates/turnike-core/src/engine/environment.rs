//! An engine's settings, and what all of its counters share.

use std::{
    hint::cold_path,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, AtomicUsize},
    },
};

use crate::{
    LimitError,
    clock::{Clock, Nanos},
    config::{LimitConfig, in_range},
    key::KeyMaker,
    memory::Sweeper,
    queue::QueueId,
    store_api::{OnError, Store},
    sync::Mutex,
};

/// How many keys a limit tracks in memory, unless told otherwise.
pub const DEFAULT_MAX_KEYS: usize = 1_000_000;

/// How many requests may wait in all of an engine's queues together, unless told otherwise.
const DEFAULT_MAX_WAITERS: usize = 100_000;

/// Checks a value for [`Options::max_keys`].
pub fn check_max_keys(max_keys: usize) -> Result<(), LimitError> {
    in_range("max_keys", max_keys as u64, 1..=1_000_000_000).map(drop)
}

/// The settings of an [`Engine`](super::Engine).
#[derive(Clone, Debug)]
pub struct Options {
    /// The time source.
    pub clock: Clock,
    /// The most keys that one limit tracks in memory. See [`check_max_keys`].
    pub max_keys: usize,
    /// The most requests that wait at once. At this bound, the client with the most waiters has one
    /// evicted.
    pub max_waiters: usize,
    /// Where the limits that are not `local` are counted. Without a store, all count in memory.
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

/// How a counter reaches the waiters, which are a layer above it.
pub(super) trait Notify: Send + Sync {
    /// Reports that permits have come back to a key for which requests wait.
    fn notify(&self, queue: QueueId);
}

#[derive(Debug)]
pub(super) struct Environment {
    pub(super) clock: Clock,
    pub(super) keys: KeyMaker,
    pub(super) sweeper: Sweeper,
    pub(super) store: Option<Arc<dyn Store>>,
    pub(super) waiters: Weak<dyn Notify>,
    pub(super) max_keys: AtomicUsize,
    pub(super) on_error: Mutex<OnError>,
    pub(super) store_errors: AtomicU64,
    pub(super) next_table_id: AtomicU64,
}

impl Environment {
    pub(super) fn new(options: Options, waiters: Weak<dyn Notify>) -> Self {
        Self {
            clock: options.clock,
            keys: KeyMaker::new(options.store.is_some()),
            sweeper: Sweeper::default(),
            store: options.store,
            waiters,
            max_keys: options.max_keys.into(),
            on_error: Mutex::new(options.on_error),
            store_errors: 0.into(),
            next_table_id: 0.into(),
        }
    }

    /// The config that a counter runs on. Without a store, every limit is local.
    pub(super) fn effective(&self, config: LimitConfig) -> LimitConfig {
        LimitConfig { local: config.local || self.store.is_none(), ..config }
    }

    /// Reads the clock for a decision, and does that decision's share of the sweeping.
    #[inline]
    pub(super) fn start_decision(&self, needs_fine_clock: bool) -> Nanos {
        let now = if needs_fine_clock {
            cold_path();
            self.clock.fine()
        } else {
            self.clock.coarse()
        };
        self.sweeper.sweep_if_due(now);
        now
    }
}
