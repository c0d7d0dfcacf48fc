//! One rate limit by key, beside governor as it comes and as fast as it can be made.

use std::{net::IpAddr, num::NonZeroU32, time::Duration};

use dashmap::DashMap;
use foldhash::fast::RandomState;
use governor::{Quota, RateLimiter, clock::QuantaUpkeepClock, middleware::NoOpMiddleware};
use turnike_bench::{Contestant, Expect, Report, Result};
use turnike_core::{HOUR, Limit, Limiter, SECOND};

use super::{
    PLENTY,
    load::{BenchKey, Load, ROUNDS},
};

type Algorithm = fn(u64, Duration) -> Limit;

const ALGORITHMS: [(&str, Algorithm); 3] =
    [("fixed", Limit::fixed), ("sliding", Limit::sliding), ("bucket", Limit::bucket)];

#[derive(Clone, Copy)]
struct Traffic {
    name: &'static str,
    count: u32,
    period: Duration,
    expect: Expect,
    rounds: usize,
}

const ADMIT: Traffic = Traffic {
    name: "admit",
    count: PLENTY,
    period: SECOND,
    expect: Expect::Admitted,
    rounds: ROUNDS,
};
const REFUSE: Traffic =
    Traffic { name: "refuse", count: 1, period: HOUR, expect: Expect::Refused, rounds: ROUNDS };
/// Windows end all through the run. So short a period also takes a finer clock.
const ROLL: Traffic = Traffic {
    name: "roll",
    count: 1,
    period: Duration::from_millis(20),
    expect: Expect::Mixed,
    rounds: ROUNDS,
};
/// Clients that ask for more than a usual limit gives, for long enough that its windows end. A
/// bucket's refusals are all close to their deadline.
const OVER: Traffic =
    Traffic { name: "over", count: 100, period: SECOND, expect: Expect::Mixed, rounds: 101 };

pub fn run(report: &mut Report) -> Result {
    let ticker = QuantaUpkeepClock::from_interval(Duration::from_millis(1))?;
    for threads in [1, 2] {
        for keys in [1, 10_000, 1_000_000] {
            cells(report, &ticker, Load::<IpAddr>::new(keys, threads))?;
            cells(report, &ticker, Load::<String>::new(keys, threads))?;
        }
    }
    for prefix in ["keyed", "fenced"] {
        report.summarise(prefix, "governor");
        report.summarise(prefix, "governor-tuned");
    }
    Ok(())
}

fn cells<K: BenchKey>(
    report: &mut Report,
    ticker: &QuantaUpkeepClock,
    mut load: Load<K>,
) -> Result {
    race(report, ticker, &load, ADMIT)?;
    race(report, ticker, &load, REFUSE)?;
    if load.keys == 10_000 {
        race(report, ticker, &load, ROLL)?;
        race(report, ticker, &load, OVER)?;
        if load.threads == 1 {
            load.is_fenced = true;
            race(report, ticker, &load, ADMIT)?;
        }
    }
    Ok(())
}

fn race<K: BenchKey>(
    report: &mut Report,
    ticker: &QuantaUpkeepClock,
    load: &Load<K>,
    traffic: Traffic,
) -> Result {
    let Traffic { name, count, period, expect, rounds } = traffic;
    let (kind, quota) = (if load.is_fenced { "fenced" } else { "keyed" }, quota(count, period));
    for (algorithm, limit) in ALGORITHMS {
        let ours = Limiter::new(limit(count.into(), period))?;
        let governor = RateLimiter::keyed(quota);
        let mut contestants = vec![
            load.turnike(&ours),
            load.contestant("governor", move |key| governor.check_key(key).is_ok()),
        ];
        if algorithm == "bucket" {
            contestants.extend([8, 1024].map(|shards| tuned(load, quota, ticker, shards)));
        }
        report.race(&format!("{kind} {algorithm}, {name}, {load}"), expect, rounds, contestants)?;
    }
    Ok(())
}

/// A fast hash, packed keys, and a clock that a thread of its own keeps up to date.
fn tuned<'a, K: BenchKey>(
    load: &'a Load<K>,
    quota: Quota,
    ticker: &QuantaUpkeepClock,
    shards: usize,
) -> Contestant<'a> {
    let states = DashMap::with_hasher_and_shard_amount(RandomState::default(), shards);
    let governor =
        RateLimiter::<K::Packed, _, _, NoOpMiddleware>::new(quota, states, ticker.clone());
    load.contestant("governor-tuned", move |key| {
        key.with_packed(|key| governor.check_key(key).is_ok())
    })
}

pub fn quota(count: u32, period: Duration) -> Quota {
    let burst = NonZeroU32::new(count).expect("a count above 0");
    Quota::with_period(period / count).expect("at most one a nanosecond").allow_burst(burst)
}
