//! What the log says about Redis. An outage is logged once, however many requests it fails.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use redis::{InfoDict, cmd};
use tracing::{error, info, warn};

use crate::{
    net::{Connection, Fault, FaultKind},
    settings::ServerAddress,
};

/// A server counts as recovered once it has not failed for this long.
const SETTLED: Duration = Duration::from_secs(2);

/// The least time between two warnings about corrupt keys.
const CORRUPTION_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct HealthLog {
    outage: Mutex<Option<Outage>>,
    corruption_logged_at: Mutex<Option<Instant>>,
    is_eviction_checked: AtomicBool,
}

struct Outage {
    began: Instant,
    last_failure: Instant,
    /// The misconfigurations that were logged. One can hide another until it is mended.
    diagnoses: HashSet<Box<str>>,
}

impl HealthLog {
    /// Logs a fault, if it starts an outage or is a misconfiguration that is new to this outage.
    pub(super) fn fault(&self, Fault { kind, error, diagnosis }: &Fault) {
        let (now, mut current) = (Instant::now(), self.outage.lock());
        let is_new_outage = current.is_none();
        let new = || Outage { began: now, last_failure: now, diagnoses: HashSet::new() };
        let outage = current.get_or_insert_with(new);
        outage.last_failure = now;
        let is_new_mistake =
            *kind == FaultKind::Misconfigured && outage.diagnoses.insert(diagnosis.clone());
        drop(current);
        if is_new_mistake {
            error!(target: "turnike", "{error}. Until that is fixed, shared limits follow `on_error`");
        } else if is_new_outage {
            warn!(target: "turnike", "{error}. Until it is back, shared limits follow `on_error`");
        }
    }

    /// Logs the end of an outage. Call it now and then while all partitions are connected.
    pub(super) fn healthy(&self, address: &ServerAddress) {
        let over = self.outage.lock().take_if(|outage| outage.last_failure.elapsed() >= SETTLED);
        if let Some(Outage { began, last_failure, .. }) = over {
            info!(
                target: "turnike",
                "Redis at {address} is back after about {:.1?}, and limits are shared again",
                last_failure - began
            );
        }
    }

    pub(super) fn corrupt_keys(&self, address: &ServerAddress, keys: u64) {
        let mut logged_at = self.corruption_logged_at.lock();
        if logged_at.is_none_or(|at| at.elapsed() >= CORRUPTION_INTERVAL) {
            *logged_at = Some(Instant::now());
            drop(logged_at);
            warn!(
                target: "turnike",
                keys,
                "Redis at {address} held something other than a count in a key, which starts afresh"
            );
        }
    }

    /// Warns if the first server that is reached drops counts when it is full. The right to `INFO`
    /// is optional, so a server that does not tell is no fault.
    pub(super) fn check_eviction(&self, connection: &Connection) {
        if self.is_eviction_checked.swap(true, Relaxed) {
            return;
        }
        let (address, mut redis) = (connection.address.clone(), connection.redis.clone());
        tokio::spawn(async move {
            if let Ok(info) = cmd("INFO").arg("memory").query_async::<InfoDict>(&mut redis).await
                && let Some(1..) = info.get::<u64>("maxmemory")
                && let Some(policy) = info.get::<String>("maxmemory_policy")
                && policy != "noeviction"
            {
                warn!(
                    target: "turnike",
                    "Redis at {address} has maxmemory-policy {policy}, so it forgets counts when it is full: set noeviction"
                );
            }
        });
    }
}
