//! Memory per key and the worst pause, with one request from each key.

use std::{
    env, fs,
    hash::Hash,
    num::NonZeroU32,
    process::{self, Command},
    thread,
    time::Duration,
};

use governor::{Quota, RateLimiter};
use serde::{Deserialize, Serialize};
use turnike_bench::{Report, Result, keys, median, process_cpu_time, thread_cpu_time};
use turnike_core::{AsKey, HOUR, Limit, Limiter, SECOND};

/// Hash tables double, so a key's share differs with the count. Turnike's are full at a million.
const COUNTS: [(&str, usize); 2] = [("1M", 1_000_000), ("600k", 600_000)];
const ROUNDS: usize = 3;

/// Set for a child process, which measures one limiter on a heap that nothing has used before.
const PROBE: &str = "TURNIKE_BENCH_PROBE";

#[derive(Serialize, Deserialize)]
struct Footprint {
    bytes_per_key: f64,
    worst_pause_micros: f64,
    idle_cpu_micros: f64,
}

type Figure = fn(&Footprint) -> f64;

const FIGURES: [(&str, &str, Figure); 3] = [
    ("memory per key", "bytes", |it| it.bytes_per_key),
    ("worst pause", "µs", |it| it.worst_pause_micros),
    ("CPU in an idle 200 ms", "µs", |it| it.idle_cpu_micros),
];

pub fn run(report: &mut Report) -> Result {
    if let Ok(probe) = env::var(PROBE) {
        let footprint = match Vec::from_iter(probe.split(' '))[..] {
            [limiter, "IP", count] => measure(limiter, &keys::addresses(count.parse()?))?,
            [limiter, "string", count] => measure(limiter, &keys::strings(count.parse()?))?,
            _ => return Err(format!("{PROBE} names no probe").into()),
        };
        println!("{}", serde_json::to_string(&footprint)?);
        process::exit(0);
    }
    for (kind, (size, count)) in COUNTS.into_iter().flat_map(|it| [("IP", it), ("string", it)]) {
        let theirs = probe("governor", kind, count)?;
        for algorithm in ["fixed", "sliding", "bucket"] {
            let ours = probe(algorithm, kind, count)?;
            for (name, unit, figure) in FIGURES {
                let cell = format!("{name}, {algorithm}, {size} {kind}");
                let [ours, theirs] = [&ours, &theirs].map(|runs| median(runs.iter().map(figure)));
                if report.wants(&cell) {
                    report.record(&cell, "governor", unit, ours, theirs);
                }
            }
        }
    }
    Ok(())
}

fn probe(limiter: &str, kind: &str, count: usize) -> Result<Vec<Footprint>> {
    let mut child = Command::new(env::current_exe()?);
    child
        .arg("memory")
        .env(PROBE, format!("{limiter} {kind} {count}"))
        .stderr(process::Stdio::inherit());
    (0..ROUNDS).map(|_| Ok(serde_json::from_slice(&child.output()?.stdout)?)).collect()
}

fn measure<K: AsKey + Clone + Eq + Hash>(limiter: &str, keys: &[K]) -> Result<Footprint> {
    let before = resident_bytes()?;
    let limit = match limiter {
        "fixed" => Limit::fixed(1, HOUR),
        "sliding" => Limit::sliding(1, HOUR),
        "bucket" => Limit::bucket(1, HOUR),
        _ => {
            let governor = RateLimiter::keyed(Quota::per_hour(NonZeroU32::MIN));
            return fill(before, keys, |key| governor.check_key(key).is_ok());
        }
    };
    let ours = Limiter::new(limit)?;
    fill(before, keys, |key| ours.try_acquire(key).is_ok())
}

fn fill<K>(bytes_before: f64, keys: &[K], is_admitted: impl Fn(&K) -> bool) -> Result<Footprint> {
    let (mut worst_pause, mut last) = (Duration::ZERO, thread_cpu_time());
    // CPU time leaves out other processes' turns, but is too slow to read for every call.
    for few in keys.chunks(4) {
        if !few.iter().all(&is_admitted) {
            return Err("a key's first request was refused".into());
        }
        let now = thread_cpu_time();
        (worst_pause, last) = (worst_pause.max(now - last), now);
    }
    let bytes_per_key = (resident_bytes()? - bytes_before) / keys.len() as f64;
    let busy = process_cpu_time();
    thread::sleep(SECOND / 5);
    let idle_cpu = process_cpu_time() - busy;
    if keys.iter().any(is_admitted) {
        return Err("a key was forgotten".into());
    }
    let micros = |time: Duration| time.as_secs_f64() * 1e6;
    Ok(Footprint {
        bytes_per_key,
        worst_pause_micros: micros(worst_pause),
        idle_cpu_micros: micros(idle_cpu),
    })
}

fn resident_bytes() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).ok_or("no RssAnon")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
}
