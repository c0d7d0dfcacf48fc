//! Finds the server that has a partition's keys: the one in the settings, the one that the
//! Sentinels name, or the one that a Cluster's nodes redirect to.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, TryFutureExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, RedisConnectionInfo, Script, cmd};
use tokio::time;

use super::{
    connection::Connection,
    dial::{Dialer, Dialled},
    fault::{Fault, FaultKind},
    pool::ConnectionPool,
};
use crate::settings::{RedisSettings, ServerAddress, SettingsError};

/// A script that succeeds only on a server that is ready to count.
const PROBE: &str = include_str!("probe.lua");

/// Each step of connecting gets at least this long, however short the timeout of requests is.
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// How often the Sentinels are asked for the master. The old master cannot be relied on to tell,
/// because it takes writes for seconds after a failover.
const SENTINEL_POLL: Duration = Duration::from_millis(250);

/// How many of a Cluster's nodes are asked at once.
const CANDIDATES: usize = 3;
const MAX_REDIRECTS: usize = 4;
const MAX_LEARNED_NODES: usize = 64;

enum Topology {
    Single,
    Sentinel(Sentinels),
    /// `learned` has the nodes that redirects named, and `turn` rotates the ones that are asked.
    Cluster {
        learned: Mutex<Vec<ServerAddress>>,
        turn: AtomicUsize,
    },
}

struct Sentinels {
    master_name: String,
    login: RedisConnectionInfo,
}

pub(crate) struct Servers {
    topology: Topology,
    /// The addresses in the settings, of which there is at least one.
    pub(crate) seeds: Vec<ServerAddress>,
    login: RedisConnectionInfo,
    pub(crate) pool: ConnectionPool,
}

impl Servers {
    /// Validates the settings and reads their certificates, but connects to nothing.
    pub(crate) fn new(settings: &RedisSettings) -> Result<Self, SettingsError> {
        let urls = settings.validate()?;
        let dialer = Dialer::new(settings, urls[0].is_tls)?;
        let topology = match &settings.sentinel {
            Some(master_name) => {
                let mut login = RedisConnectionInfo::default();
                if let Some(username) = &settings.sentinel_username {
                    login = login.set_username(username);
                }
                if let Some(password) = &settings.sentinel_password {
                    login = login.set_password(password);
                }
                Topology::Sentinel(Sentinels { master_name: master_name.clone(), login })
            }
            None if settings.cluster => {
                Topology::Cluster { learned: Mutex::default(), turn: AtomicUsize::new(0) }
            }
            None => Topology::Single,
        };
        Ok(Self {
            topology,
            login: urls[0].login.clone(),
            seeds: urls.into_iter().map(|url| url.address).collect(),
            pool: ConnectionPool::new(dialer, settings.timeout.max(MIN_CONNECT_TIMEOUT)),
        })
    }

    /// The store thread's connection to the server at `address`.
    pub(crate) async fn connect(&self, address: &ServerAddress) -> Result<Arc<Connection>, Fault> {
        self.pool.get(address, &self.login).await
    }

    /// Opens a connection outside the pool, on the calling runtime.
    pub(crate) async fn dial(
        &self,
        to: &ServerAddress,
        mut peers: Vec<SocketAddr>,
    ) -> Result<Dialled, Fault> {
        self.pool.dialer.dial(to, &self.login, &mut peers).await
    }

    /// Connects to the server that has `key`, once that server has shown that it can count. On a
    /// Cluster, `hint` is the node that is most likely to have the key.
    pub(crate) async fn locate(
        &self,
        key: &str,
        hint: ServerAddress,
    ) -> Result<Arc<Connection>, Fault> {
        let candidates = match &self.topology {
            Topology::Single => self.seeds.clone(),
            Topology::Sentinel(sentinels) => vec![self.find_master(sentinels).await?.0],
            Topology::Cluster { learned, turn } => {
                let known: Vec<_> = self.seeds.iter().chain(&*learned.lock()).cloned().collect();
                let skipped = turn.fetch_add(1, Relaxed) % known.len();
                let others = known.iter().cycle().skip(skipped).take(known.len().min(CANDIDATES));
                [&hint].into_iter().chain(others.filter(|it| **it != hint)).cloned().collect()
            }
        };
        self.first_success(candidates.into_iter().map(|address| self.probe(address, key))).await
    }

    /// Waits until the Sentinels name another master than the one at `address`.
    pub(crate) async fn wait_for_failover(&self, address: &ServerAddress) {
        let Topology::Sentinel(sentinels) = &self.topology else {
            return std::future::pending().await;
        };
        let mut last_asked = None;
        loop {
            time::sleep(SENTINEL_POLL).await;
            // Keeping to one Sentinel avoids switching back and forth between two that disagree.
            let answer = match last_asked.take() {
                Some(sentinel) => self.ask_sentinel(sentinel, sentinels).await,
                None => self.find_master(sentinels).await,
            };
            match answer {
                Ok((master, _)) if master != *address => return,
                Ok((_, sentinel)) => last_asked = Some(sentinel),
                Err(_) => {}
            }
        }
    }

    /// Returns the master's address, and the Sentinel that gave it first.
    async fn find_master(
        &self,
        sentinels: &Sentinels,
    ) -> Result<(ServerAddress, &ServerAddress), Fault> {
        self.first_success(self.seeds.iter().map(|seed| self.ask_sentinel(seed, sentinels))).await
    }

    async fn ask_sentinel<'a>(
        &self,
        sentinel: &'a ServerAddress,
        Sentinels { master_name, login }: &Sentinels,
    ) -> Result<(ServerAddress, &'a ServerAddress), Fault> {
        let connection = self.pool.get(sentinel, login).await.map_err(Fault::at_sentinel)?;
        let command = cmd("SENTINEL").arg("get-master-addr-by-name").arg(master_name).take();
        let master = self.query(&connection, &command).await.map_err(Fault::at_sentinel)?;
        let Some((host, port)) = master else {
            let what = format!("is a Sentinel that knows no master named {master_name:?}");
            return Err(Fault::new(FaultKind::Misconfigured, sentinel, what));
        };
        Ok((ServerAddress::Tcp(host, port), sentinel))
    }

    /// Runs the probe script on `key`, following redirects from `address`.
    async fn probe(&self, mut address: ServerAddress, key: &str) -> Result<Arc<Connection>, Fault> {
        // A second key exposes a Cluster that was taken for a single server, which refuses it.
        let keys = [key.to_owned(), format!("{key}2")];
        let keys = &keys[..if self.is_cluster() { 1 } else { 2 }];
        // Decisions need the rights to both commands, and the first loads the script for the
        // second.
        let [by_source, by_hash] = [("EVAL", PROBE), ("EVALSHA", Script::new(PROBE).get_hash())]
            .map(|(name, script)| cmd(name).arg(script).arg(keys.len()).arg(keys).take());
        for _ in 0..MAX_REDIRECTS {
            let connection = self.connect(&address).await?;
            let run = |command| self.query::<()>(&connection, command);
            match run(&by_source).and_then(|()| run(&by_hash)).await {
                Ok(()) | Err(Fault { kind: FaultKind::Ask(_), .. }) => return Ok(connection),
                Err(Fault { kind: FaultKind::Moved(target), .. }) => address = self.learn(target),
                Err(fault) => return Err(fault),
            }
        }
        Err(Fault::new(FaultKind::Unavailable, &address, "keeps redirecting"))
    }

    /// Remembers a Cluster's node, so that it can be asked when the seeds are down.
    fn learn(&self, address: ServerAddress) -> ServerAddress {
        if let Topology::Cluster { learned, .. } = &self.topology {
            let mut learned = learned.lock();
            if !learned.contains(&address) && !self.seeds.contains(&address) {
                learned.insert(0, address.clone());
                learned.truncate(MAX_LEARNED_NODES);
            }
        }
        address
    }

    /// Runs the attempts at once. If all fail, a misconfiguration is the failure worth reporting.
    async fn first_success<T>(
        &self,
        attempts: impl Iterator<Item = impl Future<Output = Result<T, Fault>>>,
    ) -> Result<T, Fault> {
        let mut attempts: FuturesUnordered<_> = attempts.collect();
        let mut worst = Fault::timed_out(&self.seeds[0], self.pool.timeout);
        while let Some(result) = attempts.next().await {
            match result {
                Ok(found) => return Ok(found),
                Err(fault) if worst.kind != FaultKind::Misconfigured => worst = fault,
                Err(_) => {}
            }
        }
        Err(worst)
    }

    /// Runs a command within the timeout. A failure other than a redirect retires the connection.
    async fn query<T: FromRedisValue>(
        &self,
        to: &Arc<Connection>,
        command: &Cmd,
    ) -> Result<T, Fault> {
        let (mut redis, timeout) = (to.redis.clone(), self.pool.timeout);
        let fault = match time::timeout(timeout, command.query_async(&mut redis)).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => Fault::of(&error, &to.address, self.is_cluster()),
            Err(_) => Fault::timed_out(&to.address, timeout),
        };
        if !matches!(fault.kind, FaultKind::Moved(_) | FaultKind::Ask(_)) {
            self.pool.forget(to);
        }
        Err(fault)
    }

    fn is_cluster(&self) -> bool {
        matches!(self.topology, Topology::Cluster { .. })
    }
}
