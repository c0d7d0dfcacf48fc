//! A cache of refusals, which answers a flood without asking Redis.
//!
//! A refusal is repeated only to an equal request, and only while this process has neither charged
//! nor adjusted any of its keys. What other processes do shows after [`MAX_AGE`] at most.

use std::{
    hash::BuildHasher,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
};

use foldhash::fast::RandomState;
use parking_lot::Mutex;
use turnike_core::{
    clock::{Clock, Nanos},
    store::{Availability, LimitStatus, StoreCharge, StoreRequest},
};

use crate::script::is_granted;

const MAX_AGE: Nanos = 500_000_000;

// The tables have fixed sizes, because a collision only costs a trip to Redis.
const SLOTS: usize = 16_384;
const VERSIONS: usize = 4096;

/// One change in a key's version. The bits below it count the key's unfinished adjustments.
const CHANGE: u64 = 1 << 24;

pub(crate) struct RefusalCache {
    clock: Clock,
    hasher: RandomState,
    /// The versions of keys, by the key's hash.
    versions: Arc<[AtomicU64]>,
    /// The refusals, by the request's hash.
    slots: Box<[Mutex<Option<Box<CachedRefusal>>>]>,
    /// Whether each slot holds a refusal. Most requests read only this table, which is small enough
    /// to stay in the CPU's cache.
    is_occupied: Box<[AtomicBool]>,
}

struct CachedRefusal {
    request: StoreRequest,
    statuses: Vec<LimitStatus>,
    version: u64,
    received_at: Nanos,
    expires_at: Nanos,
}

/// The version of a request's keys and the time, both taken before the request is sent.
#[derive(Clone, Copy)]
pub(crate) struct CacheTicket {
    version: Option<u64>,
    sent_at: Nanos,
}

/// Keeps a key's refusals out of the cache for as long as an adjustment to it is unfinished.
pub(crate) struct AdjustmentGuard {
    versions: Arc<[AtomicU64]>,
    index: usize,
}

impl Drop for AdjustmentGuard {
    fn drop(&mut self) {
        self.versions[self.index].fetch_add(CHANGE - 1, SeqCst);
    }
}

impl RefusalCache {
    pub(crate) fn new(clock: Clock) -> Self {
        Self {
            clock,
            hasher: RandomState::default(),
            versions: (0..VERSIONS).map(|_| AtomicU64::new(0)).collect(),
            slots: (0..SLOTS).map(|_| Mutex::new(None)).collect(),
            is_occupied: (0..SLOTS).map(|_| AtomicBool::new(false)).collect(),
        }
    }

    /// The tickets with which these requests' refusals may be cached. Take them before the requests
    /// are sent, so that any later change to the keys makes a refusal stale.
    pub(crate) fn tickets<'a>(
        &self,
        requests: impl IntoIterator<Item = &'a StoreRequest>,
    ) -> Vec<CacheTicket> {
        let sent_at = self.clock.precise();
        requests.into_iter().map(|it| CacheTicket { version: self.version(it), sent_at }).collect()
    }

    pub(crate) fn begin_adjustment(&self, charge: &StoreCharge) -> AdjustmentGuard {
        let index = self.version_index(charge);
        self.versions[index].fetch_add(1, SeqCst);
        AdjustmentGuard { versions: Arc::clone(&self.versions), index }
    }

    /// Learns from a response. A grant makes the refusals on its keys stale, and a refusal is kept
    /// if only time can change it.
    pub(crate) fn record(
        &self,
        request: &StoreRequest,
        statuses: &[LimitStatus],
        ticket: CacheTicket,
    ) {
        if is_granted(request, statuses) {
            for charge in request.charges.iter().filter(|charge| charge.cost > 0) {
                self.versions[self.version_index(charge)].fetch_add(CHANGE, SeqCst);
            }
            return;
        }
        let CacheTicket { version: Some(version), sent_at } = ticket else { return };
        let (mut is_refused, mut lasts) = (false, MAX_AGE);
        for (charge, status) in request.charges.iter().zip(statuses) {
            match status.availability {
                Availability::Now => continue,
                Availability::After(wait) => lasts = lasts.min(wait),
                Availability::Never => {}
                _ => return,
            }
            is_refused |= !charge.shadow && charge.cost > 0;
        }
        if is_refused {
            // Redis read its clock between `sent_at` and now. Expiry counts from the earlier time,
            // so that nobody who is due is refused. Waits count from the later time, so that nobody
            // is told to come back too soon.
            let (expires_at, received_at) = (sent_at + lasts, self.clock.precise());
            let index = self.slot_index(request);
            let (request, statuses) = (request.clone(), statuses.to_vec());
            let refusal = CachedRefusal { request, statuses, version, received_at, expires_at };
            *self.slots[index].lock() = Some(Box::new(refusal));
            self.is_occupied[index].store(true, SeqCst);
        }
    }

    /// The cached refusal of a request, with its waits counted down to the present.
    pub(crate) fn get(&self, request: &StoreRequest) -> Option<Vec<LimitStatus>> {
        let index = self.slot_index(request);
        if !self.is_occupied[index].load(SeqCst) {
            return None;
        }
        let (mut slot, now) = (self.slots[index].lock(), self.clock.precise());
        let stale = slot
            .take_if(|it| now >= it.expires_at || self.version(&it.request) != Some(it.version));
        if stale.is_some() {
            self.is_occupied[index].store(false, SeqCst);
        }
        let refusal = slot.as_ref().filter(|refusal| refusal.request == *request)?;
        let age = now.saturating_sub(refusal.received_at);
        let mut statuses = refusal.statuses.clone();
        for status in &mut statuses {
            if let Availability::After(wait) = &mut status.availability {
                *wait = wait.saturating_sub(age);
            }
            status.reset_in = status.reset_in.saturating_sub(age);
        }
        Some(statuses)
    }

    /// A number that differs after any change to a request's keys. It is `None` while one of them
    /// is being adjusted.
    fn version(&self, request: &StoreRequest) -> Option<u64> {
        request.charges.iter().try_fold(0_u64, |sum, charge| {
            let version = self.versions[self.version_index(charge)].load(SeqCst);
            version.is_multiple_of(CHANGE).then(|| sum.wrapping_add(version))
        })
    }

    fn version_index(&self, charge: &StoreCharge) -> usize {
        self.hasher.hash_one(charge.key) as usize % VERSIONS
    }

    fn slot_index(&self, request: &StoreRequest) -> usize {
        self.hasher.hash_one(request) as usize % SLOTS
    }
}
