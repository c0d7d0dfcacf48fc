//! Seeded traffic on the script and on the Rust algorithms, which must agree to the nanosecond.

use std::{sync::mpsc, time::Duration};

use fastrand::Rng;
use turnike_core::{
    Algorithm, AsKey, DAY, Limit, MINUTE, ManualClock,
    engine::{Engine, LimitConfig, Options},
    store::{
        Adjustment, Availability, LimitStatus, MemoryStore, Responder, Rule, Stamp, Store,
        StoreCharge, StoreRequest,
    },
};
use turnike_redis::RedisStore;

use crate::support::{Server, future_clock};

const MAX_COUNT: u64 = 1_000_000_000_000;

/// Often an end of the range, and otherwise of any magnitude.
fn number(rng: &mut Rng, min: u64, max: u64) -> u64 {
    match rng.u8(..8) {
        0 => min,
        1 => max,
        2 => (max - rng.u64(..3).min(max)).max(min),
        3 | 4 => (min + rng.u64(..12)).min(max),
        _ => (rng.u64(min..=max) >> rng.u32(..=max.max(1).ilog2())).max(min),
    }
}

fn rule(rng: &mut Rng, algorithm: Algorithm, period: Duration) -> Rule {
    loop {
        let count = number(rng, 1, MAX_COUNT);
        let limit = match algorithm {
            Algorithm::Fixed => Limit::fixed(count, period),
            Algorithm::Sliding => {
                Limit::sliding(count, period).segments(number(rng, 1, 1000) as u32)
            }
            Algorithm::Bucket => Limit::bucket(count, period).capacity(number(rng, 1, MAX_COUNT)),
            Algorithm::Concurrency => Limit::concurrency(count),
            other => unimplemented!("{other}"),
        };
        if let Ok(Some(terms)) = LimitConfig::of(&limit) {
            return *terms.rule();
        }
    }
}

/// A charge that was made, with each store's stamp.
struct Receipt(StoreCharge, [Stamp; 2]);

struct Run {
    rng: Rng,
    clock: ManualClock,
    stores: [Box<dyn Store>; 2],
    /// One for each key in use, with its present rule.
    charges: Vec<StoreCharge>,
    receipts: Vec<Receipt>,
    last_wait: u64,
    rooms_seen: [u32; 4],
}

impl Run {
    fn new(server: &Server, seed: u64, algorithms: &[Algorithm]) -> Self {
        let (mut rng, clock) = (Rng::with_seed(seed), future_clock());
        let settings = server.settings().prefix(format!("seed{seed}"));
        let redis = RedisStore::on_manual_clock(settings, clock.clone()).unwrap();
        let key = "k".as_key(Engine::new(Options::default()).keys());
        let charge = |(index, &algorithm): (usize, _)| {
            let period =
                Duration::from_micros(number(&mut rng, 1000, (366 * DAY).as_micros() as u64));
            StoreCharge::new(index.to_string().into(), rule(&mut rng, algorithm, period), key, 0)
        };
        let charges = algorithms.iter().enumerate().map(charge).collect();
        let stores: [Box<dyn Store>; 2] =
            [Box::new(MemoryStore::with_clock(clock.clone())), Box::new(redis)];
        Self { rng, clock, stores, charges, receipts: Vec::new(), last_wait: 0, rooms_seen: [0; 4] }
    }

    /// Asks without waiting in between, so that the store batches and merges the questions.
    fn ask(&mut self, questions: &[StoreRequest]) {
        let [expected, found] = self.stores.each_ref().map(|store| {
            let ask = |question: &StoreRequest| {
                let (sender, receiver) = mpsc::channel();
                store.submit(
                    question.clone(),
                    Responder::new(move |answer| sender.send(answer).unwrap()),
                );
                receiver
            };
            let answers: Vec<_> = questions.iter().map(ask).collect();
            answers.iter().map(|answer| answer.recv().unwrap().unwrap()).collect::<Vec<_>>()
        });
        for (question, (expected, found)) in questions.iter().zip(expected.iter().zip(&found)) {
            let told = |readings: &[LimitStatus]| {
                Vec::from_iter(readings.iter().map(|it| {
                    LimitStatus::new(it.availability, it.remaining, it.reset_in, Stamp::default())
                }))
            };
            assert_eq!(told(found), told(expected), "{question:?} at {:?}", self.clock.elapsed());
            let pairs = || question.charges.iter().zip(expected.iter().zip(found));
            let is_granted = question.commit
                && pairs()
                    .all(|(charge, (it, _))| charge.shadow || it.availability == Availability::Now);
            for (charge, (expected, found)) in pairs() {
                let kind = match expected.availability {
                    Availability::Now if is_granted => {
                        self.receipts.push(Receipt(charge.clone(), [expected.stamp, found.stamp]));
                        0
                    }
                    Availability::Now => continue,
                    Availability::After(wait) => {
                        self.last_wait = wait.div_ceil(1000);
                        1
                    }
                    Availability::OnRelease => 2,
                    Availability::Never => 3,
                    other => unimplemented!("{other:?}"),
                };
                self.rooms_seen[kind] += 1;
            }
        }
    }

    fn question(&mut self) -> StoreRequest {
        let mut charges = self.charges.clone();
        self.rng.shuffle(&mut charges);
        charges.truncate(self.rng.usize(1..=charges.len()));
        for charge in &mut charges {
            let capacity = charge.rule.capacity;
            charge.shadow = self.rng.u8(..6) == 0;
            charge.cost = match self.rng.u8(..4) {
                0 => number(&mut self.rng, 0, capacity + 1),
                _ => self.rng.u64(1..=capacity.div_ceil(8)),
            };
        }
        StoreRequest::new(charges, self.rng.u8(..8) > 0)
    }

    fn ask_at_random(&mut self) {
        let mut questions = Vec::new();
        for _ in 0..[1, 1, 5][self.rng.usize(..3)] {
            // An equal question further on would be merged with it, and so be served out of turn.
            let question = self.question();
            if !questions.contains(&question) {
                questions.extend(vec![question; [1, 1, 1, 2, 9][self.rng.usize(..5)]]);
            }
        }
        self.ask(&questions);
    }

    fn look(&mut self) {
        self.ask(&[StoreRequest::new(self.charges.clone(), false)]);
    }

    fn adjust(&self, charge: &StoreCharge, adjustments: [Adjustment; 2]) {
        self.stores
            .iter()
            .zip(adjustments)
            .for_each(|(store, adjustment)| store.adjust(charge.clone(), adjustment));
    }

    fn step(&mut self) {
        let index = self.rng.usize(..self.charges.len());
        let mut charge = self.charges[index].clone();
        let Rule { algorithm, period, segment, capacity, .. } = charge.rule;
        let is_rate = algorithm != Algorithm::Concurrency;
        match self.rng.u8(..40) {
            0..=9 if is_rate => {
                let spans = [
                    self.last_wait,
                    self.last_wait.saturating_sub(1),
                    segment / 1000,
                    number(&mut self.rng, 0, period / 1000),
                    period / 7000,
                ];
                let micros = spans[self.rng.usize(..spans.len())];
                // The manual clock ends in the year 2116.
                let span = Duration::from_micros(micros).min(400 * DAY);
                if (self.clock.elapsed() + span).as_secs() < 4_600_000_000 {
                    self.clock.advance(span);
                }
                return;
            }
            10..=15 if !self.receipts.is_empty() => {
                let recent = self.receipts.len().saturating_sub(6);
                let Receipt(mut made, stamps) =
                    self.receipts.remove(self.rng.usize(recent..self.receipts.len()));
                made.rule =
                    self.charges.iter().find(|charge| charge.limit == made.limit).unwrap().rule;
                made.cost = number(&mut self.rng, 0, made.cost);
                self.adjust(&made, stamps.map(|stamp| Adjustment::Refund { stamp }));
            }
            16 if is_rate => {
                let most = if self.rng.bool() { capacity } else { u64::MAX };
                charge.cost = number(&mut self.rng, 1, most);
                self.adjust(&charge, [Adjustment::Add; 2]);
            }
            17 if is_rate => self.adjust(&charge, [Adjustment::Reset; 2]),
            18 => {
                self.charges[index].rule =
                    rule(&mut self.rng, algorithm, Duration::from_nanos(period))
            }
            _ => return self.ask_at_random(),
        }
        // Also keeps the clock from moving before the server has had the change.
        self.look();
    }
}

fn compare(algorithms: &[Algorithm], expected_rooms: [bool; 4]) {
    let (server, mut rooms_seen) = (Server::start(), [0; 4]);
    let seeds = std::env::var("TURNIKE_TEST_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut run = Run::new(&server, seed, algorithms);
        (0..150).for_each(|_| run.step());
        rooms_seen = std::array::from_fn(|kind| rooms_seen[kind] + run.rooms_seen[kind]);
    }
    assert_eq!(rooms_seen.map(|seen| seen > 50), expected_rooms, "{rooms_seen:?}");
}

const RATE_ROOMS: [bool; 4] = [true, true, false, true];

#[test]
#[ignore = "needs redis-server"]
fn fixed_windows_agree() {
    compare(&[Algorithm::Fixed], RATE_ROOMS);
}

#[test]
#[ignore = "needs redis-server"]
fn sliding_windows_agree() {
    compare(&[Algorithm::Sliding], RATE_ROOMS);
}

#[test]
#[ignore = "needs redis-server"]
fn buckets_agree() {
    compare(&[Algorithm::Bucket], RATE_ROOMS);
}

#[test]
#[ignore = "needs redis-server"]
fn concurrency_limits_agree() {
    compare(&[Algorithm::Concurrency; 2], [true, false, true, true]);
}

#[test]
#[ignore = "needs redis-server"]
fn chains_agree() {
    compare(&[Algorithm::Fixed, Algorithm::Sliding, Algorithm::Bucket], RATE_ROOMS);
}

#[test]
#[ignore = "needs redis-server"]
fn buckets_agree_on_many_overlapping_refunds() {
    let server = Server::start();
    for (seed, overlap) in [2, 5, 30, 300, 300].into_iter().enumerate() {
        let mut run = Run::new(&server, seed as u64, &[Algorithm::Bucket]);
        let limit = Limit::bucket(7, MINUTE).capacity(5000);
        run.charges[0].rule = *LimitConfig::of(&limit).unwrap().unwrap().rule();
        for _ in 0..700 {
            let charge = StoreCharge::new(
                "0".into(),
                run.charges[0].rule,
                run.charges[0].key,
                run.rng.u64(1..4),
            );
            run.ask(&[StoreRequest::new(vec![charge], true)]);
            run.clock.advance(Duration::from_millis(run.rng.u64(..20_000) / overlap as u64));
            while run.receipts.len() > overlap {
                let Receipt(made, stamps) = run.receipts.remove(run.rng.usize(..overlap));
                if run.rng.u8(..8) > 0 {
                    run.adjust(&made, stamps.map(|stamp| Adjustment::Refund { stamp }));
                }
            }
        }
    }
}
