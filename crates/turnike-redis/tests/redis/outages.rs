//! A single server that fails under load.

use std::time::{Duration, Instant};

use futures_util::{FutureExt, future::join_all};
use tokio::time::sleep;
use turnike_core::{HOUR, Limit, Limiter, OnError, Reason, SECOND, SharedLimiter, store::Store};
use turnike_redis::RedisStore;

use crate::support::{
    Log, MILLISECOND, Relay, Server, Traffic, eventually, remaining, store, strict,
};

const TIMEOUT: Duration = Duration::from_millis(800);

/// A limiter for each rate algorithm, which has seen another instance use up the key `spent`.
async fn having_seen_a_refusal(server: &Server, shared: &RedisStore) -> Vec<SharedLimiter> {
    let mut limiters = Vec::new();
    for limit in [Limit::fixed, Limit::sliding, Limit::bucket].map(|limit| limit(3, HOUR)) {
        strict(limit.clone(), store(server.settings())).try_acquire_n("spent", 3).await.unwrap();
        let limiter = SharedLimiter::new("test", limit, shared.clone()).unwrap();
        assert!(limiter.try_acquire("spent").await.is_err());
        limiters.push(limiter);
    }
    limiters
}

/// Takes a loaded server through an outage, with `on_error` at its default.
async fn ride_out(fail: impl FnOnce(&mut Server), mend: impl FnOnce(&mut Server), cause: &str) {
    let (log, mut server) = (Log::capture(), Server::start());
    let store = store(server.settings().timeout(TIMEOUT));
    let limiters = having_seen_a_refusal(&server, &store).await;
    let traffic = Traffic::start(&store, OnError::Local).await;

    fail(&mut server);
    eventually("the outage is known", async || {
        store.health().is_err_and(|error| error.to_string().contains(cause))
    })
    .await;
    // Past several attempts to connect, and past the memory of refusals.
    sleep(SECOND).await;
    traffic.flow().await;
    for limiter in &limiters {
        let at_once = |key| limiter.try_acquire(key).now_or_never().expect("it waited");
        assert_eq!(at_once("spent").unwrap_err().reason(), Reason::Rate);
        assert_eq!((0..5).filter(|_| at_once("fresh").is_ok()).count(), 3);
    }

    mend(&mut server);
    traffic.assert_shared_since(Instant::now()).await;
    assert_eq!(store.health(), Ok(()));
    let (_, unavailable, _) = traffic.stop().await;
    assert_eq!(unavailable, 0);
    eventually("the recovery is logged", async || log.about(server.port).len() > 1).await;
    let lines = log.about(server.port);
    assert!(
        lines.len() == 2 && lines[0].contains("WARN") && lines[1].contains("is back"),
        "{lines:#?}"
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn killed_and_restarted() {
    ride_out(Server::kill, Server::restart, "cannot be reached").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn frozen() {
    ride_out(|server| server.signal("STOP"), |server| server.signal("CONT"), "did not answer")
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn full() {
    let set_maxmemory =
        |bytes| move |server: &mut Server| server.run(&format!("CONFIG SET maxmemory {bytes}"));
    ride_out(set_maxmemory(1), set_maxmemory(0), "is full").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn demoted_to_a_replica() {
    let master = Server::start();
    let demote = |server: &mut Server| server.run(&format!("REPLICAOF 127.0.0.1 {}", master.port));
    ride_out(demote, |server| server.run("REPLICAOF NO ONE"), "replica").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn scripts_flushed_and_nothing_lost() {
    let server = Server::start();
    let traffic = Traffic::start(&store(server.settings()), OnError::Deny).await;
    for _ in 0..5 {
        server.run::<()>("SCRIPT FLUSH");
        traffic.flow().await;
    }
    let (admitted, unavailable, counted) = traffic.stop().await;
    assert_eq!((counted, unavailable), (admitted, 0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_dropped_reply_is_never_charged_twice() {
    let server = Server::start();
    let relay = Relay::to(&server).await;
    let store = store(relay.settings());
    let limiter = strict([Limit::fixed(100, HOUR), Limit::concurrency(1)], store.clone());
    for round in 1..=5 {
        limiter.try_acquire("k").await.unwrap();
        relay.drop_next_reply();
        assert_eq!(limiter.try_acquire("k").await.unwrap_err().reason(), Reason::StoreUnavailable);
        eventually("it is connected", async || limiter.usage("k").await.is_ok()).await;
        assert_eq!(remaining(&limiter, "k").await, 100 - 2 * round);
    }

    let traffic = Traffic::start(&store, OnError::Deny).await;
    for _ in 0..5 {
        relay.drop_next_reply();
        traffic.flow().await;
    }
    let (admitted, unavailable, counted) = traffic.stop().await;
    assert!(
        unavailable > 0 && admitted < counted && counted <= admitted + unavailable,
        "{admitted} {unavailable} {counted}"
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_frozen_server_keeps_nobody_past_the_timeout() {
    // With and without the shortcut that earlier requests open.
    for earlier in [0, 20] {
        let server = Server::start();
        let store = store(server.settings().timeout(TIMEOUT));
        let limiter = strict(Limit::fixed(100, HOUR), store.clone());
        for _ in 0..earlier {
            limiter.try_acquire("k").await.unwrap();
            sleep(MILLISECOND).await;
        }
        server.signal("STOP");
        let start = Instant::now();
        for _ in 0..50 {
            assert_eq!(
                limiter.try_acquire("k").await.unwrap_err().reason(),
                Reason::StoreUnavailable
            );
        }
        assert!(start.elapsed() < TIMEOUT * 7 / 4, "they waited {:?}", start.elapsed());
        assert!(store.health().is_err());
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_answers_too_slowly_for_some_is_logged() {
    let (log, server) = (Log::capture(), Server::start());
    let relay = Relay::to(&server).await;
    let limiter = strict(Limit::concurrency(9), store(relay.settings().timeout(TIMEOUT)));
    let _first = limiter.try_acquire("k").await.unwrap();
    relay.delay_replies(TIMEOUT * 2 / 3);
    // Calls with leases go one at a time, so the later one waits for two replies.
    let later = async {
        sleep(TIMEOUT / 10).await;
        limiter.try_acquire("k").await
    };
    let (_earlier, later) = tokio::join!(limiter.try_acquire("k"), later);
    assert_eq!(later.unwrap_err().reason(), Reason::StoreUnavailable);
    assert!(log.about(relay.port).concat().contains("did not answer within"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_waits_for_redis_is_bounded() {
    let (log, server) = (Log::capture(), Server::start());
    let limiter = strict(Limit::fixed(1_000_000, HOUR), store(server.settings()));
    limiter.try_acquire("k").await.unwrap();
    server.signal("STOP");
    let mut requests: Vec<_> = (0..102_000).map(|_| Box::pin(limiter.try_acquire("k"))).collect();
    requests.retain_mut(|request| request.now_or_never().is_none());
    assert!((100_000..101_100).contains(&requests.len()), "{} wait", requests.len());
    assert!(log.about(server.port).concat().contains("too many requests"));
    server.signal("CONT");
    for request in requests {
        request.await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn it_starts_without_a_server_and_follows_on_error() {
    let mut server = Server::stopped("");
    let store = store(server.settings());
    for (on_error, expected) in [(OnError::Local, 2), (OnError::Allow, 5), (OnError::Deny, 0)] {
        let builder = Limiter::builder(Limit::fixed(2, HOUR)).on_error(on_error);
        let limiter = builder.build_shared("test", store.clone()).unwrap();
        let answers = join_all((0..5).map(|_| limiter.try_acquire("k"))).await;
        assert_eq!(answers.iter().flatten().count(), expected);
    }
    let traffic = Traffic::start(&store, OnError::Local).await;
    server.restart();
    traffic.assert_shared_since(Instant::now()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn health_is_true_without_traffic() {
    let server = Server::start();
    let store = store(server.settings().timeout(TIMEOUT));
    strict(Limit::fixed(1, HOUR), store.clone()).try_acquire("k").await.unwrap();
    server.signal("STOP");
    eventually("it is down", async || store.health().is_err()).await;
    server.signal("CONT");
    eventually("it is up", async || store.health().is_ok()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_connection_closed_while_idle_is_no_outage() {
    let (log, server) = (Log::capture(), Server::start());
    let limiter = strict(Limit::fixed(100, HOUR), store(server.settings()));
    for _ in 0..3 {
        for _ in 0..5 {
            limiter.try_acquire("k").await.unwrap();
            sleep(10 * MILLISECOND).await;
        }
        assert!(server.run::<u32>("CLIENT KILL TYPE normal") > 0);
        eventually("it is connected", async || {
            server.run::<String>("CLIENT LIST").lines().count() > 1
        })
        .await;
        sleep(10 * MILLISECOND).await;
    }
    assert_eq!(remaining(&limiter, "k").await, 85);
    assert_eq!(log.about(server.port), [""; 0]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_restarted_server_is_told_of_the_permits_that_are_held() {
    let mut server = Server::start();
    let instance = || strict(Limit::concurrency(3), store(server.settings().lease(HOUR)));
    let (holder, other) = (instance(), instance());
    let _permit = holder.try_acquire_n("k", 2).await.unwrap();
    server.restart();
    eventually("they count", async || {
        other.usage("k").await.is_ok_and(|usage| usage[0].remaining == 1)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flood_of_refusals_stays_off_the_server() {
    let server = Server::start();
    let store = RedisStore::on_manual_clock(server.settings(), crate::support::future_clock());
    let limiter = strict([Limit::fixed(1, HOUR), Limit::sliding(9, HOUR)], store.unwrap());
    limiter.try_acquire("k").await.unwrap();
    let refusal = limiter.try_acquire("k").await.unwrap_err();
    for _ in 0..1000 {
        assert_eq!(limiter.try_acquire("k").now_or_never().unwrap().unwrap_err(), refusal);
    }
}
