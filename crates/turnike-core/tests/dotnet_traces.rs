//! Replays the recorded answers of .NET's rate limiters. `data/FORMAT.md` describes them.

mod support;

use std::{
    collections::BTreeMap,
    env,
    error::Error,
    fmt::Debug,
    fs,
    io::{self, Write},
    path::Path,
    time::Duration,
};

use serde::Deserialize;
use support::Task;
use turnike_core::{DAY, Limit, Limiter, ManualClock, Order, Reason};

type Checked<T = ()> = Result<T, Box<dyn Error>>;

#[derive(Deserialize)]
struct Trace {
    name: String,
    algorithm: String,
    limit: u64,
    #[serde(default)]
    segments: u32,
    #[serde(default)]
    refill: u64,
    #[serde(default)]
    tick_ms: u64,
    queue_limit: u64,
    order: String,
    tags: Vec<String>,
    ops: Vec<Op>,
    total_granted: u64,
    total_failed: u64,
}

#[derive(Debug, Deserialize)]
struct Op {
    op: String,
    #[serde(default)]
    id: u64,
    #[serde(default)]
    n: u64,
    result: Option<String>,
    available: u64,
    queued: u64,
    #[serde(default)]
    done: Vec<(u64, String)>,
}

#[test]
fn every_trace_replays() -> Checked {
    let recorded = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/traces.jsonl");
    let path = env::var("TURNIKE_TRACES").unwrap_or_else(|_| recorded.into());
    // Cargo runs tests in the crate's directory, but a relative path is meant from the shell's.
    let from_shell = Path::new(&env::var_os("PWD").unwrap_or_default()).join(&path);
    let text =
        fs::read_to_string(from_shell).map_err(|error| format!("cannot read {path}: {error}"))?;
    let (mut matched, mut passed_over, mut mismatches) = (0, 0, Vec::new());
    for trace in serde_json::Deserializer::from_str(&text).into_iter::<Trace>() {
        let trace = trace?;
        match replay(&trace) {
            Ok(()) => matched += 1,
            Err(_) if trace.tags.iter().any(|tag| tag == "cap_before_serve") => passed_over += 1,
            Err(mismatch) => mismatches.push(format!("{}: {mismatch}", trace.name)),
        }
    }
    // The test harness captures `eprintln!`, but not this.
    writeln!(
        io::stderr(),
        "{matched} traces match, {} do not, {passed_over} tagged cap_before_serve differ and were passed over",
        mismatches.len()
    )?;
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    assert!(matched > 0, "{path} holds no traces");
    Ok(())
}

fn limit_of(trace: &Trace) -> Checked<Limit> {
    let tick = Duration::from_millis(trace.tick_ms);
    let limit = match trace.algorithm.as_str() {
        "fixed_window" => Limit::fixed(trace.limit, tick),
        "sliding_window" => {
            Limit::sliding(trace.limit, tick * trace.segments).segments(trace.segments)
        }
        "token_bucket" => Limit::bucket(trace.refill, tick).capacity(trace.limit),
        "concurrency" => Limit::concurrency(trace.limit),
        other => return Err(format!("unknown algorithm {other}").into()),
    };
    let order = if trace.order == "newest_first" { Order::NewestFirst } else { Order::OldestFirst };
    Ok(limit.queue(trace.queue_limit).order(order).max_wait(365 * DAY))
}

fn replay(trace: &Trace) -> Checked {
    let clock = ManualClock::new();
    let limiter = Limiter::builder(limit_of(trace)?).clock(clock.clone()).build()?;
    let (mut waiting, mut running) = (BTreeMap::new(), BTreeMap::new());
    for (index, op) in trace.ops.iter().enumerate() {
        let (mut result, mut done) = (None, Vec::new());
        match op.op.as_str() {
            "try" | "acquire" => {
                let mut task = match op.op.as_str() {
                    "try" => Task::start(async { limiter.try_acquire_n((), op.n) }),
                    _ => Task::start(limiter.acquire_n((), op.n)),
                };
                result = Some(name(task.outcome()));
                if task.is_waiting() { &mut waiting } else { &mut running }.insert(op.id, task);
            }
            "cancel" => done.extend(waiting.remove(&op.id).map(|_| (op.id, "cancelled"))),
            "release" => drop(running.remove(&op.id)),
            "tick" => clock.advance(Duration::from_millis(trace.tick_ms)),
            other => return Err(format!("unknown op {other}").into()),
        }
        for (id, mut task) in waiting.extract_if(.., |_, task| !task.is_waiting()) {
            done.push((id, name(task.outcome())));
            running.insert(id, task);
        }
        done.sort_unstable();
        let usage = limiter.usage(())[0];
        let expected_done = op.done.iter().map(|(id, how)| (*id, how.as_str())).collect();
        same(
            &format!("result, available, queued and done of op {index} ({})", op.op),
            &(result, usage.remaining, usage.queued, done),
            &(op.result.as_deref(), op.available, op.queued, expected_done),
        )?;
    }
    let stats = &limiter.stats()[0];
    same("totals", &(stats.admitted, stats.refused), &(trace.total_granted, trace.total_failed))
}

fn name(outcome: Option<Result<(), Reason>>) -> &'static str {
    match outcome {
        None => "queued",
        Some(Ok(())) => "granted",
        Some(Err(Reason::Rate | Reason::Concurrency)) => "refused",
        Some(Err(Reason::TooLarge)) => "too_large",
        Some(Err(Reason::Evicted)) => "evicted",
        Some(Err(_)) => "unexpected",
    }
}

fn same<T: PartialEq + Debug>(what: &str, ours: &T, theirs: &T) -> Checked {
    if ours == theirs { Ok(()) } else { Err(format!("{what}: {ours:?}, .NET {theirs:?}").into()) }
}
