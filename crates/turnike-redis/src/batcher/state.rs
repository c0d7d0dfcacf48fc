//! The batcher's state, and the way of a job through it while all is well.
//!
//! No timer closes a batch. Whatever has gathered while earlier batches were out goes in the next.

use std::{
    collections::VecDeque,
    iter, mem,
    time::{Duration, Instant},
};

use foldhash::HashSet;
use turnike_core::store::{LimitStatus, StoreCharge, StoreError};

use super::{
    effect::{Batch, DriverId, Effect},
    job::{Job, Operation, Recipient, is_leased},
    leases::{self, Leases},
};
use crate::{net::Fault, script::MAX_CHARGES, settings::ServerAddress};

/// The most batches that one driver has out for a partition. With two, the server works on one
/// while the responses to the other are delivered.
const MAX_IN_FLIGHT: usize = 2;

/// While a slot migrates, each batch has only one key, so many more may be out.
const MAX_IN_FLIGHT_MIGRATING: usize = 64;

/// Lease renewals fill half a call at most, so that they never keep requests waiting for long.
const MAX_DUE_LEASES: usize = MAX_CHARGES / 2;

/// A runtime with no batch out sends a queue of this length as two batches, so that they overlap.
const WORTH_TWO_BATCHES: usize = 32;

/// One partition's queue of jobs, its batches in flight and its leases.
///
/// `C` is the store thread's connection to a server, and `R` is a connection on a caller's runtime.
/// The batcher only compares them and hands them back.
pub(crate) struct Batcher<C, R> {
    pub(super) timeout: Duration,
    max_queued: usize,
    pub(super) state: ConnectionState<C>,
    /// The server that the partition's keys were last known to be on.
    pub(crate) address: ServerAddress,
    pub(super) queue: VecDeque<Job>,
    /// The driver that is to take the queue. It is a runtime's only if all jobs came from there.
    pub(super) owner: DriverId<R>,
    /// Whether a tick has passed since the owner got the queue or last took a batch from it.
    pub(super) is_owner_late: bool,
    pub(super) in_flight: Vec<SentBatch<C, R>>,
    batches_sent: u64,
    pub(super) leases: Leases,
    /// Until this time the slot is taken to be migrating between nodes.
    pub(super) migrating_until: Option<Instant>,
    /// Whether the store's thread must send a batch, even an empty one, to see how the server is.
    pub(super) wants_heartbeat: bool,
    pub(super) is_tick_scheduled: bool,
    /// The driver that was last woken, for as long as it has a batch to take.
    woken: Option<DriverId<R>>,
    pub(super) effects: Vec<Effect<C, R>>,
}

pub(super) enum ConnectionState<C> {
    /// Jobs wait for the first attempt to connect, at the start and after a lost connection.
    Connecting,
    Up(C),
    /// Jobs fail at once.
    Down(StoreError),
}

/// What the batcher keeps of a batch in flight. The driver has the operations.
pub(super) struct SentBatch<C, R> {
    pub(super) number: u64,
    pub(super) sent_at: Instant,
    pub(super) connection: C,
    pub(super) driver: DriverId<R>,
    pub(super) ping: PingState,
    /// Whether later batches must wait, because they would overtake this one if it were sent again.
    is_ordered: bool,
    /// The recipient of each operation, until its deadline.
    pub(super) recipients: Vec<Option<Recipient>>,
}

/// A runtime is pinged when its batch is nearly overdue, to tell a slow server from a busy runtime.
#[derive(PartialEq, Eq)]
pub(super) enum PingState {
    NotSent,
    Waiting,
    Answered,
}

impl<C: Clone + PartialEq, R: Clone + PartialEq> Batcher<C, R> {
    pub(crate) fn new(address: ServerAddress, timeout: Duration, max_queued: usize) -> Self {
        Self {
            timeout,
            max_queued,
            state: ConnectionState::Connecting,
            address,
            queue: VecDeque::new(),
            owner: DriverId::StoreThread,
            is_owner_late: false,
            in_flight: Vec::new(),
            batches_sent: 0,
            leases: Leases::default(),
            migrating_until: None,
            wants_heartbeat: false,
            is_tick_scheduled: false,
            woken: None,
            effects: Vec::new(),
        }
    }

    /// Queues a job, or fails it if the server is down or the queue is full. A runtime loses the
    /// queue unless the job `is_from` that runtime and may be overtaken.
    pub(crate) fn push(&mut self, job: Job, is_from: impl FnOnce(&R) -> bool) {
        if let Err(error) = self.health() {
            self.reject(job.recipient, &error);
        } else if self.queue.len() >= self.max_queued {
            let fault = Fault::overloaded(&self.address);
            self.effects.push(Effect::Log(fault.clone()));
            self.reject(job.recipient, &fault.error);
        } else {
            self.take_back_if(|runtime| job.operation.is_ordered() || !is_from(runtime));
            self.queue.push_back(job);
        }
    }

    /// Gives the queue to the caller's runtime, if the job just pushed is the only one and the
    /// store's thread could send it at once. `find` gives that runtime's connection to the same
    /// server.
    pub(crate) fn offer(&mut self, find: impl FnOnce(&C) -> Option<R>) {
        if self.queue.len() == 1
            && !self.queue[0].operation.is_ordered()
            && self.migrating_until.is_none()
            && self.can_send(&DriverId::StoreThread)
            && let Some(runtime) = self.connection().and_then(find)
        {
            (self.owner, self.is_owner_late) = (DriverId::Runtime(runtime), false);
        }
    }

    /// Gives back concurrency permits. Redis is sent the new total with the next batch.
    pub(crate) fn release(&mut self, charge: &StoreCharge) {
        self.leases.release(charge);
    }

    pub(crate) fn renew_leases(&mut self) {
        self.leases.mark_all_due();
    }

    /// Asks for a heartbeat, which keeps an idle connection open and `health` true.
    pub(crate) fn keep_alive(&mut self) {
        self.wants_heartbeat = true;
    }

    /// The next batch for a driver, if that driver may send one now.
    pub(crate) fn next_batch(&mut self, now: Instant, driver: &DriverId<R>) -> Option<Batch<C>> {
        self.split_while_migrating();
        if self.ready_driver() != Some(driver) {
            return None;
        }
        let connection = self.connection()?.clone();
        let is_migrating = self.migrating_until.is_some();
        let mut lease_totals = self.take_due_leases();
        let count = match is_migrating {
            true if lease_totals.is_empty() => self.count_on_one_key(),
            true => 0,
            false => self.count_fitting(driver),
        };
        let (operations, recipients): (Vec<_>, _) =
            self.queue.drain(..count).map(|job| (job.operation, job.recipient)).unzip();

        let mut has_total: HashSet<_> = lease_totals.iter().map(leases::id).collect();
        let charges = operations.iter().flat_map(Operation::charges);
        let missing = charges.filter(|it| is_leased(it) && has_total.insert(leases::id(it)));
        lease_totals.extend(missing.map(|charge| self.leases.total(charge)));

        // A runtime that has taken part of the queue gets more time for the rest.
        self.owner = if self.queue.is_empty() { DriverId::StoreThread } else { driver.clone() };
        self.is_owner_late = false;
        // Any batch on the store's thread serves as a heartbeat.
        self.wants_heartbeat &= *driver != DriverId::StoreThread;
        self.batches_sent += 1;
        let number = self.batches_sent;
        self.in_flight.push(SentBatch {
            number,
            sent_at: now,
            connection: connection.clone(),
            driver: driver.clone(),
            ping: PingState::NotSent,
            is_ordered: !lease_totals.is_empty() || operations.iter().any(Operation::is_ordered),
            recipients,
        });
        Some(Batch { number, connection, is_migrating, lease_totals, operations })
    }

    /// Ends a batch that Redis has answered, given the statuses for each of its operations.
    pub(crate) fn complete(&mut self, batch: &Batch<C>, results: Vec<Vec<LimitStatus>>) {
        let recipients = self.end_batch(batch.number).unwrap_or_default();
        if !batch.lease_totals.is_empty() {
            for (index, (operation, statuses)) in batch.operations.iter().zip(&results).enumerate()
            {
                let is_awaited = recipients.get(index).is_some_and(Option::is_some);
                if let Some(request) = operation.request() {
                    self.leases.record(request, statuses, is_awaited);
                }
            }
        }
        self.effects.push(Effect::Respond(recipients, results));
    }

    /// Takes what is to be done. Call it after each change, because it also finds the driver to
    /// wake.
    pub(crate) fn take_effects(&mut self) -> Vec<Effect<C, R>> {
        let ready = self.ready_driver();
        if ready != self.woken.as_ref() {
            self.woken = ready.cloned();
            self.effects.extend(self.woken.clone().map(Effect::Wake));
        }
        if self.has_jobs() && !mem::replace(&mut self.is_tick_scheduled, true) {
            self.effects.push(Effect::ScheduleTick);
        }
        mem::take(&mut self.effects)
    }

    pub(crate) fn health(&self) -> Result<(), StoreError> {
        match &self.state {
            ConnectionState::Down(error) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    pub(crate) fn connection(&self) -> Option<&C> {
        match &self.state {
            ConnectionState::Up(connection) => Some(connection),
            _ => None,
        }
    }

    /// Whether Redis has been told all that it can be told.
    pub(crate) fn is_drained(&self) -> bool {
        self.health().is_err() || !(self.has_jobs() || self.leases.is_any_due())
    }

    pub(super) fn has_jobs(&self) -> bool {
        !self.queue.is_empty() || !self.in_flight.is_empty()
    }

    /// Removes a batch from those in flight and returns its recipients, unless it has timed out.
    pub(super) fn end_batch(&mut self, number: u64) -> Option<Vec<Option<Recipient>>> {
        let index = self.in_flight.iter().position(|sent| sent.number == number)?;
        Some(self.in_flight.remove(index).recipients)
    }

    pub(super) fn reject(&mut self, all: impl IntoIterator<Item = Recipient>, error: &StoreError) {
        self.effects.extend(all.into_iter().map(|it| Effect::Reject(it.responder, error.clone())));
    }

    /// Gives the queue back to the store's thread, if a runtime has it and meets `condition`.
    pub(super) fn take_back_if(&mut self, condition: impl FnOnce(&R) -> bool) {
        if matches!(&self.owner, DriverId::Runtime(runtime) if condition(runtime)) {
            self.owner = DriverId::StoreThread;
        }
    }

    pub(super) fn count_sent_by(&self, driver: &DriverId<R>) -> usize {
        self.in_flight.iter().filter(|sent| sent.driver == *driver).count()
    }

    /// Whether a driver has room for another batch, and no batch is out that must not be overtaken.
    fn can_send(&self, driver: &DriverId<R>) -> bool {
        let max = self.migrating_until.map_or(MAX_IN_FLIGHT, |_| MAX_IN_FLIGHT_MIGRATING);
        self.connection().is_some()
            && self.count_sent_by(driver) < max
            && !self.in_flight.iter().any(|sent| sent.is_ordered)
    }

    /// The driver that has a batch to take now.
    fn ready_driver(&self) -> Option<&DriverId<R>> {
        let thread = &DriverId::StoreThread;
        if self.leases.is_any_due() || (self.wants_heartbeat && self.count_sent_by(thread) == 0) {
            return self.can_send(thread).then_some(thread);
        }
        // A second batch must be about as large as the first, or the load would settle into one
        // large batch and one tiny one.
        let first = self.in_flight.iter().find(|sent| sent.driver == self.owner);
        let first_size =
            first.filter(|_| self.migrating_until.is_none()).map(|it| it.recipients.len());
        let min_jobs = (first_size.unwrap_or(0) * 3 / 4).clamp(1, MAX_CHARGES / 8);
        (self.queue.len() >= min_jobs && self.can_send(&self.owner)).then_some(&self.owner)
    }

    /// The lease totals for the next batch. A migrating slot's batch has room for only one key, so
    /// renewals and jobs then take turns.
    fn take_due_leases(&mut self) -> Vec<StoreCharge> {
        let is_their_turn = self.queue.is_empty() || self.batches_sent.is_multiple_of(2);
        let max = self.migrating_until.map_or(MAX_DUE_LEASES, |_| usize::from(is_their_turn));
        iter::from_fn(|| self.leases.pop_due()).take(max).collect()
    }

    /// How many jobs from the front of the queue go in one batch.
    fn count_fitting(&self, driver: &DriverId<R>) -> usize {
        let mut charges = 0;
        let fits = |job: &&Job| {
            charges += job.operation.charges().len();
            charges <= MAX_CHARGES
        };
        let count = self.queue.iter().take_while(fits).count();
        let is_idle_runtime = *driver != DriverId::StoreThread && self.count_sent_by(driver) == 0;
        if is_idle_runtime && count >= WORTH_TWO_BATCHES {
            count.min(self.queue.len() / 2)
        } else {
            count
        }
    }

    /// How many jobs from the front of the queue have one and the same key.
    fn count_on_one_key(&self) -> usize {
        let only_key = |job: &Job| match job.operation.charges() {
            [only] => Some(leases::id(only)),
            _ => None,
        };
        let first = self.queue.front().and_then(only_key);
        self.queue.iter().take(MAX_CHARGES).take_while(|job| only_key(job) == first).count()
    }

    /// Hands back the requests with several keys at the front of the queue. The keys of a migrating
    /// slot may be on two nodes, so no one call can decide such a request.
    fn split_while_migrating(&mut self) {
        let needs_split = |job: &mut Job| job.operation.charges().len() > 1;
        while self.migrating_until.is_some()
            && let Some(job) = self.queue.pop_front_if(needs_split)
        {
            if let (Operation::Decide(request), Some(recipient)) = (job.operation, job.recipient) {
                self.effects.push(Effect::Split(request, recipient));
            }
        }
    }
}
