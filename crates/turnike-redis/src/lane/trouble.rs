//! A lane's failures and deadlines.

use std::{
    mem,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use super::{Call, Item, Lane, Load, State, Status, Waiter, Work, fail};
use crate::{
    net::{Fault, Kind, Link},
    store::Shared,
};

/// How long after the last sign of a migration batches are tried again.
const MIGRATION: Duration = Duration::from_millis(250);

/// How long a call waits for a runtime that is too busy to read the answer. Its callers
/// cannot run meanwhile, and Redis is not at fault.
const BLOCKED_RUNTIME: Duration = Duration::from_secs(5);

impl Lane {
    pub(crate) fn connected(&self, shared: &Shared, link: Arc<Link>) {
        let mut state = self.state.lock();
        (state.address, state.migrating_until) = (Some(link.address.clone()), None);
        if let Status::Down(_) = mem::replace(&mut state.status, Status::Up(link)) {
            shared.lanes_down.fetch_sub(1, Relaxed);
        }
        // The server may be a new one, or have let the leases lapse.
        state.leases.renew_all();

        self.has_work.notify_one();
    }

    /// Stops using `link`. Work waits for the next.
    pub(crate) fn disconnect(&self, link: &Arc<Link>) {
        let mut state = self.state.lock();
        if state.is_on(link) {
            (state.status, state.offer) = (Status::Connecting, None);
            self.lost_link.notify_one();
        }
    }

    /// Fails the work that waits, and all that comes until the lane is connected again.
    pub(crate) fn go_down(&self, shared: &Shared, fault: &Fault) {
        shared.log.failed(fault);
        let mut state = self.state.lock();
        state.offer = None;
        if !matches!(
            mem::replace(&mut state.status, Status::Down(fault.error.clone())),
            Status::Down(_)
        ) {
            shared.lanes_down.fetch_add(1, Relaxed);
        }
        let (queue, calls) = (mem::take(&mut state.queue), mem::take(&mut state.calls));
        drop(state);
        self.lost_link.notify_one();
        fail(calls.into_iter().flat_map(|call| call.waiters).flatten(), &fault.error);
        fail(queue.into_iter().filter_map(|item| item.waiter), &fault.error);
    }

    /// Closes a call that failed. Its work is sent again only if it is known not to have run.
    pub(crate) fn failed(&self, shared: &Shared, load: Load, fault: &Fault) {
        let Load { number, link, totals, works, .. } = load;
        let mut state = self.state.lock();
        totals.iter().for_each(|total| state.leases.doubt(total));
        let Some(call) = self.end_call(&mut state, number) else { return };
        let is_current = state.is_on(&link);
        match &fault.kind {
            Kind::Ask(_) | Kind::Scattered => {
                state.migrating_until = Some(Instant::now() + MIGRATION)
            }
            Kind::Moved(target) if is_current => state.address = Some(target.clone()),
            Kind::Moved(_) | Kind::Demoted => {}
            Kind::Broken | Kind::Unavailable | Kind::Mistake => {
                // A link that has broken says so itself; a shortcut only casts doubt on it.
                state.wants_heartbeat = true;
                let mut waiters = call.waiters;
                if works.iter().any(Work::is_reset) {
                    // Whoever resets a key takes the answer to the next look for its confirmation.
                    let looks = state.queue.iter_mut().filter(|item| item.work.is_look());
                    waiters.extend(looks.map(|item| item.waiter.take()));
                    state.queue.retain(Item::is_wanted);
                }
                drop(state);
                self.has_work.notify_one();
                if is_current && fault.kind != Kind::Broken {
                    self.go_down(shared, fault);
                }
                return fail(waiters.into_iter().flatten(), &fault.error);
            }
        }
        let items = works.into_iter().zip(call.waiters).map(|(work, waiter)| Item { work, waiter });
        for item in items.filter(Item::is_wanted).rev() {
            state.queue.push_front(item);
        }
        state.offer = None;
        if matches!(fault.kind, Kind::Moved(_) | Kind::Demoted) && is_current {
            state.status = Status::Connecting;
            self.lost_link.notify_one();
        }
        drop(state);
        if fault.kind == Kind::Demoted {
            shared.servers.forget(&link);
        }
        self.has_work.notify_one();
    }

    /// Closes a call whose carrier is gone.
    pub(crate) fn abandon(&self, number: u64) {
        let call = self.end_call(&mut self.state.lock(), number);
        drop(call);
    }

    /// Fails whatever would be overdue by the next tick. Returns whether to tick again.
    pub(crate) fn tick(&self, shared: &Shared, tick: Duration) -> bool {
        let (now, timeout) = (Instant::now(), shared.settings.timeout);
        let mut state = self.state.lock();
        state.migrating_until.take_if(|until| *until <= now);
        if state.doubt_shortcuts(now, tick, timeout) {
            self.has_work.notify_one();
        }
        let mut overdue = state.take_overdue(now, tick);
        let is_silent =
            |call: &mut Call| call.sent_at + timeout <= now + tick && !call.is_held_up(now);
        let silent: Vec<_> = state.calls.extract_if(.., is_silent).collect();
        let mut is_down = !overdue.is_empty() && matches!(state.status, Status::Connecting);
        is_down |= silent.iter().any(|call| call.shortcut.is_none() && state.is_on(&call.link));
        let is_busy =
            mem::take(&mut state.is_stirred) || !state.queue.is_empty() || !state.calls.is_empty();
        if overdue.is_empty() && silent.is_empty() {
            return is_busy;
        }
        let fault = Fault::silent(state.likely_address(shared), timeout);
        drop(state);
        if is_down {
            self.go_down(shared, &fault);
        } else {
            shared.log.failed(&fault);
        }
        for call in silent {
            call.shortcut.as_ref().map_or(&call.link.closed, |shortcut| &shortcut.closed).cancel();
            overdue.extend(call.waiters.into_iter().flatten());
        }
        self.has_work.notify_one();
        fail(overdue, &fault.error);
        true
    }
}

impl Item {
    fn is_wanted(&self) -> bool {
        self.waiter.is_some() || matches!(self.work, Work::Amend(_))
    }
}

impl Call {
    /// Whether its answer may be lying unread.
    fn is_held_up(&self, now: Instant) -> bool {
        self.roll_call.as_ref().is_some_and(|roll_call| !roll_call.is_finished())
            && now < self.sent_at + BLOCKED_RUNTIME
    }
}

impl State {
    fn is_on(&self, link: &Arc<Link>) -> bool {
        matches!(&self.status, Status::Up(own) if Arc::ptr_eq(own, link))
    }

    fn take_overdue(&mut self, now: Instant, tick: Duration) -> Vec<Waiter> {
        let queued = self.queue.iter_mut().map(|item| &mut item.waiter);
        let calls = self.calls.iter_mut().filter(|call| !call.is_held_up(now));
        let waiters = calls.flat_map(|call| &mut call.waiters).chain(queued);
        let overdue: Vec<_> = waiters
            .filter_map(|waiter| waiter.take_if(|waiter| waiter.deadline <= now + tick))
            .collect();
        if !overdue.is_empty() {
            self.queue.retain(Item::is_wanted);
        }
        overdue
    }

    /// A shortcut that is slow may be on a runtime that is busy or blocked, so the background thread
    /// takes over and finds out how Redis is. Returns whether that has work to do.
    fn doubt_shortcuts(&mut self, now: Instant, tick: Duration, timeout: Duration) -> bool {
        let untaken = self.offer.take_if(|offer| mem::replace(&mut offer.has_seen_tick, true));
        untaken.iter().filter(|offer| !offer.is_noted).for_each(|offer| offer.shortcut.missed());
        for call in &mut self.calls {
            let Some(shortcut) = &call.shortcut else { continue };
            self.wants_heartbeat |= call.sent_at + tick <= now;
            let first_deadline = call.waiters.iter().flatten().map(|waiter| waiter.deadline).next();
            let is_nearly_overdue = first_deadline.is_some_and(|at| at <= now + 3 * tick);
            if is_nearly_overdue || call.sent_at + timeout / 4 <= now {
                shortcut.rest();
            }
            if is_nearly_overdue {
                call.roll_call.get_or_insert_with(|| shortcut.roll_call());
            }
        }
        untaken.is_some() || self.wants_heartbeat
    }
}
