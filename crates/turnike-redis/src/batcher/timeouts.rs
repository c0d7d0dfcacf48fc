//! What the batcher does as time passes: it fails overdue jobs, and stops relying on slow runtimes.

use std::{
    mem,
    time::{Duration, Instant},
};

use super::{
    effect::{DriverId, Effect},
    job::{Job, Recipient},
    state::{Batcher, ConnectionState, PingState, SentBatch},
};
use crate::net::Fault;

/// How long a batch waits for a runtime that is too busy to read the reply. The callers cannot run
/// meanwhile anyway, and Redis is not at fault.
const MAX_RUNTIME_STALL: Duration = Duration::from_secs(5);

impl<C: Clone + PartialEq, R: Clone + PartialEq> Batcher<C, R> {
    /// Fails whatever would be overdue by the next tick, which is `interval` away.
    pub(crate) fn tick(&mut self, now: Instant, interval: Duration) {
        self.is_tick_scheduled = false;
        self.migrating_until.take_if(|until| *until <= now);
        self.watch_runtimes(now, interval);
        let (next_tick, timeout) = (now + interval, self.timeout);
        let overdue = self.take_overdue(now, next_tick);
        let is_unanswered = |sent: &mut SentBatch<C, R>| {
            sent.sent_at + timeout <= next_tick && !sent.is_stalled(now)
        };
        let unanswered: Vec<_> = self.in_flight.extract_if(.., is_unanswered).collect();
        if !overdue.is_empty() || !unanswered.is_empty() {
            self.time_out(overdue, unanswered);
        }
    }

    /// Notes that the runtime of this batch has had the chance to read the reply.
    pub(crate) fn runtime_caught_up(&mut self, number: u64) {
        if let Some(sent) = self.in_flight.iter_mut().find(|sent| sent.number == number) {
            sent.ping = PingState::Answered;
        }
    }

    /// Moves work from slow runtimes to the store's thread. Such a runtime may be busy or blocked,
    /// so only the store's thread can find out how Redis is.
    fn watch_runtimes(&mut self, now: Instant, interval: Duration) {
        if mem::replace(&mut self.is_owner_late, true) {
            // A runtime with a batch out is not to blame, since it may be waiting for the reply.
            let is_idle = self.count_sent_by(&self.owner) == 0;
            match mem::replace(&mut self.owner, DriverId::StoreThread) {
                DriverId::Runtime(runtime) if is_idle => self.effects.push(Effect::Pause(runtime)),
                _ => {}
            }
        }
        for sent in &mut self.in_flight {
            let DriverId::Runtime(runtime) = &sent.driver else { continue };
            self.wants_heartbeat |= sent.sent_at + interval <= now;
            let first = sent.recipients.iter().flatten().next();
            let is_nearly_overdue = first.is_some_and(|it| it.deadline <= now + 3 * interval);
            if is_nearly_overdue || sent.sent_at + self.timeout / 4 <= now {
                self.effects.push(Effect::Pause(runtime.clone()));
            }
            if is_nearly_overdue && sent.ping == PingState::NotSent {
                sent.ping = PingState::Waiting;
                self.effects.push(Effect::Ping(runtime.clone(), sent.number));
            }
        }
    }

    fn take_overdue(&mut self, now: Instant, next_tick: Instant) -> Vec<Recipient> {
        let sent = self.in_flight.iter_mut().filter(|sent| !sent.is_stalled(now));
        let queued = self.queue.iter_mut().map(|job| &mut job.recipient);
        let all = sent.flat_map(|sent| &mut sent.recipients).chain(queued);
        all.filter_map(|recipient| recipient.take_if(|it| it.deadline <= next_tick)).collect()
    }

    /// Fails overdue jobs and unanswered batches. The server counts as down only if it could not be
    /// reached in time or has left the store's thread unanswered. Otherwise it is merely slow.
    fn time_out(&mut self, mut overdue: Vec<Recipient>, unanswered: Vec<SentBatch<C, R>>) {
        self.queue.retain(Job::is_wanted);
        let mut is_down = !overdue.is_empty() && matches!(self.state, ConnectionState::Connecting);
        for SentBatch { connection, driver, recipients, .. } in unanswered {
            if let DriverId::Runtime(runtime) = driver {
                self.effects.push(Effect::CloseRuntime(runtime));
            } else {
                is_down |= self.connection() == Some(&connection);
                self.effects.push(Effect::Close(connection));
            }
            overdue.extend(recipients.into_iter().flatten());
        }
        let fault = Fault::timed_out(&self.address, self.timeout);
        if is_down {
            self.go_down(&fault);
        } else {
            self.effects.push(Effect::Log(fault.clone()));
        }
        self.reject(overdue, &fault.error);
    }
}

impl<C, R> SentBatch<C, R> {
    /// Whether the reply may be lying unread, because the runtime has not run since it was pinged.
    fn is_stalled(&self, now: Instant) -> bool {
        self.ping == PingState::Waiting && now < self.sent_at + MAX_RUNTIME_STALL
    }
}
