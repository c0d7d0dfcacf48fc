//! The store's face, and what its parts share.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Instant,
};

use tokio::{
    runtime::{Builder, Handle, Id},
    sync::Notify,
};
use tokio_util::sync::{CancellationToken, DropGuard};
use turnike_core::{
    ManualClock,
    clock::Clock,
    store::{Adjustment, Responder, Store, StoreCharge, StoreError, StoreRequest, StoreResponse},
};

use crate::{
    RedisSettings, SettingsError, background,
    lane::{Item, Lane, Waiter, Work, is_leased},
    names::Names,
    net::Servers,
    outage::OutageLog,
    refusals::Refusals,
    script::{Header, MAX_CHARGES},
    span::Span,
};

/// A [`Store`] in Redis 7 or later, or Valkey. Clones share their connections.
///
/// It has a thread of its own, which ends when the last clone is dropped, and so serves callers on
/// any runtime or none. On a tokio runtime, which must have I/O enabled, callers also get a
/// connection on that runtime.
#[derive(Clone)]
pub struct RedisStore {
    shared: Arc<Shared>,
    background: Handle,
    _on_last_drop: Arc<DropGuard>,
}

pub(crate) struct Shared {
    pub(crate) settings: RedisSettings,
    pub(crate) names: Names,
    pub(crate) servers: Servers,
    pub(crate) lanes: Box<[Lane]>,
    pub(crate) lanes_down: AtomicUsize,
    pub(crate) refusals: Refusals,
    pub(crate) log: OutageLog,
    /// The background thread's.
    pub(crate) runtime: Id,
    pub(crate) dropped: CancellationToken,
    pub(crate) is_watching: AtomicBool,
    pub(crate) watch: Notify,
    holder: u64,
    manual_clock: Option<ManualClock>,
}

impl RedisStore {
    /// Checks the settings and starts to connect in the background, so it succeeds while Redis is
    /// down. Requests wait for the first connection, as long as the timeout allows.
    pub fn new(settings: RedisSettings) -> Result<Self, SettingsError> {
        Self::start(settings, None)
    }

    /// For tests: takes the clock's elapsed time for the server's time since the Unix epoch. Keys
    /// still expire by the server's own clock, so advance it past the present first.
    #[doc(hidden)]
    pub fn on_manual_clock(
        settings: RedisSettings,
        clock: ManualClock,
    ) -> Result<Self, SettingsError> {
        Self::start(settings, Some(clock))
    }

    fn start(
        settings: RedisSettings,
        manual_clock: Option<ManualClock>,
    ) -> Result<Self, SettingsError> {
        let servers = Servers::new(&settings)?;
        let names = Names::new(&settings);
        let runtime =
            Builder::new_current_thread().enable_all().build().map_err(SettingsError::Thread)?;
        let shared = Arc::new(Shared {
            lanes: (0..names.lanes()).map(|index| Lane::new(index, names.lanes())).collect(),
            lanes_down: AtomicUsize::new(0),
            settings,
            names,
            servers,
            refusals: Refusals::new(manual_clock.clone().map(Clock::from).unwrap_or_default()),
            log: OutageLog::default(),
            runtime: runtime.handle().id(),
            dropped: CancellationToken::new(),
            is_watching: AtomicBool::new(true),
            watch: Notify::new(),
            // As many random bits as a double holds.
            holder: RandomState::new().hash_one(0_u8) >> 11,
            manual_clock,
        });
        let (background, task) = (runtime.handle().clone(), background::run(Arc::clone(&shared)));
        let thread = thread::Builder::new().name("turnike-redis".to_owned());
        thread.spawn(move || runtime.block_on(task)).map_err(SettingsError::Thread)?;
        let _on_last_drop = Arc::new(shared.dropped.clone().drop_guard());
        Ok(Self { shared, background, _on_last_drop })
    }

    /// The settings that it was made with.
    pub fn settings(&self) -> &RedisSettings {
        &self.shared.settings
    }

    /// Waits, for the timeout at most, until Redis has had the refunds and releases made so far.
    /// Call it before the process exits, or the last permits return only with their lease.
    pub async fn flush(&self) {
        let shared = Arc::clone(&self.shared);
        drop(self.background.spawn(async move { background::drain(&shared).await }).await);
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
    fn try_respond(&self, question: &StoreRequest) -> Option<StoreResponse> {
        let shared = &self.shared;
        let mut enforced = question.charges.iter().filter(|charge| !charge.shadow);
        if shared.lanes_down.load(SeqCst) > 0
            && let Err(error) = enforced.try_for_each(|charge| shared.lane_of(charge).health())
        {
            return Some(Err(error));
        }
        shared.refusals.recall(question).map(Ok)
    }

    fn submit(&self, question: StoreRequest, reply: Responder) {
        let shared = &self.shared;
        let Some((first, others)) = question.charges.split_first() else {
            return reply.send(Ok(Vec::new()));
        };
        let waiter = Waiter { reply, deadline: Instant::now() + shared.settings.timeout };
        let lane = shared.lane_of(first);
        let is_in_lane = |charge: &StoreCharge| {
            charge.key == first.key || shared.names.lane(charge.key) == lane.index
        };
        if others.len() < MAX_CHARGES && others.iter().all(is_in_lane) {
            lane.push(shared, Item { work: Work::Ask(question), waiter: Some(waiter) });
        } else {
            Span::lane_by_lane(shared, question, waiter);
        }
    }

    fn adjust(&self, charge: StoreCharge, adjustment: Adjustment) {
        self.shared.adjust(charge, adjustment);
    }

    fn health(&self) -> Result<(), StoreError> {
        self.shared.lanes.iter().try_for_each(Lane::health)
    }
}

impl Shared {
    pub(crate) fn lane_of(&self, charge: &StoreCharge) -> &Lane {
        &self.lanes[self.names.lane(charge.key)]
    }

    pub(crate) fn adjust(self: &Arc<Self>, charge: StoreCharge, adjustment: Adjustment) {
        let lane = self.lane_of(&charge);
        if !is_leased(&charge) {
            let amending = self.refusals.amending(&charge);
            lane.push(
                self,
                Item { work: Work::Amend(Box::new((charge, adjustment, amending))), waiter: None },
            );
        } else if matches!(adjustment, Adjustment::Refund { .. }) && charge.cost > 0 {
            lane.release(&charge);
        }
    }

    pub(crate) fn header(&self, sequence: u64) -> Header {
        let time = self.manual_clock.as_ref().map(|clock| clock.elapsed().as_micros() as u64);
        Header { time, holder: self.holder, sequence, lease: self.settings.lease }
    }

    /// To be called after anything with a deadline was put in a lane.
    pub(crate) fn rouse_watch(&self) {
        if !self.is_watching.load(SeqCst) && !self.is_watching.swap(true, SeqCst) {
            self.watch.notify_one();
        }
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore").field("settings", self.settings()).finish_non_exhaustive()
    }
}
