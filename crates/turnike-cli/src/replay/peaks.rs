//! A peak is the most that one budget of a limit would have needed, had nothing been refused.
//!
//! An unbounded copy of the limit does the counting, so a peak is exactly the smallest setting
//! under which the engine neither refuses nor delays that budget.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use turnike::{Algorithm, DAY, Limit, LimitError, Limiter, ManualClock, Reservation, key::Key};

use super::totals::BATCH;

/// No limit may have a larger count than this.
pub(super) const MAX_COUNT: u64 = 1_000_000_000_000;

/// A bucket must refill within ten years.
const MAX_REFILL_DAYS: u128 = 3650;

pub(super) struct Peaks {
    /// A concurrency limit has no unbounded copy, and uses `held` instead.
    unbounded: Option<UnboundedLimiter>,
    /// Each budget of a concurrency limit now holds this many permits.
    held: HashMap<Key, u64>,
    peaks: HashMap<Key, u64>,
    /// These samples have not been merged into `peaks` yet.
    batch: Vec<(Key, u64)>,
}

struct UnboundedLimiter {
    limiter: Limiter,
    room: u64,
}

/// A release says what to [give back](Peaks::give_back) when a request ends.
pub(super) enum Release {
    Refund(Box<Reservation>),
    Permits { key: Key, cost: u64 },
}

impl Peaks {
    pub(super) fn new(
        limit: &Limit,
        clock: &ManualClock,
        max_keys: usize,
    ) -> Result<Self, LimitError> {
        let unbounded = match limit.algorithm {
            Some(Algorithm::Fixed) => Some(Limit::fixed(MAX_COUNT, limit.period)),
            Some(Algorithm::Sliding) => {
                let mut unbounded = Limit::sliding(MAX_COUNT, limit.period);
                unbounded.segments = limit.segments;
                Some(unbounded)
            }
            Some(Algorithm::Bucket) => {
                let refilled = MAX_REFILL_DAYS * DAY.as_nanos() * u128::from(limit.count)
                    / limit.period.as_nanos();
                let capacity = refilled.min(MAX_COUNT.into()) as u64;
                Some(Limit::bucket(limit.count, limit.period).capacity(capacity))
            }
            _ => None,
        };
        let build = |unbounded: Limit| {
            let room = unbounded.capacity.unwrap_or(unbounded.count);
            let limiter =
                Limiter::builder(unbounded).clock(clock.clone()).max_keys(max_keys).build()?;
            Ok(UnboundedLimiter { limiter, room })
        };
        let unbounded = unbounded.map(build).transpose()?;
        Ok(Self { unbounded, held: HashMap::new(), peaks: HashMap::new(), batch: Vec::new() })
    }

    /// Counts a charge at the current time.
    pub(super) fn claim(&mut self, key: Key, cost: u64, is_refunded: bool) -> Option<Release> {
        let (used, release) = match &self.unbounded {
            Some(UnboundedLimiter { limiter, room }) => {
                let (quota, release) = if is_refunded {
                    let reservation = limiter.try_reserve(key.to_bytes(), cost).ok();
                    let quota = reservation.as_ref().and_then(Reservation::quota);
                    (quota, reservation.map(Box::new).map(Release::Refund))
                } else {
                    (
                        limiter.try_acquire_n(key.to_bytes(), cost).ok().and_then(|it| it.quota()),
                        None,
                    )
                };
                // A refusal means that no valid limit would have been large enough.
                (quota.map_or(room + 1, |quota| room - quota.remaining()), release)
            }
            None => {
                let held = self.held.entry(key).or_default();
                *held += cost;
                (*held, Some(Release::Permits { key, cost }))
            }
        };
        self.batch.push((key, used));
        if self.batch.len() == BATCH {
            self.flush();
        }
        release
    }

    pub(super) fn give_back(&mut self, release: Release) {
        match release {
            Release::Refund(reservation) => reservation.refund(),
            Release::Permits { key, cost } => {
                self.held
                    .entry(key)
                    .and_replace_entry_with(|_, held| Some(held - cost).filter(|held| *held > 0));
            }
        }
    }

    pub(super) fn flush(&mut self) {
        for (key, used) in self.batch.drain(..) {
            let peak = self.peaks.entry(key).or_default();
            *peak = used.max(*peak);
        }
    }

    /// Returns each peak, lowest first, with how many budgets had it. Call `flush` first.
    pub(super) fn spread(&self) -> Vec<(u64, u64)> {
        let mut spread = BTreeMap::new();
        self.peaks.values().for_each(|peak| *spread.entry(*peak).or_default() += 1);
        spread.into_iter().collect()
    }
}
