//! A Cluster of the test's own.

use std::{thread, time::Instant};

use turnike_redis::RedisSettings;

use super::{GENEROUS, MILLISECOND, Server, server::free_port};

pub(crate) const SHARDS: usize = 3;

pub(crate) struct Cluster {
    /// The masters, then any replicas.
    pub(crate) nodes: Vec<Server>,
}

impl Cluster {
    /// Three masters with equal ranges of slots, and `spares` nodes without any.
    pub(crate) fn start(spares: usize, config: &str) -> Self {
        let buses: Vec<_> = (0..SHARDS + spares).map(|_| free_port()).collect();
        let node =
            |bus| Server::with(&format!("cluster-enabled yes\ncluster-port {bus}\n{config}"));
        let nodes: Vec<_> = buses.iter().map(node).collect();
        for (index, node) in nodes.iter().enumerate() {
            node.run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            if index < SHARDS {
                let (first, end) = (index * 16_384 / SHARDS, (index + 1) * 16_384 / SHARDS);
                node.run::<()>(&format!("CLUSTER ADDSLOTSRANGE {first} {}", end - 1));
            }
            for (other, bus) in nodes.iter().zip(&buses).take(index) {
                node.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port));
            }
        }
        let (start, known) = (Instant::now(), format!("cluster_known_nodes:{}", nodes.len()));
        let is_ready = |node: &Server| {
            let info: String = node.run("CLUSTER INFO");
            info.contains("cluster_state:ok") && info.contains(&known)
        };
        while !nodes.iter().all(is_ready) {
            assert!(start.elapsed() < GENEROUS, "the Cluster did not form");
            thread::sleep(20 * MILLISECOND);
        }
        Self { nodes }
    }

    /// They name only the first node.
    pub(crate) fn settings(&self) -> RedisSettings {
        self.nodes[0].settings().cluster()
    }
}
