//! Decisions in Redis, through `SharedLimiter`, beside the usual design: one script call for each
//! decision, on a multiplexed connection. It needs `redis-server`, and starts its own.

#[path = "../../../crates/turnike-redis/tests/redis/support/cluster.rs"]
#[allow(dead_code, reason = "shared with the tests")]
mod cluster;
#[path = "../../../crates/turnike-redis/tests/redis/support/server.rs"]
#[allow(dead_code, reason = "shared with the tests")]
mod server;
mod usual;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use cluster::Cluster;
use server::Server;
use tokio::runtime::{Builder, Runtime};
use turnike_bench::{Contestant, Expect, Report, Result, Round, keys, median, process_cpu_time};
use turnike_core::{Algorithm, Limit, Limiter, MINUTE, OnError, Reason, SharedLimiter};
use turnike_redis::{RedisSettings, RedisStore};
use usual::Usual;

const GENEROUS: Duration = Duration::from_secs(30);
const MILLISECOND: Duration = Duration::from_millis(1);

const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_millis(200);
const PEER: &str = "a script a decision";

/// More than a run uses up.
const PLENTY: u64 = 100_000_000;

/// What a bucket refills in a minute.
const REFILL: u64 = 100;

#[derive(Clone, Copy)]
struct Cell {
    algorithm: Algorithm,
    callers: usize,
    keys: usize,
    threads: usize,
    capacity: u64,
}

pub fn run(report: &mut Report) -> Result {
    let bucket = Cell {
        algorithm: Algorithm::Bucket,
        callers: 256,
        keys: 10_000,
        threads: 1,
        capacity: PLENTY,
    };
    let server = [Server::start()];
    let mut single = |cell| race(report, &server, &server[0].settings(), cell);
    for threads in [1, 2] {
        for callers in [1, 4, 16, 64, 256] {
            single(Cell { callers, threads, ..bucket })?;
        }
        single(Cell { keys: 1, threads, ..bucket })?;
    }
    single(Cell { keys: 1_000_000, ..bucket })?;
    single(Cell { algorithm: Algorithm::Fixed, keys: 1, capacity: 10, ..bucket })?;
    for algorithm in [Algorithm::Fixed, Algorithm::Sliding, Algorithm::Concurrency] {
        for (callers, keys) in [(1, 10_000), (256, 10_000), (256, 1)] {
            single(Cell { algorithm, callers, keys, ..bucket })?;
        }
    }
    let cells = [1, 256, 2048].map(|callers| Cell { callers, ..bucket });
    if cells.iter().any(|cell| report.wants(&cell.name(true))) {
        let cluster = Cluster::start(0, "");
        cells
            .into_iter()
            .try_for_each(|cell| race(report, &cluster.nodes, &cluster.settings(), cell))?;
    }
    Ok(())
}

impl Cell {
    fn name(&self, is_cluster: bool) -> String {
        let Self { algorithm, callers, keys, threads, capacity } = self;
        let place = if is_cluster { "cluster" } else { "redis" };
        let refused = if *capacity < PLENTY { ", refused" } else { "" };
        format!("{place} {algorithm}, {callers} callers, {keys} keys, {threads} threads{refused}")
    }

    fn limit(&self) -> Limit {
        match self.algorithm {
            Algorithm::Fixed => Limit::fixed(self.capacity, MINUTE),
            Algorithm::Sliding => Limit::sliding(self.capacity, MINUTE),
            Algorithm::Bucket => Limit::bucket(REFILL, MINUTE).capacity(self.capacity),
            _ => Limit::concurrency(self.capacity),
        }
    }
}

trait Decider: Clone + Send + 'static {
    /// Takes a permit and lets it go.
    fn admits(&mut self, key: &str) -> impl Future<Output = bool> + Send;
}

impl Decider for SharedLimiter {
    async fn admits(&mut self, key: &str) -> bool {
        let refusal = self.try_acquire(key).await.err();
        assert_ne!(refusal.map(|refusal| refusal.reason()), Some(Reason::StoreUnavailable));
        refusal.is_none()
    }
}

/// Records the time from decision to decision, then the CPU time of the servers and of the client.
fn race(report: &mut Report, servers: &[Server], settings: &RedisSettings, cell: Cell) -> Result {
    let name = cell.name(settings.cluster);
    if !report.wants(&name) {
        return Ok(());
    }
    servers.iter().for_each(|server| server.run("FLUSHALL"));
    let runtime = match cell.threads {
        1 => Builder::new_current_thread().enable_all().build()?,
        threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build()?,
    };
    let load =
        Load { runtime, keys: keys::strings(cell.keys).into(), callers: cell.callers, servers };
    let store = RedisStore::new(settings.clone())?;
    let ours =
        Limiter::builder(cell.limit()).on_error(OnError::Deny).build_shared("bench", store)?;
    let (mut our_costs, mut their_costs) = (Vec::new(), Vec::new());
    let theirs = if settings.cluster {
        let connection = load.runtime.block_on(usual::cluster_connection(&servers[0].url()))?;
        load.contestant(PEER, Usual::new(connection, cell), &mut their_costs)
    } else {
        let connection = load.runtime.block_on(usual::connection(&servers[0].url()))?;
        load.contestant(PEER, Usual::new(connection, cell), &mut their_costs)
    };
    let expect = if cell.capacity < PLENTY { Expect::Refused } else { Expect::Admitted };
    report.race(
        &name,
        expect,
        ROUNDS,
        [load.contestant("turnike", ours, &mut our_costs), theirs],
    )?;
    for (index, whose) in ["Redis CPU", "client CPU"].into_iter().enumerate() {
        let [ours, theirs] = [&our_costs, &their_costs]
            .map(|costs| median(costs[1..].iter().map(|cost| cost[index])));
        report.record(&format!("{name}: {whose}"), PEER, "ns", ours, theirs);
    }
    Ok(())
}

struct Load<'a> {
    runtime: Runtime,
    keys: Arc<[String]>,
    callers: usize,
    servers: &'a [Server],
}

impl Load<'_> {
    /// Each round adds to `costs` the servers' and this process's CPU time for one decision.
    fn contestant<'a>(
        &'a self,
        name: &str,
        decider: impl Decider,
        costs: &'a mut Vec<[f64; 2]>,
    ) -> Contestant<'a> {
        Contestant::new(name, move || {
            let cpu_times = || [self.server_cpu_time(), process_cpu_time()];
            let before = cpu_times();
            let round = self.runtime.block_on(self.round(&decider, costs.len()));
            let after = cpu_times();
            costs.push(
                [0, 1].map(|index| {
                    Round { time: after[index] - before[index], ..round }.nanos_each()
                }),
            );
            round
        })
    }

    async fn round(&self, decider: &impl Decider, number: usize) -> Round {
        let start = Instant::now();
        let caller = |index: usize| {
            let (mut decider, keys) = (decider.clone(), Arc::clone(&self.keys));
            let mut rng = fastrand::Rng::with_seed((number * self.callers + index) as u64);
            tokio::spawn(async move {
                let mut round = Round::default();
                while start.elapsed() < ROUND {
                    let is_admitted = decider.admits(&keys[rng.usize(..keys.len())]).await;
                    *if is_admitted { &mut round.admitted } else { &mut round.refused } += 1;
                }
                round
            })
        };
        let mut total = Round::default();
        for caller in Vec::from_iter((0..self.callers).map(caller)) {
            total = total.plus(caller.await.expect("a caller failed"));
        }
        Round { time: start.elapsed(), ..total }
    }

    fn server_cpu_time(&self) -> Duration {
        let seconds = |server: &Server| {
            let info: redis::InfoDict = server.run("INFO cpu");
            ["used_cpu_sys", "used_cpu_user"]
                .iter()
                .filter_map(|field| info.get::<f64>(field))
                .sum::<f64>()
        };
        Duration::from_secs_f64(self.servers.iter().map(seconds).sum())
    }
}
