//! All clients share the bounds on connections and memory.
//!
//! Below a bound no client is capped, since one address may be a whole office. At a bound, idle
//! connections are evicted first, and then those of the client that holds the most.

mod account;
mod bound;
mod eviction;
mod slot;
#[cfg(test)]
mod tests;
pub(crate) mod weights;

use std::{
    net::IpAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};

use self::{account::Accounting, eviction::EvictionPlan};
pub(crate) use self::{
    account::{Account, Allocation},
    bound::{Bound, GRACE, Side},
    slot::ConnectionSlot,
};
use crate::log::LogThrottle;

/// Each side has this many spare descriptors, for evicted connections that are still closing.
pub(crate) const CLOSING: u32 = 16;

/// A client that was evicted for memory gets no new connection for this long, while memory is
/// short. Refusing a connection costs far less than letting it fill and evicting it.
const BACKOFF: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Bounds {
    /// The gauges are indexed by [`Bound`].
    gauges: [Gauge; 3],
    /// The semaphores are indexed by [`Side`].
    descriptors: [Arc<Semaphore>; 2],
    accounts: Mutex<Vec<Weak<Account>>>,
    /// This client gets no new connection until this time. See [`BACKOFF`].
    backoff: Mutex<Option<(IpAddr, Instant)>>,
}

#[derive(Debug, Default)]
struct Gauge {
    limit: usize,
    used: AtomicUsize,
    /// The plan is made when the bound is first reached, and again when it is stale.
    plan: Mutex<Option<EvictionPlan>>,
    given_way: AtomicU64,
    warnings: LogThrottle,
}

impl Bounds {
    /// Allows `connections` on each side, and `bytes` of memory in all.
    pub(crate) fn new(connections: u32, bytes: usize) -> Arc<Self> {
        let gauge = |limit| Gauge { limit, ..Gauge::default() };
        let count = connections as usize;
        Arc::new(Self {
            gauges: [gauge(count), gauge(count), gauge(bytes)],
            descriptors: [(); 2].map(|()| Arc::new(Semaphore::new(count + CLOSING as usize))),
            accounts: Mutex::default(),
            backoff: Mutex::default(),
        })
    }

    pub(crate) fn limit(&self, bound: Bound) -> usize {
        self.gauge(bound).limit
    }

    pub(crate) fn used(&self, bound: Bound) -> usize {
        self.gauge(bound).used.load(Relaxed)
    }

    /// Returns how many connections and streams this bound has evicted or refused.
    pub(crate) fn given_way(&self, bound: Bound) -> u64 {
        self.gauge(bound).given_way.load(Relaxed)
    }

    /// Returns a slot for one more connection, or `None` if `client` already holds too much.
    pub(crate) async fn admit(
        self: &Arc<Self>,
        side: Side,
        client: IpAddr,
    ) -> Option<ConnectionSlot> {
        if self.is_backing_off(client) {
            self.note_given_way(Bound::Memory, Some(client));
            return None;
        }
        let descriptor = Arc::clone(&self.descriptors[side as usize]).acquire_owned().await.ok()?;
        let bound = side.bound();
        let Gauge { used, limit, .. } = self.gauge(bound);
        if used.fetch_add(1, Relaxed) >= *limit && !self.make_room(bound, Some(client)) {
            used.fetch_sub(1, Relaxed);
            self.note_given_way(bound, Some(client));
            return None;
        }
        Some(ConnectionSlot::new(Account::connection(self.clone(), side, client), descriptor))
    }

    /// Waits until every client connection has closed.
    pub(crate) async fn emptied(&self) {
        let all = u32::try_from(self.limit(Bound::Connections)).unwrap_or(u32::MAX);
        let _ =
            self.descriptors[Side::Client as usize].acquire_many(all.saturating_add(CLOSING)).await;
    }

    fn gauge(&self, bound: Bound) -> &Gauge {
        &self.gauges[bound as usize]
    }

    fn is_backing_off(&self, client: IpAddr) -> bool {
        self.used(Bound::Memory) > self.limit(Bound::Memory) / 8 * 7
            && self.backoff.lock().is_some_and(|(it, end)| it == client && Instant::now() < end)
    }

    /// Evicts one account, unless its client holds no more than `newcomer` would.
    fn make_room(&self, bound: Bound, newcomer: Option<IpAddr>) -> bool {
        let gauge = self.gauge(bound);
        let mut plan = gauge.plan.lock();
        plan.take_if(|plan| plan.is_stale(gauge.limit));
        let plan = plan.get_or_insert_with(|| EvictionPlan::take(bound, &self.accounts));
        let Some(victim) = plan.next_victim(newcomer) else { return false };
        if let (Bound::Memory, Some(client)) = (bound, plan.last_heaviest.take()) {
            *self.backoff.lock() = Some((client, Instant::now() + BACKOFF));
        }
        // Evicting a pooled upstream connection affects no client, so it is not reported.
        if let client @ Some(_) = victim.evict() {
            self.note_given_way(bound, client);
        }
        true
    }

    fn note_given_way(&self, bound: Bound, client: Option<IpAddr>) {
        let gauge = self.gauge(bound);
        gauge.given_way.fetch_add(1, Relaxed);
        if let Some(times) = gauge.warnings.count() {
            tracing::warn!(
                bound = bound.name(),
                limit = gauge.limit,
                setting = bound.setting(),
                client = client.map(tracing::field::display),
                times,
                "the server is full, and a client gave way"
            );
        }
    }
}

impl Accounting for Bounds {
    fn total(&self, bound: Bound) -> &AtomicUsize {
        &self.gauge(bound).used
    }

    fn is_short_of_memory(&self) -> bool {
        self.used(Bound::Memory) > self.limit(Bound::Memory) / 3 * 2
    }

    fn register(&self, account: &Arc<Account>) {
        let mut accounts = self.accounts.lock();
        // Sweeping only when the list is full keeps the amortised cost constant.
        if accounts.len() == accounts.capacity() {
            accounts.retain(|account| account.strong_count() > 0);
            let live = accounts.len();
            accounts.reserve(live);
        }
        accounts.push(Arc::downgrade(account));
    }

    fn relieve_memory(&self) {
        while self.used(Bound::Memory) > self.limit(Bound::Memory)
            && self.make_room(Bound::Memory, None)
        {}
    }
}
