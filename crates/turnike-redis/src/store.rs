//! The public store.

use std::{fmt, sync::Arc};

use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};
use turnike_core::{
    ManualClock,
    store::{Adjustment, Responder, Store, StoreCharge, StoreError, StoreRequest, StoreResponse},
};

use crate::{
    driver::{self, Dispatcher},
    net::Servers,
    settings::{RedisSettings, SettingsError},
};

/// A [`Store`] in Redis 7 or later, or Valkey. Clones share their connections.
///
/// It has a thread of its own, which ends when the last clone is dropped, and so serves callers on
/// any runtime or none. On a tokio runtime, which must have I/O enabled, callers also get a
/// connection on that runtime.
#[derive(Clone)]
pub struct RedisStore {
    dispatcher: Arc<Dispatcher>,
    /// The runtime on the store's thread.
    runtime: Handle,
    _stop_on_last_drop: Arc<DropGuard>,
}

impl RedisStore {
    /// Checks the settings and starts to connect in the background, so it succeeds while Redis is
    /// down. Requests wait for the first connection, as long as the timeout allows.
    pub fn new(settings: RedisSettings) -> Result<Self, SettingsError> {
        Self::start(settings, None)
    }

    /// For tests: uses the clock's elapsed time as the server's time since the Unix epoch. Keys
    /// still expire by the server's own clock, so advance it past the present first.
    #[doc(hidden)]
    pub fn on_manual_clock(
        settings: RedisSettings,
        clock: ManualClock,
    ) -> Result<Self, SettingsError> {
        Self::start(settings, Some(clock))
    }

    fn start(settings: RedisSettings, clock: Option<ManualClock>) -> Result<Self, SettingsError> {
        let stop = CancellationToken::new();
        let (dispatcher, runtime) = driver::start(settings, clock, stop.clone())?;
        Ok(Self { dispatcher, runtime, _stop_on_last_drop: Arc::new(stop.drop_guard()) })
    }

    /// The settings that the store was made with.
    pub fn settings(&self) -> &RedisSettings {
        &self.dispatcher.settings
    }

    /// Waits, for the timeout at most, until Redis has had the refunds and releases made so far.
    /// Call it before the process exits, or the last permits return only with their lease.
    pub async fn flush(&self) {
        // The wait runs on the store's thread, because the caller may have no timer.
        drop(self.runtime.spawn(driver::drain(Arc::clone(&self.dispatcher))).await);
    }
}

impl RedisSettings {
    /// Finds the mistakes that [`RedisStore::new`] would, and starts
    /// nothing.
    pub fn check(&self) -> Result<(), SettingsError> {
        Servers::new(self).map(drop)
    }
}

impl Store for RedisStore {
    fn try_respond(&self, request: &StoreRequest) -> Option<StoreResponse> {
        let mut enforced = request.charges.iter().filter(|charge| !charge.shadow);
        match enforced.try_for_each(|charge| self.dispatcher.health_for(charge)) {
            Ok(()) => self.dispatcher.refusals.get(request).map(Ok),
            Err(error) => Some(Err(error)),
        }
    }

    fn submit(&self, request: StoreRequest, responder: Responder) {
        self.dispatcher.submit(request, responder);
    }

    fn adjust(&self, charge: StoreCharge, adjustment: Adjustment) {
        self.dispatcher.adjust(charge, adjustment);
    }

    fn health(&self) -> Result<(), StoreError> {
        self.dispatcher.health()
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore").field("settings", self.settings()).finish_non_exhaustive()
    }
}
