//! What is stored, which later releases must still read, and what becomes of anything else.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use redis::Commands;
use turnike_core::{HOUR, Limit, MINUTE, ManualClock, OnError, Reason, SECOND, SharedLimiter};
use turnike_redis::{RedisSettings, RedisStore};

use crate::support::{Log, Server, Traffic, eventually, future_clock, remaining, store, strict};

/// The time of [`future_clock`], in microseconds and in seconds.
const T: f64 = 4e15;
const S: f64 = 4e9;

/// The first 15 bytes of the SHA-256 of the key `alice`.
const ALICE: &str = "f9bec15e5d945b5d9447ebaa7024c3";

fn limits() -> [Limit; 4] {
    [
        Limit::fixed(10, MINUTE),
        Limit::sliding(10, MINUTE),
        Limit::bucket(7, MINUTE),
        Limit::concurrency(10),
    ]
}

/// For each of the limits: its part of the name and the numbers of its value, after
/// 2 permits at `T` and 3 more 5 s later. A lease follows the last.
const GOLDEN: [(&str, &[f64]); 4] = [
    ("7d4fa9fc5bd9", &[T + 5e6, 0.0, S + 61.0, 5.0, T + 60e6, 0.0]),
    ("52a13214a82d", &[T + 5e6, 0.0, S + 67.0, 5.0, T + 65e6, 3.0, 2.0, T + 60e6]),
    ("edc04f52267c", &[T + 5e6, 0.0, S + 91.0, 6.0, T + 42_857_142.0, 7.0]),
    ("bdd4c3dfeaab", &[T + 5e6, 0.0, S + 16.0, 5.0, T + 15e6, 5.0]),
];

fn bytes(numbers: &[f64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

fn on_clock(
    limits: impl IntoIterator<Item = Limit>,
    settings: RedisSettings,
    clock: &ManualClock,
) -> SharedLimiter {
    strict(limits, RedisStore::on_manual_clock(settings, clock.clone()).unwrap())
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn version_1_is_written() {
    for (is_cluster, stem) in [(false, "turnike:1:"), (true, "turnike:1:{62}:")] {
        let (server, clock) = (Server::start(), future_clock());
        let mut settings = server.settings();
        settings.cluster = is_cluster;
        let limiter = on_clock(limits(), settings, &clock);
        let _first = limiter.try_acquire_n("alice", 2).await.unwrap();
        clock.advance(5 * SECOND);
        let _second = limiter.try_acquire_n("alice", 3).await.unwrap();

        let mut connection = server.connection().unwrap();
        assert_eq!(server.keys().len(), 4);
        for (limit, numbers) in GOLDEN {
            let name = format!("{stem}{limit}:{ALICE}");
            let value: Vec<u8> = connection.get(&name).unwrap();
            let (head, lease) = value.split_at_checked(numbers.len() * 8).expect(&name);
            assert_eq!(head, bytes(numbers), "{name}");
            assert_eq!(server.run::<u64>(&format!("EXPIRETIME {name}")), numbers[2] as u64);
            // The holder's number and that of its call are anything.
            let expected = if limit == GOLDEN[3].0 { bytes(&[5.0, T + 15e6]) } else { Vec::new() };
            assert_eq!(lease.get(16..).unwrap_or(lease), expected);
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn version_1_is_read() {
    let (server, clock) = (Server::start(), future_clock());
    for (limit, numbers) in GOLDEN {
        let lease: &[f64] = if limit == GOLDEN[3].0 { &[77.0, 2.0, 5.0, T + 15e6] } else { &[] };
        let name = format!("turnike:1:{limit}:{ALICE}");
        let () = server.connection().unwrap().set(name, bytes(&[numbers, lease].concat())).unwrap();
    }
    let limiter = on_clock(limits(), server.settings(), &clock);
    for (seconds, expected) in [(5, [5, 5, 2, 5]), (10, [5, 5, 3, 10]), (45, [10, 7, 7, 10])] {
        clock.advance(seconds * SECOND);
        let usage = limiter.usage("alice").await.unwrap();
        assert_eq!(Vec::from_iter(usage.iter().map(|usage| usage.remaining)), expected);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_corrupt_value_starts_afresh_and_harms_no_other() {
    let (log, server) = (Log::capture(), Server::start());
    let store = store(server.settings());
    let traffic = Traffic::start(&store, OnError::Deny).await;
    let limiter = strict(limits(), store);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as f64;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut junk = vec![
        Vec::new(),
        b"17".to_vec(),
        vec![b'x'; 48],
        vec![0xff; 80],
        bytes(&[f64::INFINITY; 6]),
        bytes(&[now, 0.0, 0.0, -1.0, now + 1e6, 0.0]),
        bytes(&[now, 0.0, 0.0, f64::NAN, now + 1e6, 1.0]),
        bytes(&[now, 0.0, 0.0, 10.0, 9e15, 10.0]),
    ];
    junk.extend((0..40).map(|round| (0..48 + round % 3 * 16).map(|_| rng.u8(..)).collect()));
    let (mut connection, names) = (
        server.connection().unwrap(),
        GOLDEN.map(|(limit, ..)| format!("turnike:1:{limit}:{ALICE}")),
    );
    for value in junk.iter().map(Some).chain([None]) {
        for name in &names {
            let () = connection.del(name).unwrap();
            let () = match value {
                Some(value) => connection.set(name, value).unwrap(),
                None => connection.lpush(name, "a list").unwrap(),
            };
        }
        let permit = limiter.try_acquire_n("alice", 7).await.unwrap();
        assert_eq!(limiter.try_acquire("alice").await.unwrap_err().reason(), Reason::Rate);
        assert!(names.iter().all(|name| connection.ttl::<_, i64>(name).unwrap() > 0), "{value:?}");
        drop(permit);
        limiter.reset("alice").await.unwrap();
    }
    let (admitted, unavailable, counted) = traffic.stop().await;
    assert_eq!((counted, unavailable), (admitted, 0));
    assert_eq!(log.about(server.port).len(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_full_counter_that_lost_its_expiry_recovers() {
    for limit in &limits()[..3] {
        let (server, clock) = (Server::start(), future_clock());
        let limiter = on_clock(limit.clone(), server.settings(), &clock);
        limiter.try_acquire_n("k", limit.count).await.unwrap();
        let name = server.keys().remove(0);
        assert!(server.run::<bool>(&format!("PERSIST {name}")));
        assert!(limiter.try_acquire("k").await.is_err());
        clock.advance(MINUTE);
        limiter.try_acquire("k").await.unwrap();
        assert!(server.run::<i64>(&format!("TTL {name}")) > 0);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn keys_expire_by_the_servers_clock() {
    let server = Server::start();
    let limits = [Limit::fixed, Limit::sliding, Limit::bucket].map(|limit| limit(1, 2 * SECOND));
    let limiter = strict(limits, store(server.settings()));
    limiter.try_acquire("k").await.unwrap();
    assert_eq!(server.keys().len(), 3);
    let wait = limiter.try_acquire("k").await.unwrap_err().retry_after().unwrap();
    tokio::time::sleep(wait).await;
    limiter.try_acquire("k").await.unwrap();
    eventually("they are gone", async || server.keys().is_empty()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_instances_clocks_do_not_matter() {
    let server = Server::start();
    let instances = [Duration::ZERO, 2 * HOUR].map(|lead| {
        let clock = ManualClock::new();
        clock.advance(lead);
        let builder = turnike_core::Limiter::builder(Limit::bucket(10, HOUR)).clock(clock);
        builder.build_shared("test", store(server.settings())).unwrap()
    });
    let answers =
        futures_util::future::join_all((0..40).map(|turn| instances[turn % 2].try_acquire("k")))
            .await;
    assert_eq!(answers.iter().flatten().count(), 10);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_clock_that_goes_back_neither_frees_nor_locks_a_key() {
    for limit in &limits()[..3] {
        let (server, before, after) = (Server::start(), future_clock(), future_clock());
        before.advance(HOUR);
        on_clock(limit.clone(), server.settings(), &before)
            .try_acquire_n("k", limit.count)
            .await
            .unwrap();
        let limiter = on_clock(limit.clone(), server.settings(), &after);
        assert_eq!(remaining(&limiter, "k").await, 0);
        after.advance(MINUTE);
        assert_eq!(remaining(&limiter, "k").await, limit.count);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_buckets_generations_outlast_its_debt_and_hold_back_another_instances_refund() {
    let (server, clock) = (Server::start(), future_clock());
    let [one, other] =
        [(); 2].map(|()| on_clock(Limit::bucket(60, MINUTE), server.settings(), &clock));
    let fast = one.try_reserve("k", 40).await.unwrap();
    let slow = other.try_reserve("k", 5).await.unwrap();
    fast.refund();
    assert_eq!(remaining(&one, "k").await, 55);
    let value: Vec<u8> = server.connection().unwrap().get(server.keys().remove(0)).unwrap();
    let head = [T, 0.0, S + 46.0, 0.0, T + 5e6, 60.0];
    assert_eq!(value, bytes(&[&head[..], &[T + 1.0, T + 45e6, T + 1.0, T + 5e6]].concat()));

    clock.advance(30 * SECOND);
    one.try_acquire_n("k", 60).await.unwrap();
    slow.refund();
    assert_eq!(remaining(&other, "k").await, 0);
}
