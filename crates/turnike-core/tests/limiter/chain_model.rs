//! Seeded random traffic, with every answer compared with the [`Model`]'s.

use std::{cmp::Reverse, time::Duration};

use fastrand::Rng;
use pollster::block_on;
use turnike_core::{
    Algorithm, Limit, Limiter, ManualClock, Quota, Refusal, Reservation, clock::nanos,
    store::MemoryStore,
};

use crate::{MILLISECOND, NANOSECOND, RATES, model::Model, on_manual_clock};

const SECOND: u64 = 1_000_000_000;

pub(crate) fn any_limit(rng: &mut Rng) -> Limit {
    let period = MILLISECOND * rng.choice([1, 7, 1000, 1200, 3001]).unwrap();
    let count = rng.u64(1..12);
    match rng.u8(..4) {
        0 => Limit::fixed(count, period),
        1 => Limit::sliding(count, period).segments(rng.choice([1, 2, 3, 7, 60, 1000]).unwrap()),
        2 => Limit::bucket(count, period).capacity(rng.u64(1..12)),
        _ => Limit::concurrency(count),
    }
}

/// Often a round part of the period, to land on boundaries and next to them.
pub(crate) fn any_pause(rng: &mut Rng, limit: &Limit) -> Duration {
    let period = nanos(limit.period.max(MILLISECOND));
    let round = period * rng.u64(1..8) / 6;
    Duration::from_nanos(
        rng.choice([1, round - 1, round, round, rng.clone().u64(..period / 2)]).unwrap(),
    )
}

pub(crate) fn any_cost(rng: &mut Rng) -> u64 {
    rng.choice([0, 1, 1, 1, 1, 1, 2, 2, 3, 5, 12]).unwrap()
}

/// One key under a chain of limits.
struct ChainModel(Vec<Model>);

impl ChainModel {
    fn takes_cost(&self, index: usize) -> bool {
        self.0[index].limit.weighted
            || !self.0.iter().any(|it| it.limit.weighted && !it.limit.shadow)
    }

    fn costs(&self, cost: u64) -> Vec<u64> {
        (0..self.0.len()).map(|it| if self.takes_cost(it) { cost } else { cost.min(1) }).collect()
    }

    /// What each limit was charged, if it counted the request; or the retry time.
    fn decide(&mut self, id: usize, now: u64, cost: u64) -> Result<Vec<Option<u64>>, Option<u64>> {
        let costs = self.costs(cost);
        let links = || self.0.iter().zip(costs.iter().copied()).filter(|(it, _)| !it.limit.shadow);
        if links().any(|(model, cost)| cost > model.capacity()) {
            return Err(None);
        }
        let blockers = links().filter(|(model, cost)| !model.fits(now, *cost));
        if let Some(wait) =
            blockers.map(|(model, cost)| model.wait(now, cost).unwrap_or(SECOND)).max()
        {
            return Err(Some(wait));
        }
        let charge = |(model, cost): (&mut Model, u64)| {
            model.fits(now, cost).then(|| model.charge(id, now, cost)).map(|()| cost)
        };
        Ok(self.0.iter_mut().zip(costs).map(charge).collect())
    }

    /// Ends a request, with its true cost if it has one.
    fn end(&mut self, id: usize, now: u64, charged: &[Option<u64>], true_cost: Option<u64>) {
        for (index, charged) in charged.iter().enumerate() {
            let Some(charged) = *charged else { continue };
            let true_cost = true_cost.filter(|_| self.takes_cost(index)).unwrap_or(charged);
            let model = &mut self.0[index];
            if model.is(Algorithm::Concurrency) {
                model.refund(id, now, charged);
            } else if true_cost < charged {
                model.refund(id, now, charged - true_cost);
            } else {
                model.charge(usize::MAX, now, true_cost - charged);
            }
        }
    }

    fn quota(&self, now: u64) -> Option<(u64, u64)> {
        let told = self.0.iter().filter(|it| !it.limit.shadow && !it.is(Algorithm::Concurrency));
        told.map(|model| (model.remaining(now), model.wait(now, model.capacity()).unwrap()))
            .min_by_key(|(remaining, reset)| (*remaining, Reverse(*reset)))
    }
}

type Decision = Result<(Option<Quota>, Option<Reservation>), Refusal>;

/// `decide` takes a key, a cost, and whether the permit has to be kept.
fn compare_chain(
    rng: &mut Rng,
    limits: &[Limit],
    clock: &ManualClock,
    decide: impl Fn(usize, u64, bool) -> Decision,
    remaining: impl Fn(usize) -> Vec<u64>,
) {
    let mut models = [(); 2].map(|()| ChainModel(limits.iter().map(Model::new).collect()));
    let has = |algorithm| models[0].0.iter().any(|model| model.is(algorithm));
    let (is_held, has_bucket) = (has(Algorithm::Concurrency), has(Algorithm::Bucket));
    let mut running = Vec::new();
    for id in 0..120 {
        let now = nanos(clock.elapsed());
        match rng.u8(..10) {
            0..6 => {
                let (key, cost) = (rng.usize(..2), any_cost(rng));
                match (decide(key, cost, is_held || rng.bool()), models[key].decide(id, now, cost))
                {
                    (Ok((quota, kept)), Ok(charged)) => {
                        let quota = quota.map(|it| (it.remaining(), nanos(it.reset_after())));
                        assert_eq!(quota, models[key].quota(now), "step {id} of {limits:?}");
                        running.extend(kept.map(|kept| (id, key, cost, charged, kept)));
                    }
                    (ours, expected) => {
                        let ours = ours.err().map(|refusal| refusal.retry_after().map(nanos));
                        assert_eq!(ours, expected.err(), "step {id} of {limits:?}");
                    }
                }
            }
            6..8 if !running.is_empty() => {
                let (id, key, cost, charged, kept) =
                    running.swap_remove(rng.usize(..running.len()));
                let true_cost =
                    rng.bool().then(|| any_cost(rng).max(if has_bucket { cost } else { 0 }));
                models[key].end(id, now, &charged, true_cost);
                true_cost.into_iter().zip([kept]).for_each(|(cost, kept)| kept.settle(cost));
            }
            _ => {
                let limit = rng.choice(limits).unwrap();
                clock.advance(any_pause(rng, limit));
            }
        }
        for (key, chain) in models.iter().enumerate() {
            let expected = chain.0.iter().map(|model| model.remaining(nanos(clock.elapsed())));
            assert_eq!(remaining(key), Vec::from_iter(expected), "step {id} of {limits:?}");
        }
    }
}

fn any_chain(rng: &mut Rng) -> Vec<Limit> {
    let link = |_| {
        let mut limit = any_limit(rng);
        (limit.shadow, limit.weighted, limit.local) =
            (rng.u8(..6) == 0, rng.u8(..4) == 0, rng.u8(..4) == 0);
        limit
    };
    let links: Vec<_> = (0..3).map(link).collect();
    links[..rng.usize(1..=3)].to_vec()
}

#[test]
fn chains_in_memory_answer_as_the_model_does() {
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let limits = any_chain(rng);
        let (limiter, clock) = on_manual_clock(limits.clone());
        let decide = |key, cost, is_kept| match is_kept {
            true => limiter.try_reserve(key, cost).map(|kept| (kept.quota(), Some(kept))),
            false => limiter.try_acquire_n(key, cost).map(|permit| (permit.quota(), None)),
        };
        compare_chain(rng, &limits, &clock, decide, |key| crate::remaining(&limiter, key));
    }
}

#[test]
fn chains_in_a_store_answer_as_the_model_does() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let mut limits = any_chain(rng);
        // A charge that is given back still dates its segment, which only ever errs towards refusing.
        limits.iter_mut().for_each(|it| it.local &= it.algorithm != Some(Algorithm::Sliding));
        let clock = ManualClock::new();
        let builder = Limiter::builder(limits.clone()).clock(clock.clone());
        let limiter = builder.build_shared("api", MemoryStore::with_clock(clock.clone())).unwrap();
        let decide = |key, cost, _| {
            block_on(limiter.try_reserve(key, cost)).map(|kept| (kept.quota(), Some(kept)))
        };
        let remaining =
            |key| block_on(limiter.usage(key)).unwrap().iter().map(|it| it.remaining).collect();
        compare_chain(rng, &limits, &clock, decide, remaining);
    }
}

#[test]
fn a_request_fails_a_nanosecond_before_its_retry_time_and_passes_at_it() {
    let mut refusals = 0;
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let mut limits = any_chain(rng);
        limits.retain(|limit| limit.algorithm != Some(Algorithm::Concurrency));
        limits.push(rng.choice(RATES).unwrap()(7, 1001 * MILLISECOND));
        let (limiter, clock) = on_manual_clock(limits.clone());
        for _ in 0..60 {
            let cost = any_cost(rng);
            let Some(wait) = limiter.try_acquire_n((), cost).err().and_then(|it| it.retry_after())
            else {
                clock.advance(any_pause(rng, &limits[0]) / 8);
                continue;
            };
            refusals += 1;
            clock.advance(wait - NANOSECOND);
            assert_eq!(
                limiter.try_acquire_n((), cost).unwrap_err().retry_after(),
                Some(NANOSECOND)
            );
            clock.advance(NANOSECOND);
            assert!(limiter.try_acquire_n((), cost).is_ok(), "seed {seed}");
        }
    }
    assert!(refusals > 1000);
}
