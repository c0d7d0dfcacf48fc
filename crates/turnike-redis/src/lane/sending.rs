//! Taking a lane's work for a call, and closing the call.

use std::{sync::Arc, time::Instant};

use foldhash::HashSet;
use turnike_core::store::{Availability, LimitStatus, StoreCharge};

use super::{Call, Item, Lane, MAX_CALLS, State, Status, Waiter, Work, is_leased};
use crate::{
    net::Link,
    script::{MAX_CHARGES, is_granted},
    shortcut::Shortcut,
    span::Span,
    store::Shared,
};

const MAX_CALLS_WHILE_MIGRATING: usize = 64;

/// Renewals share calls with requests, and so never keep them waiting for long.
const MAX_DUE_LEASES: usize = MAX_CHARGES / 2;

/// A shortcut with no call under way sends a queue of this length as two.
const WORTH_TWO_CALLS: usize = 32;

/// What a shortcut got of an offer.
pub(crate) struct Taken {
    pub(crate) load: Option<Load>,
    pub(crate) is_still_offered: bool,
}

/// What one call carries.
pub(crate) struct Load {
    pub(crate) number: u64,
    pub(crate) link: Arc<Link>,
    pub(crate) is_migrating: bool,
    /// What this process holds on each concurrency key in the call.
    pub(crate) totals: Vec<StoreCharge>,
    pub(crate) works: Vec<Work>,
}

impl Lane {
    /// The next call for the background thread, if one may go.
    pub(crate) fn take(&self, shared: &Arc<Shared>) -> Option<Load> {
        let mut state = self.state.lock();
        let is_migrating = state.migrating_until.is_some();
        let max_calls = if is_migrating { MAX_CALLS_WHILE_MIGRATING } else { MAX_CALLS };
        let own_calls = state.calls_by(None).count();
        let has_work = state.queue.len() >= state.worth_a_call(None) && state.offer.is_none();
        let wants_heartbeat = state.wants_heartbeat && own_calls == 0;
        if !(has_work || wants_heartbeat || state.leases.is_any_due())
            || own_calls >= max_calls
            || state.calls.iter().any(|call| call.is_ordered)
        {
            return None;
        }
        let Status::Up(link) = &state.status else { return None };
        let link = Arc::clone(link);
        (state.offer, state.wants_heartbeat, state.is_link_used) = (None, false, true);
        // Work and renewals take turns when each call has room for one of them.
        let renews = !is_migrating || !has_work || state.calls_made.is_multiple_of(2);
        let max_due = if is_migrating { usize::from(renews) } else { MAX_DUE_LEASES };
        let totals: Vec<_> = std::iter::from_fn(|| state.leases.next_due()).take(max_due).collect();
        let count = match is_migrating {
            true if totals.is_empty() => state.on_one_key(shared),
            true => 0,
            false => state.fitting(),
        };
        Some(state.begin_call(link, None, count, totals))
    }

    /// The next call for a shortcut that was offered the queue, if one may go.
    pub(crate) fn take_offered(&self, shortcut: &Arc<Shortcut>) -> Taken {
        const NOTHING: Taken = Taken { load: None, is_still_offered: false };
        let mut state = self.state.lock();
        let Some(mut offer) = state.offer.take_if(|offer| offer.is_to(shortcut)) else {
            return NOTHING;
        };
        let (Some(link), count @ 1..) = (state.link_for_shortcuts().cloned(), state.fitting())
        else {
            self.has_work.notify_one();
            return NOTHING;
        };
        let own_calls = state.calls_by(Some(shortcut)).count();
        let mut load = None;
        if own_calls < MAX_CALLS && count >= state.worth_a_call(Some(shortcut)) {
            let is_halved = own_calls == 0 && count >= WORTH_TWO_CALLS;
            let count = if is_halved { count.min(state.queue.len() / 2) } else { count };
            load = Some(state.begin_call(link, Some(Arc::clone(shortcut)), count, Vec::new()));
            offer.has_seen_tick = false;
        }
        offer.is_noted = true;
        state.offer = (!state.queue.is_empty()).then_some(offer);
        Taken { load, is_still_offered: state.offer.is_some() }
    }

    /// Closes a call that was answered, with readings for each piece of its work, and returns those
    /// who still wait for them.
    pub(crate) fn answered(
        &self,
        load: &Load,
        answers: &[Vec<LimitStatus>],
    ) -> Vec<Option<Waiter>> {
        let mut state = self.state.lock();
        let waiters =
            self.end_call(&mut state, load.number).map(|call| call.waiters).unwrap_or_default();
        if load.totals.is_empty() {
            return waiters;
        }
        for (index, (work, readings)) in load.works.iter().zip(answers).enumerate() {
            let Work::Ask(question) = work else { continue };
            if !is_granted(question, readings) {
                continue;
            }
            let is_awaited = waiters.get(index).is_some_and(Option::is_some);
            for (charge, reading) in question.charges.iter().zip(readings) {
                match is_leased(charge) && reading.availability == Availability::Now {
                    true if is_awaited => state.leases.acquired(charge),
                    true => state.leases.doubt(charge),
                    false => {}
                }
            }
        }
        if state.leases.is_any_due() {
            self.has_work.notify_one();
        }
        waiters
    }

    pub(super) fn end_call(&self, state: &mut State, number: u64) -> Option<Call> {
        if (!state.queue.is_empty() && state.offer.is_none()) || state.leases.is_any_due() {
            self.has_work.notify_one();
        }
        let index = state.calls.iter().position(|call| call.number == number)?;
        Some(state.calls.swap_remove(index))
    }
}

impl State {
    /// The shortest queue that is sent. Beside a call under way it must be about as large, or load
    /// would settle into one large call and one tiny one.
    pub(super) fn worth_a_call(&self, carrier: Option<&Arc<Shortcut>>) -> usize {
        match self.calls_by(carrier).next() {
            Some(call) if self.migrating_until.is_none() => {
                (call.waiters.len() * 3 / 4).clamp(1, MAX_CHARGES / 8)
            }
            _ => 1,
        }
    }

    /// How many items from the front go in one call.
    fn fitting(&self) -> usize {
        let mut charges = 0;
        let fits = |item: &&Item| {
            charges += item.work.charges().len();
            charges <= MAX_CHARGES
        };
        self.queue.iter().take_while(fits).count()
    }

    /// How many items from the front have one and the same key. A question with several keys is
    /// first turned into one that takes them in order.
    fn on_one_key(&mut self, shared: &Arc<Shared>) -> usize {
        match self.queue.pop_front() {
            Some(Item { work: Work::Ask(question), waiter: Some(waiter) })
                if question.charges.len() > 1 =>
            {
                self.queue.push_front(Span::key_by_key(shared, question, waiter));
            }
            Some(item) => self.queue.push_front(item),
            None => return 0,
        }
        let first = &self.queue[0].work.charges()[0];
        let is_same = |item: &&Item| matches!(item.work.charges(), [only] if only.key == first.key && only.limit == first.limit);
        self.queue.iter().take(MAX_CHARGES).take_while(is_same).count()
    }

    fn begin_call(
        &mut self,
        link: Arc<Link>,
        shortcut: Option<Arc<Shortcut>>,
        count: usize,
        mut totals: Vec<StoreCharge>,
    ) -> Load {
        let (works, waiters): (Vec<_>, Vec<_>) =
            self.queue.drain(..count).map(|item| (item.work, item.waiter)).unzip();
        let is_ordered = !totals.is_empty() || !works.iter().all(Work::is_unordered);
        if is_ordered {
            let mut told: HashSet<_> =
                totals.iter().map(|total| (Arc::clone(&total.limit), total.key)).collect();
            let leased = works.iter().flat_map(Work::charges).filter(|charge| is_leased(charge));
            let untold =
                leased.filter(|charge| told.insert((Arc::clone(&charge.limit), charge.key)));
            totals.extend(untold.map(|charge| self.leases.total(charge)));
        }
        self.calls_made += 1;
        let number = self.calls_made;
        self.calls.push(Call {
            number,
            sent_at: Instant::now(),
            link: Arc::clone(&link),
            shortcut,
            roll_call: None,
            is_ordered,
            waiters,
        });
        Load { number, link, is_migrating: self.migrating_until.is_some(), totals, works }
    }
}
