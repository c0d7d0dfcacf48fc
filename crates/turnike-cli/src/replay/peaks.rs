//! The most that each budget of a limit would have needed, had nothing been refused.
//!
//! A twin of the limit with room for everything does the counting, so a peak is exactly the
//! smallest setting under which the engine neither refuses nor delays that budget.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use turnike::{Algorithm, DAY, Limit, LimitError, Limiter, ManualClock, Reservation, key::Key};

/// The largest count that a limit may have.
pub(super) const MAX_COUNT: u64 = 1_000_000_000_000;

/// A bucket must refill within ten years.
const MAX_REFILL_DAYS: u128 = 3650;

pub(super) struct Peaks {
    /// `None` for concurrency.
    twin: Option<Twin>,
    budgets: HashMap<Key, usize>,
    peaks: Vec<u64>,
    /// For concurrency, the permits that each budget holds.
    held: Vec<u64>,
}

struct Twin {
    limiter: Limiter,
    room: u64,
}

/// What to [give back](Peaks::give_back) when a request ends.
pub(super) enum Loan {
    Refund(Box<Reservation>),
    Permits { budget: usize, cost: u64 },
}

impl Peaks {
    pub(super) fn new(
        limit: &Limit,
        clock: &ManualClock,
        max_keys: usize,
    ) -> Result<Self, LimitError> {
        let twin = match limit.algorithm {
            Some(Algorithm::Fixed) => Some(Limit::fixed(MAX_COUNT, limit.period)),
            Some(Algorithm::Sliding) => {
                let mut twin = Limit::sliding(MAX_COUNT, limit.period);
                twin.segments = limit.segments;
                Some(twin)
            }
            Some(Algorithm::Bucket) => {
                let refilled = MAX_REFILL_DAYS * DAY.as_nanos() * u128::from(limit.count)
                    / limit.period.as_nanos();
                let capacity = refilled.min(MAX_COUNT.into()) as u64;
                Some(Limit::bucket(limit.count, limit.period).capacity(capacity))
            }
            Some(Algorithm::Concurrency) | None => None,
        };
        let build = |twin: Limit| {
            let room = twin.capacity.unwrap_or(twin.count);
            let limiter = Limiter::builder(twin).clock(clock.clone()).max_keys(max_keys).build()?;
            Ok(Twin { limiter, room })
        };
        let twin = twin.map(build).transpose()?;
        Ok(Self { twin, budgets: HashMap::new(), peaks: Vec::new(), held: Vec::new() })
    }

    /// Counts a claim that is made now.
    pub(super) fn claim(&mut self, key: Key, cost: u64, is_refunded: bool) -> Option<Loan> {
        let budget = *self.budgets.entry(key).or_insert_with(|| {
            self.peaks.push(0);
            self.held.extend(self.twin.is_none().then_some(0));
            self.peaks.len() - 1
        });
        let (used, loan) = match &self.twin {
            Some(Twin { limiter, room }) => {
                let (quota, loan) = if is_refunded {
                    let reservation = limiter.try_reserve(budget, cost).ok();
                    let quota = reservation.as_ref().and_then(Reservation::quota);
                    (quota, reservation.map(Box::new).map(Loan::Refund))
                } else {
                    (limiter.try_acquire_n(budget, cost).ok().and_then(|it| it.quota()), None)
                };
                // A refusal means that no valid limit would have been large enough.
                (quota.map_or(room + 1, |quota| room - quota.remaining()), loan)
            }
            None => {
                self.held[budget] += cost;
                (self.held[budget], Some(Loan::Permits { budget, cost }))
            }
        };
        self.peaks[budget] = self.peaks[budget].max(used);
        loan
    }

    pub(super) fn give_back(&mut self, loan: Loan) {
        match loan {
            Loan::Refund(reservation) => reservation.refund(),
            Loan::Permits { budget, cost } => self.held[budget] -= cost,
        }
    }

    /// Each peak, from the lowest, with the number of budgets that had it.
    pub(super) fn spread(&self) -> Vec<(u64, u64)> {
        let mut spread = BTreeMap::new();
        self.peaks.iter().for_each(|peak| *spread.entry(*peak).or_default() += 1);
        spread.into_iter().collect()
    }
}
