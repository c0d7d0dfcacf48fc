//! A master and its replica behind Sentinel.

use std::time::Instant;

use turnike_core::{HOUR, Limit, OnError, SECOND};
use turnike_redis::RedisSettings;

use crate::support::{
    GENEROUS, Server, Traffic, assert_counts, complaint, eventually, remaining, store, strict,
};

fn sentinel(master: &Server, config: &str) -> Server {
    let watch = format!("sentinel monitor main 127.0.0.1 {} 1", master.port);
    Server::with(&format!("{watch}\nsentinel down-after-milliseconds main 2000\n{config}"))
}

async fn fail_over(fail: impl AsyncFnOnce(&mut Server, &Server)) {
    let mut master = Server::start();
    let replica = Server::with(&format!("replicaof 127.0.0.1 {}", master.port));
    let is_synced =
        async || replica.run::<String>("INFO replication").contains("master_link_status:up");
    eventually("it replicates", is_synced).await;
    let (absent, sentinel) = (Server::stopped(""), sentinel(&master, ""));
    let settings = RedisSettings::from_urls([absent.url(), sentinel.url()]).sentinel("main");
    let store = store(settings.timeout(SECOND / 2));
    let limiter = strict(Limit::fixed(5, HOUR), store.clone());
    limiter.try_acquire_n("k", 2).await.unwrap();
    eventually("it is replicated", async || !replica.keys().is_empty()).await;
    let traffic = Traffic::start(&store, OnError::Local).await;

    fail(&mut master, &sentinel).await;
    let named = || sentinel.run::<(String, u16)>("SENTINEL get-master-addr-by-name main").1;
    eventually("the replica is promoted", async || named() == replica.port).await;
    let ready = Instant::now();
    eventually("it is used", async || replica.calls("evalsha") > 0).await;
    traffic.assert_shared_since(ready).await;
    assert_eq!(remaining(&limiter, "k").await, 3);
    let (admitted, unavailable, counted) = traffic.stop().await;
    assert!(unavailable == 0 && counted <= admitted);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_master_is_killed() {
    fail_over(async |master, _| master.kill()).await;
}

/// The old master stays up and writable for some seconds.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_operator_orders_a_failover() {
    fail_over(async |_, sentinel| {
        let order = async || sentinel.try_run::<()>("SENTINEL FAILOVER main").is_ok();
        eventually("the Sentinel knows the replica", order).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn each_has_its_own_password_and_mistakes_are_named() {
    let master = Server::with("requirepass for-master");
    let sentinel =
        sentinel(&master, "sentinel auth-pass main for-master\nrequirepass for-sentinel");
    let at = |password: &str, server: &Server| {
        RedisSettings::new(format!("redis://:{password}@127.0.0.1:{}", server.port))
            .timeout(GENEROUS)
    };
    let right = at("for-master", &sentinel).sentinel("main").sentinel_password("for-sentinel");
    assert_counts(right.clone()).await;
    for (settings, words) in [
        (right.clone().sentinel_password("wrong"), "`sentinel_password`"),
        (at("for-master", &sentinel).sentinel("main"), "`sentinel_password`"),
        (right.sentinel("other"), "knows no master named \"other\""),
        (at("for-sentinel", &sentinel), "set `sentinel`"),
        (
            at("for-master", &master).sentinel("main").sentinel_password("for-master"),
            "is not a Sentinel",
        ),
    ] {
        let complaint = complaint(settings).await;
        assert!(complaint.contains(words) && !complaint.contains("for-"), "{complaint}");
    }
}
