//! Real processes on one limit. Each test runs copies of itself as the instances.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
    thread,
    time::Instant,
};

use tokio::{runtime::Builder, task::JoinSet, time::sleep};
use turnike_core::{DAY, HOUR, Limit, Reason, SECOND, SharedLimiter};
use turnike_redis::RedisSettings;

use crate::support::{Cluster, GENEROUS, MILLISECOND, Server, eventually, store, strict};

const ROLE: &str = "TURNIKE_TEST_INSTANCE_OF";
const CALLERS: usize = 64;
const CASES: [&str; 4] = ["fixed", "sliding", "bucket", "chain"];

fn limits(case: &str) -> Vec<Limit> {
    // A bucket gains its next token in nine hours.
    let [fixed, sliding, bucket] = [Limit::fixed, Limit::sliding, Limit::bucket]
        .map(|limit| move |count| limit(count, 366 * DAY));
    match case {
        "fixed" => vec![fixed(1000)],
        "sliding" => vec![sliding(1000)],
        "bucket" => vec![bucket(1000)],
        "chain" => vec![fixed(1500), sliding(1000), bucket(1200)],
        _ => vec![Limit::concurrency(10)],
    }
}

/// A copy of the running test that takes orders on its standard input.
struct Instance(Child, BufReader<ChildStdout>);

impl Instance {
    fn start(settings: &RedisSettings) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([thread::current().name().unwrap(), "--exact", "--ignored", "--nocapture"]);
        command.env(ROLE, format!("{} {}", settings.urls[0], settings.cluster));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut instance = Self(child, output);
        instance.report();
        instance
    }

    fn order(&mut self, order: &str) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{order}").unwrap();
    }

    fn report(&mut self) -> u64 {
        let mut lines = (&mut self.1).lines().map(Result::unwrap);
        lines
            .find_map(|line| line.split_once("report ")?.1.parse().ok())
            .expect("an instance failed")
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Serves as an instance, if this process was started as one.
fn serve_as_instance() -> bool {
    let Ok(role) = env::var(ROLE) else { return false };
    let (url, is_cluster) = role.split_once(' ').unwrap();
    let mut settings = RedisSettings::new(url).timeout(GENEROUS);
    settings.cluster = is_cluster == "true";
    let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let (shared, mut held) = (store(settings.clone()), Vec::new());
    println!("report 0");
    for order in std::io::stdin().lines().map(Result::unwrap) {
        let limiter = strict(limits(&order), shared.clone());
        let report = match order.split_once(' ') {
            Some(("gauge", url)) => runtime
                .block_on(together(|| most_in_flight(limiter.clone(), url.to_owned())))
                .into_iter()
                .max(),
            Some(_) => {
                let limiter =
                    strict(Limit::concurrency(1), store(settings.clone().lease(2 * SECOND)));
                held.push(runtime.block_on(limiter.try_acquire("k")).unwrap());
                Some(1)
            }
            None => Some(
                runtime
                    .block_on(together(|| admitted(limiter.clone(), order.clone())))
                    .iter()
                    .sum(),
            ),
        };
        println!("report {}", report.unwrap());
    }
    true
}

async fn together<F: Future<Output = u64> + Send + 'static>(caller: impl Fn() -> F) -> Vec<u64> {
    (0..CALLERS).map(|_| caller()).collect::<JoinSet<_>>().join_all().await
}

async fn admitted(limiter: SharedLimiter, key: String) -> u64 {
    let mut admitted = 0;
    for _ in 0..12 {
        match limiter.try_acquire(&key).await {
            Ok(_) => admitted += 1,
            Err(refusal) => assert_eq!(refusal.reason(), Reason::Rate),
        }
    }
    admitted
}

/// Counts the requests in flight on another server, from inside each permit's life.
async fn most_in_flight(limiter: SharedLimiter, gauge: String) -> u64 {
    let config =
        redis::AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
    let client = redis::Client::open(gauge).unwrap();
    let mut gauge = client.get_multiplexed_async_connection_with_config(&config).await.unwrap();
    let (mut most, mut served) = (0, 0);
    while served < 2 {
        match limiter.try_acquire("k").await {
            Ok(_permit) => {
                most = most.max(redis::cmd("INCR").arg("n").query_async(&mut gauge).await.unwrap());
                sleep(20 * MILLISECOND).await;
                redis::cmd("DECR").arg("n").exec_async(&mut gauge).await.unwrap();
                served += 1;
            }
            Err(refusal) => {
                assert_eq!(refusal.reason(), Reason::Concurrency);
                sleep(fastrand::u32(..30) * MILLISECOND).await;
            }
        }
    }
    most
}

async fn assert_exact(settings: RedisSettings) {
    let mut instances: Vec<_> = (0..4).map(|_| Instance::start(&settings)).collect();
    let mut all = |order: &str| {
        instances.iter_mut().for_each(|instance| instance.order(order));
        instances.iter_mut().map(Instance::report).collect::<Vec<_>>()
    };
    // One instance asks 768 times, so the limit is reached only by several together.
    for case in CASES {
        assert_eq!(all(case).iter().sum::<u64>(), 1000, "{case}");
    }
    let usage = strict(limits("chain"), store(settings)).usage("chain").await.unwrap();
    assert_eq!(Vec::from_iter(usage.iter().map(|usage| usage.remaining)), [500, 0, 200]);

    let gauge = Server::start();
    assert_eq!(all(&format!("gauge {}", gauge.url())).into_iter().max(), Some(10));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn four_are_exact_on_one_server() {
    if !thread::spawn(serve_as_instance).join().unwrap() {
        assert_exact(Server::start().settings()).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn four_are_exact_on_a_cluster() {
    if !thread::spawn(serve_as_instance).join().unwrap() {
        assert_exact(Cluster::start(0, "").settings()).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_permit_outlives_its_lease_but_not_its_instance() {
    if thread::spawn(serve_as_instance).join().unwrap() {
        return;
    }
    let server = Server::start();
    let mut holder = Instance::start(&server.settings());
    holder.order("hold it");
    holder.report();
    let limiter = strict(Limit::concurrency(1), store(server.settings().lease(HOUR)));
    let start = Instant::now();
    while start.elapsed() < 5 * SECOND {
        assert_eq!(limiter.try_acquire("k").await.unwrap_err().reason(), Reason::Concurrency);
        sleep(20 * MILLISECOND).await;
    }
    drop(holder);
    sleep(2 * SECOND).await;
    limiter.try_acquire("k").await.unwrap();
    eventually("no key is left", async || server.keys().is_empty()).await;
}
