//! Hands jobs to their partitions' batchers, and carries out the effects that those return.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Instant,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, task::yield_now};
use turnike_core::{
    ManualClock,
    clock::Clock,
    store::{Adjustment, Responder, StoreCharge, StoreError, StoreRequest},
};

use super::{
    inbox::Inbox,
    log::HealthLog,
    runtime_connection::{RuntimeConnection, RuntimeConnections},
    split::SplitRequest,
};
use crate::{
    batcher::{Batcher, DriverId, Effect, Job, Operation, Recipient, is_leased},
    names::KeyNames,
    net::{Connection, Servers},
    refusal_cache::RefusalCache,
    script::{CallHeader, MAX_CHARGES},
    settings::RedisSettings,
};

/// The most jobs that wait for a single server.
const MAX_QUEUED: usize = 100_000;

// The batcher and its effects, on real connections.
type LiveBatcher = Batcher<Arc<Connection>, Arc<RuntimeConnection>>;
type LiveEffect = Effect<Arc<Connection>, Arc<RuntimeConnection>>;

/// The state that a store's callers, drivers and background tasks share.
pub(crate) struct Dispatcher {
    pub(crate) settings: RedisSettings,
    pub(crate) refusals: RefusalCache,
    pub(super) names: KeyNames,
    pub(super) servers: Servers,
    pub(super) partitions: Box<[Partition]>,
    /// While this is 0, a request's health check needs neither its partitions nor their locks.
    partitions_down: AtomicUsize,
    pub(super) runtimes: RuntimeConnections,
    pub(super) log: HealthLog,
    pub(super) tick_wanted: Notify,
    /// The random number that tells this store's leases from those of other stores.
    holder: u64,
    manual_clock: Option<ManualClock>,
}

/// The batcher for a group of keys that one script call may mix, and the means to wake its tasks.
pub(super) struct Partition {
    batcher: Mutex<LiveBatcher>,
    /// The inbox of the partition's driver on the store's thread.
    pub(super) inbox: Inbox,
    /// Tells the task that keeps the partition connected that the batcher has given up a
    /// connection.
    pub(super) reconnect: Notify,
}

impl Dispatcher {
    pub(super) fn new(
        settings: RedisSettings,
        servers: Servers,
        manual_clock: Option<ManualClock>,
        runtimes: RuntimeConnections,
    ) -> Self {
        let names = KeyNames::new(&settings);
        // One hot key may fill a partition, so each gets more than an even share of the bound.
        let max_queued = (MAX_QUEUED / names.partitions()).max(MAX_QUEUED / 10);
        let partition = |_| Partition {
            batcher: Batcher::new(servers.seeds[0].clone(), settings.timeout, max_queued).into(),
            inbox: Inbox::default(),
            reconnect: Notify::new(),
        };
        Self {
            partitions: (0..names.partitions()).map(partition).collect(),
            refusals: RefusalCache::new(manual_clock.clone().map(Clock::from).unwrap_or_default()),
            partitions_down: AtomicUsize::new(0),
            log: HealthLog::default(),
            tick_wanted: Notify::new(),
            // The script holds this number in a double, which has room for 53 random bits.
            holder: RandomState::new().hash_one(0_u8) >> 11,
            settings,
            names,
            servers,
            runtimes,
            manual_clock,
        }
    }

    /// Queues a request. It is split if its keys are in several partitions or too many for one
    /// call.
    pub(crate) fn submit(self: &Arc<Self>, request: StoreRequest, responder: Responder) {
        let Some(first) = request.charges.first() else { return responder.send(Ok(Vec::new())) };
        let recipient = Recipient { responder, deadline: Instant::now() + self.settings.timeout };
        let partition = self.names.partition(first.key);
        let is_inside = |key| key == first.key || self.names.partition(key) == partition;
        if request.charges.len() <= MAX_CHARGES
            && request.charges.iter().all(|it| is_inside(it.key))
        {
            self.push(partition, Job::decide(request, recipient));
        } else {
            let by_partition = |_, key| self.names.partition(key);
            self.submit_split(SplitRequest::new(request, &self.refusals, by_partition), recipient);
        }
    }

    /// Queues an adjustment. The only one that applies to leased permits is their release.
    pub(crate) fn adjust(self: &Arc<Self>, charge: StoreCharge, adjustment: Adjustment) {
        let partition = self.names.partition(charge.key);
        if !is_leased(&charge) {
            let guard = self.refusals.begin_adjustment(&charge);
            let operation = Operation::Adjust(Box::new((charge, adjustment, guard)));
            self.push(partition, Job { operation, recipient: None });
        } else if matches!(adjustment, Adjustment::Refund { .. }) && charge.cost > 0 {
            self.update(partition, |batcher| batcher.release(&charge));
        }
    }

    /// Fails if any partition is down.
    pub(crate) fn health(&self) -> Result<(), StoreError> {
        self.partitions.iter().try_for_each(|partition| partition.read(Batcher::health))
    }

    /// Fails if the partition of this charge is down.
    pub(crate) fn health_for(&self, charge: &StoreCharge) -> Result<(), StoreError> {
        if self.partitions_down.load(SeqCst) == 0 {
            return Ok(());
        }
        self.partitions[self.names.partition(charge.key)].read(Batcher::health)
    }

    pub(super) fn call_header(&self, sequence: u64) -> CallHeader {
        let time = self.manual_clock.as_ref().map(|clock| clock.elapsed().as_micros() as u64);
        CallHeader { time, holder: self.holder, sequence, lease: self.settings.lease }
    }

    /// Changes a partition's batcher, unlocks it and then carries out the effects.
    pub(super) fn update<T>(
        self: &Arc<Self>,
        partition: usize,
        change: impl FnOnce(&mut LiveBatcher) -> T,
    ) -> T {
        let mut batcher = self.partitions[partition].batcher.lock();
        let was_down = batcher.health().is_err();
        let (result, effects) = (change(&mut batcher), batcher.take_effects());
        match (was_down, batcher.health().is_err()) {
            (false, true) => _ = self.partitions_down.fetch_add(1, SeqCst),
            (true, false) => _ = self.partitions_down.fetch_sub(1, SeqCst),
            _ => {}
        }
        drop(batcher);
        effects.into_iter().for_each(|effect| self.carry_out(partition, effect));
        result
    }

    pub(super) fn update_all(self: &Arc<Self>, mut change: impl FnMut(&mut LiveBatcher)) {
        (0..self.partitions.len()).for_each(|partition| self.update(partition, &mut change));
    }

    fn carry_out(self: &Arc<Self>, partition: usize, effect: LiveEffect) {
        match effect {
            Effect::Respond(recipients, results) => {
                for (recipient, statuses) in recipients.into_iter().zip(results) {
                    if let Some(recipient) = recipient {
                        recipient.responder.send(Ok(statuses));
                    }
                }
            }
            Effect::Reject(responder, error) => responder.send(Err(error)),
            Effect::Split(request, recipient) => {
                let split = SplitRequest::new(request, &self.refusals, |index, _| index);
                self.submit_split(split, recipient);
            }
            Effect::Wake(DriverId::Runtime(runtime)) => runtime.inbox.push(partition),
            Effect::Wake(DriverId::StoreThread) => self.partitions[partition].inbox.push(partition),
            Effect::ScheduleTick => self.tick_wanted.notify_one(),
            Effect::Log(fault) => self.log.fault(&fault),
            Effect::Reconnect => self.partitions[partition].reconnect.notify_waiters(),
            Effect::Close(connection) => connection.closed.cancel(),
            Effect::CloseRuntime(runtime) => runtime.closed.cancel(),
            Effect::Pause(runtime) => runtime.health.lock().is_paused = true,
            Effect::Ping(runtime, number) => {
                let dispatcher = Arc::clone(self);
                runtime.handle.spawn(async move {
                    // Each yield lets the runtime poll for I/O, and its driver act on what came.
                    for _ in 0..3 {
                        yield_now().await;
                    }
                    dispatcher.update(partition, |batcher| batcher.runtime_caught_up(number));
                });
            }
        }
    }

    fn push(self: &Arc<Self>, partition: usize, job: Job) {
        self.update(partition, |batcher| {
            batcher.push(job, |runtime| runtime.is_on_calling_runtime());
            batcher.offer(|connection| self.runtimes.find(connection));
        });
    }

    /// Queues the next part of a split request, or responds if none is left.
    fn submit_split(self: &Arc<Self>, mut split: SplitRequest, recipient: Recipient) {
        let Some(part) = split.next_part() else {
            return recipient.responder.send(split.finish(&self.refusals));
        };
        let (dispatcher, deadline) = (Arc::clone(self), recipient.deadline);
        let responder = Responder::new(move |response| {
            for (charge, refund) in split.receive(response) {
                dispatcher.adjust(charge, refund);
            }
            dispatcher.submit_split(split, recipient);
        });
        let partition = self.names.partition(part.charges[0].key);
        self.push(partition, Job::decide(part, Recipient { responder, deadline }));
    }
}

impl Partition {
    /// Looks at the batcher. Changes go through [`Dispatcher::update`], which carries out their
    /// effects.
    pub(super) fn read<T>(&self, read: impl FnOnce(&LiveBatcher) -> T) -> T {
        read(&self.batcher.lock())
    }
}
