//! One key under one limit, as naively as the promises can be written down: a log, added up anew
//! for every question.

use turnike_core::{Algorithm, Limit, clock::nanos};

#[derive(Clone, Debug)]
pub(crate) struct Model {
    pub(crate) limit: Limit,
    log: Vec<Entry>,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    id: usize,
    at: u64,
    permits: u64,
}

impl Model {
    pub(crate) fn new(limit: &Limit) -> Self {
        Self { limit: limit.clone(), log: Vec::new() }
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.limit.capacity.unwrap_or(self.limit.count)
    }

    pub(crate) fn is(&self, algorithm: Algorithm) -> bool {
        self.limit.algorithm == Some(algorithm)
    }

    pub(crate) fn remaining(&self, now: u64) -> u64 {
        self.capacity().saturating_sub(self.used(now))
    }

    pub(crate) fn fits(&self, now: u64, cost: u64) -> bool {
        self.remaining(now) >= cost.max(1)
    }

    /// The time until `cost` fits, if time alone can make it.
    pub(crate) fn wait(&self, now: u64, cost: u64) -> Option<u64> {
        let (mut least, mut most) = (0, 1 << 58);
        while least < most {
            let middle = u64::midpoint(least, most);
            if self.fits(now + middle, cost) { most = middle } else { least = middle + 1 }
        }
        self.fits(now + least, cost).then_some(least)
    }

    pub(crate) fn charge(&mut self, id: usize, now: u64, permits: u64) {
        self.log = self.live(now);
        self.log.extend((permits > 0).then_some(Entry { id, at: now, permits }));
    }

    /// Not for buckets, whose refunds have a bound instead of one right answer.
    pub(crate) fn refund(&mut self, id: usize, now: u64, permits: u64) {
        self.log = self.live(now);
        self.log
            .iter_mut()
            .filter(|entry| entry.id == id)
            .for_each(|entry| entry.permits -= permits);
    }

    fn used(&self, now: u64) -> u64 {
        if !self.is(Algorithm::Bucket) {
            return self.live(now).iter().map(|entry| entry.permits).sum();
        }
        // A bucket lacks the most by which any stretch of its log outran the refill.
        let (period, mut taken) = (u128::from(nanos(self.limit.period)), 0);
        let lacks = self.log.iter().rev().map(|entry| {
            taken += u128::from(entry.permits) * period;
            taken.saturating_sub(u128::from(now - entry.at) * u128::from(self.limit.count))
        });
        lacks.max().unwrap_or(0).div_ceil(period) as u64
    }

    /// The entries whose window or segment lasts and holds anything.
    fn live(&self, now: u64) -> Vec<Entry> {
        let period = nanos(self.limit.period);
        let lasts = |group: &[Entry], from: &Entry| {
            now < from.at + period && group.iter().any(|entry| entry.permits > 0)
        };
        if self.is(Algorithm::Sliding) {
            let segment = period / 1000 / u64::from(self.limit.segments.unwrap_or(60)) * 1000;
            let segments = self.log.chunk_by(|a, b| a.at / segment == b.at / segment);
            return segments.filter(|it| lasts(it, &it[it.len() - 1])).flatten().copied().collect();
        }
        let is_closed = self.is(Algorithm::Fixed)
            && self.log.first().is_some_and(|first| !lasts(&self.log, first));
        if is_closed { Vec::new() } else { self.log.clone() }
    }
}
