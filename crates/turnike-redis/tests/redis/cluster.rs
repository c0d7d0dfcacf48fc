//! A Cluster: spreading, requests that span slots, resharding and failover.

use std::time::Instant;

use futures_util::future::join_all;
use tokio::time::sleep;
use turnike_core::{
    AsKey, HOUR, Limit, OnError, SECOND,
    engine::{Charge, Counter, Decided, Engine, LimitConfig, Options, Outcome, WaitPolicy},
    store::Store,
};
use turnike_redis::RedisSettings;

use crate::support::{
    Cluster, MILLISECOND, SHARDS, Server, Traffic, complaint, eventually, store, strict,
};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn clients_spread_over_the_nodes_that_one_leads_to() {
    let cluster = Cluster::start(0, "");
    let limiter = strict(Limit::fixed(1, HOUR), store(cluster.settings()));
    assert!(
        join_all((0..3000).map(|key| limiter.try_acquire(key))).await.iter().all(Result::is_ok)
    );
    let counts: Vec<_> = cluster.nodes.iter().map(|node| node.keys().len()).collect();
    assert!(
        counts.iter().sum::<usize>() == 3000
            && counts.iter().all(|count| (700..1300).contains(count)),
        "{counts:?}"
    );

    assert!(complaint(cluster.nodes[0].settings()).await.contains("set `cluster`"));
}

/// An instance with a limit for each client and one for everyone, as a policy has them.
struct Instance(Engine, [Counter; 2]);

impl Instance {
    fn new(settings: RedisSettings) -> Self {
        Self::with_limit_for_all(settings, Limit::fixed(300, HOUR))
    }

    fn with_limit_for_all(settings: RedisSettings, limit: Limit) -> Self {
        let store = Some(std::sync::Arc::new(store(settings)) as _);
        let engine = Engine::new(Options { store, on_error: OnError::Deny, ..Options::default() });
        let counter = |name, limit| engine.counter(name, LimitConfig::of(&limit).unwrap().unwrap());
        let counters = [counter("each", Limit::sliding(10, HOUR)), counter("all", limit)];
        Self(engine, counters)
    }

    fn charges(&self, client: u32, cost: u64) -> Vec<Charge<'_>> {
        let keys = [client.as_key(self.0.keys()), ().as_key(self.0.keys())];
        self.1.iter().zip(keys).map(|(counter, key)| Charge::new(counter, key, cost)).collect()
    }

    async fn admits(&self, client: u32) -> bool {
        match self.0.acquire(&mut self.charges(client, 1), WaitPolicy::Never) {
            Outcome::Pending(pending) => matches!(pending.await, Decided::Admitted(..)),
            outcome => matches!(outcome, Outcome::Admitted(_)),
        }
    }

    async fn used(&self, client: u32) -> Vec<u64> {
        let mut charges = self.charges(client, 0);
        self.0.inspect(&mut charges).await.unwrap();
        charges
            .iter()
            .filter_map(Charge::usage)
            .map(|usage| usage.limit - usage.remaining)
            .collect()
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_request_that_spans_slots_gives_back_on_refusal() {
    let cluster = Cluster::start(0, "");
    let instances = [(); 2].map(|()| Instance::new(cluster.settings()));
    let admitted = async |client: u32| {
        let tries = (0..30).map(|turn| instances[turn % 2].admits(client));
        join_all(tries).await.into_iter().filter(|&is_admitted| is_admitted).count() as u64
    };
    // First each client's own limit refuses, and then the one for everyone.
    assert_eq!(join_all((0..20).map(admitted)).await, [10; 20]);
    let later = join_all((20..60).map(admitted)).await;
    assert_eq!(later.iter().sum::<u64>(), 100);
    for (client, admitted) in (20..).zip(later) {
        instances[1].used(client).await;
        assert_eq!(instances[0].used(client).await, [admitted, 300]);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_shadow_limit_on_a_dead_shard_changes_no_decision() {
    let mut cluster = Cluster::start(0, "cluster-require-full-coverage no");
    let instance =
        Instance::with_limit_for_all(cluster.settings(), Limit::fixed(300, HOUR).shadow());
    let mut survivor = None;
    for client in 0.. {
        cluster.nodes.iter().for_each(|node| node.run("FLUSHALL"));
        assert!(instance.admits(client).await);
        let names = Vec::from_iter(cluster.nodes.iter().map(Server::keys));
        if names.iter().all(|names| names.len() < 2) {
            // Only a sliding window's value has its newest segment's permits last.
            let is_fixed = |node: &Server| {
                let value = |name| node.run::<Vec<u8>>(&format!("GET {name}"));
                node.keys().into_iter().any(|name| value(name).ends_with(&[0; 8]))
            };
            cluster.nodes.iter_mut().find(|node| is_fixed(node)).unwrap().kill();
            survivor = Some(client);
            break;
        }
    }
    let store = instance.0.store().unwrap();
    eventually("the outage is known", async || store.health().is_err()).await;
    let tries = join_all((0..20).map(|_| instance.admits(survivor.unwrap()))).await;
    assert_eq!(tries.into_iter().filter(|&is_admitted| is_admitted).count(), 9);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_look_may_be_longer_than_one_call() {
    let server = Server::start();
    let instance = Instance::new(server.settings());
    assert!(instance.admits(1999).await);
    let mut charges = Vec::from_iter((0..2000).map(|client| instance.charges(client, 0)[0]));
    charges.iter_mut().enumerate().for_each(|(tag, charge)| charge.tag = tag);
    instance.0.inspect(&mut charges).await.unwrap();
    let used: Vec<_> = charges
        .iter()
        .filter(|charge| charge.usage().unwrap().remaining < 10)
        .map(|charge| charge.tag)
        .collect();
    assert_eq!(used, [1999]);
}

fn id(node: &Server) -> String {
    node.run("CLUSTER MYID")
}

/// Moves a slot as `redis-cli --cluster reshard` does, but slowly.
async fn migrate(cluster: &Cluster, slot: u16, from: &Server, to: &Server) {
    to.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
    from.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
    loop {
        sleep(20 * MILLISECOND).await;
        let keys: Vec<String> = from.run(&format!("CLUSTER GETKEYSINSLOT {slot} 3"));
        if keys.is_empty() {
            break;
        }
        from.run::<()>(&format!("MIGRATE 127.0.0.1 {}  0 30000 KEYS {}", to.port, keys.join(" ")));
    }
    for node in [to, from].into_iter().chain(&cluster.nodes) {
        node.run::<()>(&format!("CLUSTER SETSLOT {slot} NODE {}", id(to)));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn resharding_loses_no_count_and_fails_no_request() {
    let cluster = Cluster::start(0, "");
    let traffic = Traffic::start(&store(cluster.settings()), OnError::Deny).await;
    let [from, to, _] = &cluster.nodes[..] else { unreachable!() };
    let mut slots: Vec<u16> =
        from.keys().iter().map(|key| from.run(&format!("CLUSTER KEYSLOT {key}"))).collect();
    slots.sort_unstable();
    slots.dedup();
    assert_eq!(slots.len(), 5);
    for slot in slots {
        migrate(&cluster, slot, from, to).await;
    }
    traffic.flow().await;
    let (admitted, unavailable, counted) = traffic.stop().await;
    assert_eq!((counted, unavailable), (admitted, 0));
    assert_eq!(from.keys(), [""; 0]);
    assert!(to.calls("asking") > 0);
}

/// Fails the only node that the settings name.
async fn fail_over(fail: impl FnOnce(&mut Server)) {
    let mut cluster =
        Cluster::start(1, "cluster-node-timeout 2000\ncluster-replica-validity-factor 0");
    let replica = cluster.nodes.remove(SHARDS);
    let order = format!("CLUSTER REPLICATE {}", id(&cluster.nodes[0]));
    eventually("the master is known", async || replica.try_run::<()>(&order).is_ok()).await;
    let is_known = |node: &Server| node.run::<String>("CLUSTER NODES").contains("slave");
    let is_synced = || replica.run::<String>("INFO replication").contains("master_link_status:up");
    eventually("it replicates", async || is_synced() && cluster.nodes.iter().all(is_known)).await;

    let store = store(cluster.settings().timeout(SECOND / 2));
    let traffic = Traffic::start(&store, OnError::Local).await;
    fail(&mut cluster.nodes[0]);
    eventually("the outage is known", async || store.health().is_err()).await;
    let has_taken_over = |node: &Server| {
        !is_known(node) && node.run::<String>("CLUSTER INFO").contains("cluster_state:ok")
    };
    eventually("the replica takes over", async || {
        cluster.nodes[1..].iter().chain([&replica]).all(has_taken_over)
    })
    .await;
    traffic.assert_shared_since(Instant::now()).await;
    let (admitted, unavailable, counted) = traffic.stop().await;
    assert!(unavailable == 0 && counted <= admitted);
    assert!(replica.calls("evalsha") > 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_master_is_killed() {
    fail_over(Server::kill).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_master_is_frozen() {
    fail_over(|master| master.signal("STOP")).await;
}
