//! What the batcher does when a connection comes or goes, or a batch fails.

use std::{
    mem,
    time::{Duration, Instant},
};

use turnike_core::store::StoreError;

use super::{
    effect::{Batch, DriverId, Effect},
    job::{Job, Operation},
    state::{Batcher, ConnectionState},
};
use crate::{
    net::{Fault, FaultKind},
    settings::ServerAddress,
};

/// For this long after the last sign of a migration, batches have one key each.
const MIGRATION: Duration = Duration::from_millis(250);

impl<C: Clone + PartialEq, R: Clone + PartialEq> Batcher<C, R> {
    pub(crate) fn connect(&mut self, connection: C, address: ServerAddress) {
        self.state = ConnectionState::Up(connection);
        (self.address, self.migrating_until) = (address, None);
        // The server may be a new one, or may have let the leases lapse.
        self.leases.mark_all_due();
    }

    /// Stops using `connection`. Jobs wait for the next one.
    pub(crate) fn disconnect(&mut self, connection: &C) {
        if self.connection() == Some(connection) {
            (self.state, self.owner) = (ConnectionState::Connecting, DriverId::StoreThread);
            self.effects.push(Effect::Reconnect);
        }
    }

    /// Fails every job, and all further ones until the partition is connected again.
    pub(crate) fn go_down(&mut self, fault: &Fault) {
        self.state = ConnectionState::Down(fault.error.clone());
        self.owner = DriverId::StoreThread;
        self.effects.extend([Effect::Log(fault.clone()), Effect::Reconnect]);
        let (in_flight, queue) = (mem::take(&mut self.in_flight), mem::take(&mut self.queue));
        self.reject(in_flight.into_iter().flat_map(|sent| sent.recipients).flatten(), &fault.error);
        self.reject(queue.into_iter().filter_map(|job| job.recipient), &fault.error);
    }

    /// Ends a batch that has failed. Its jobs are sent again only if they are known not to have
    /// run, so that nothing is charged twice.
    pub(crate) fn fail(&mut self, now: Instant, batch: Batch<C>, fault: &Fault) {
        batch.lease_totals.iter().for_each(|total| self.leases.mark_due(total));
        let Some(recipients) = self.end_batch(batch.number) else { return };
        let is_current = self.connection() == Some(&batch.connection);
        match &fault.kind {
            FaultKind::Ask(_) | FaultKind::TryAgain => self.migrating_until = Some(now + MIGRATION),
            FaultKind::Moved(target) if is_current => {
                self.address = target.clone();
                self.disconnect(&batch.connection);
            }
            FaultKind::Moved(_) | FaultKind::ReadOnly => self.disconnect(&batch.connection),
            FaultKind::Broken | FaultKind::Unavailable | FaultKind::Misconfigured => {
                // If a runtime's connection broke, a heartbeat shows whether the server did too.
                self.wants_heartbeat = true;
                if is_current && fault.kind != FaultKind::Broken {
                    self.go_down(fault);
                }
                self.reject(recipients.into_iter().flatten(), &fault.error);
                if batch.operations.iter().any(Operation::is_reset) {
                    self.reject_checks(&fault.error);
                }
                return;
            }
        }
        let jobs = batch.operations.into_iter().zip(recipients);
        let jobs = jobs.map(|(operation, recipient)| Job { operation, recipient });
        jobs.filter(Job::is_wanted).rev().for_each(|job| self.queue.push_front(job));
        self.owner = DriverId::StoreThread;
    }

    /// Fails the batches of a runtime whose connection has ended, and takes the queue back from it.
    pub(crate) fn abandon(&mut self, runtime: &R) {
        self.take_back_if(|owner| owner == runtime);
        let driver = DriverId::Runtime(runtime.clone());
        let lost = self.in_flight.extract_if(.., |sent| sent.driver == driver);
        let recipients: Vec<_> = lost.flat_map(|sent| sent.recipients).flatten().collect();
        self.reject(recipients, &StoreError::new("the store dropped the request"));
    }

    /// Fails the queued requests that only check. Whoever resets a key takes the response to such a
    /// request as proof of the reset, so none may succeed after a reset has failed.
    fn reject_checks(&mut self, error: &StoreError) {
        let is_check = |job: &&mut Job| job.operation.request().is_some_and(|it| !it.commit);
        let checks = self.queue.iter_mut().filter(is_check);
        let recipients: Vec<_> = checks.filter_map(|job| job.recipient.take()).collect();
        self.queue.retain(Job::is_wanted);
        self.reject(recipients, error);
    }
}
