//! Which server has a lane's keys: the one that was named, the one that the Sentinels name, or the
//! one that a Cluster's nodes redirect to.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, TryFutureExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, InfoDict, RedisConnectionInfo, cmd};
use tokio::{sync::OnceCell, time};
use tokio_util::sync::CancellationToken;

use super::{
    Address, Fault, Kind, Link,
    dial::{Dialer, Dialled, resolve},
};
use crate::{RedisSettings, SettingsError, script::probes, shortcut::Shortcuts};

/// The least that a step of connecting may take, however short the timeout of requests is.
const PATIENCE: Duration = Duration::from_secs(1);

/// A deposed master takes writes for seconds before it is told, so the Sentinels are asked instead.
const SENTINEL_POLL: Duration = Duration::from_millis(250);

/// How many of a Cluster's nodes are asked at once.
const CANDIDATES: usize = 3;
const MAX_REDIRECTS: usize = 4;
const MAX_LEARNED_NODES: usize = 64;

enum Layout {
    Single,
    Sentinel { master: String, dialer: Dialer },
    Cluster { learned: Mutex<Vec<Address>>, turn: AtomicUsize },
}

/// Shared by the lanes that connect at the same time.
type Attempt = Arc<OnceCell<Result<Arc<Link>, Fault>>>;

pub(crate) struct Servers {
    layout: Layout,
    /// The addresses in the settings, of which there is at least one.
    seeds: Vec<Address>,
    dialer: Dialer,
    links: Mutex<HashMap<Address, Attempt>>,
    patience: Duration,
    is_eviction_checked: AtomicBool,
}

impl Servers {
    pub(crate) fn new(settings: &RedisSettings) -> Result<Self, SettingsError> {
        let urls = settings.validate()?;
        let dialer = Dialer::new(settings, urls[0].is_tls)?;
        let layout = match &settings.sentinel {
            Some(master) => {
                let mut login = RedisConnectionInfo::default();
                if let Some(username) = &settings.sentinel_username {
                    login = login.set_username(username);
                }
                if let Some(password) = &settings.sentinel_password {
                    login = login.set_password(password);
                }
                Layout::Sentinel { master: master.clone(), dialer: dialer.with_login(login) }
            }
            None if settings.cluster => {
                Layout::Cluster { learned: Mutex::default(), turn: AtomicUsize::new(0) }
            }
            None => Layout::Single,
        };
        Ok(Self {
            layout,
            dialer: dialer.with_login(urls[0].login.clone()),
            seeds: urls.into_iter().map(|url| url.address).collect(),
            links: Mutex::default(),
            patience: settings.timeout.max(PATIENCE),
            is_eviction_checked: AtomicBool::new(false),
        })
    }

    pub(crate) fn is_cluster(&self) -> bool {
        matches!(self.layout, Layout::Cluster { .. })
    }

    pub(crate) fn first_address(&self) -> &Address {
        &self.seeds[0]
    }

    /// A link to the server that has the key `probe`, once it has shown that it can count.
    pub(crate) async fn locate(
        &self,
        probe: &str,
        hint: Option<Address>,
    ) -> Result<Arc<Link>, Fault> {
        let candidates = match &self.layout {
            Layout::Single => self.seeds.clone(),
            Layout::Sentinel { master, dialer } => vec![self.master(master, dialer).await?.0],
            Layout::Cluster { learned, turn } => {
                let known: Vec<_> = self.seeds.iter().chain(&*learned.lock()).cloned().collect();
                let skipped = turn.fetch_add(1, Relaxed) % known.len();
                let others = known.iter().cycle().skip(skipped).take(known.len().min(CANDIDATES));
                hint.into_iter().chain(others.cloned()).collect()
            }
        };
        self.first_success(candidates.into_iter().map(|address| self.probe(address, probe))).await
    }

    /// Ends when the Sentinels name another master than the one at `address`.
    pub(crate) async fn until_deposed(&self, address: &Address) {
        let Layout::Sentinel { master, dialer } = &self.layout else {
            return std::future::pending().await;
        };
        let mut informant = None;
        loop {
            time::sleep(SENTINEL_POLL).await;
            // Keeping to one Sentinel avoids following two that disagree in turn.
            let answer = match informant.take() {
                Some(sentinel) => self.ask_sentinel(sentinel, master, dialer).await,
                None => self.master(master, dialer).await,
            };
            match answer {
                Ok((named, _)) if named != *address => return,
                Ok((_, sentinel)) => informant = Some(sentinel),
                Err(_) => {}
            }
        }
    }

    /// The master's address, and the Sentinel that gave it.
    async fn master<'a>(
        &'a self,
        name: &str,
        dialer: &Dialer,
    ) -> Result<(Address, &'a Address), Fault> {
        self.first_success(
            self.seeds.iter().map(|sentinel| self.ask_sentinel(sentinel, name, dialer)),
        )
        .await
    }

    async fn ask_sentinel<'a>(
        &self,
        sentinel: &'a Address,
        name: &str,
        dialer: &Dialer,
    ) -> Result<(Address, &'a Address), Fault> {
        let link = self.link_by(dialer, sentinel).await.map_err(Fault::at_sentinel)?;
        let answer =
            self.query(&link, cmd("SENTINEL").arg("get-master-addr-by-name").arg(name)).await;
        match answer.map_err(Fault::at_sentinel)? {
            Some((host, port)) => Ok((Address::Tcp(host, port), sentinel)),
            None => Err(Fault::new(
                Kind::Mistake,
                sentinel,
                format_args!("is a Sentinel that knows no master named {name:?}"),
            )),
        }
    }

    async fn probe(&self, mut address: Address, key: &str) -> Result<Arc<Link>, Fault> {
        // A Cluster that is taken for a single server refuses two keys.
        let keys = [key.to_owned(), format!("{key}2")];
        let [by_source, by_hash] = probes(&keys[..if self.is_cluster() { 1 } else { 2 }]);
        for _ in 0..MAX_REDIRECTS {
            let link = self.link(&address).await?;
            let probed =
                self.query::<()>(&link, &by_source).and_then(|()| self.query(&link, &by_hash));
            match probed.await {
                Ok(()) | Err(Fault { kind: Kind::Ask(_), .. }) => return Ok(link),
                Err(Fault { kind: Kind::Moved(target), .. }) => address = self.learn(target),
                Err(fault) => return Err(fault),
            }
        }
        Err(Fault::new(Kind::Unavailable, &address, "keeps redirecting"))
    }

    fn learn(&self, address: Address) -> Address {
        if let Layout::Cluster { learned, .. } = &self.layout {
            let mut learned = learned.lock();
            if !learned.contains(&address) && !self.seeds.contains(&address) {
                learned.insert(0, address.clone());
                learned.truncate(MAX_LEARNED_NODES);
            }
        }
        address
    }

    /// Of the failures, a mistake is the one to tell.
    async fn first_success<T>(
        &self,
        attempts: impl Iterator<Item = impl Future<Output = Result<T, Fault>>>,
    ) -> Result<T, Fault> {
        let mut attempts: FuturesUnordered<_> = attempts.collect();
        let mut worst = Fault::silent(self.first_address(), self.patience);
        while let Some(result) = attempts.next().await {
            match result {
                Ok(found) => return Ok(found),
                Err(fault) if worst.kind != Kind::Mistake => worst = fault,
                Err(_) => {}
            }
        }
        Err(worst)
    }

    async fn query<T: FromRedisValue>(&self, link: &Arc<Link>, command: &Cmd) -> Result<T, Fault> {
        let answer =
            time::timeout(self.patience, command.query_async(&mut link.connection.clone())).await;
        let fault = match answer {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => Fault::of(&error, &link.address, self.is_cluster()),
            Err(_) => Fault::silent(&link.address, self.patience),
        };
        if !matches!(fault.kind, Kind::Moved(_) | Kind::Ask(_)) {
            self.forget(link);
        }
        Err(fault)
    }

    /// Makes the next link to that address a new one, since its name may lead elsewhere by now.
    pub(crate) fn forget(&self, link: &Arc<Link>) {
        let is_it = |attempt: &Attempt| matches!(attempt.get(), Some(Ok(known)) if Arc::ptr_eq(known, link));
        self.links.lock().retain(|_, attempt| !is_it(attempt));
    }

    pub(crate) async fn link(&self, address: &Address) -> Result<Arc<Link>, Fault> {
        self.link_by(&self.dialer, address).await
    }

    async fn link_by(&self, dialer: &Dialer, address: &Address) -> Result<Arc<Link>, Fault> {
        let attempt = {
            let mut links = self.links.lock();
            let is_alive = |result: &Result<Arc<Link>, _>| {
                result.as_ref().is_ok_and(|link| !link.closed.is_cancelled())
            };
            links.retain(|_, attempt| attempt.get().is_none_or(is_alive));
            Arc::clone(links.entry(address.clone()).or_default())
        };
        let open = || async {
            // The resolver has time limits of its own, and may need them to reach a second server.
            let (mut peers, closed) = (resolve(address).await?, CancellationToken::new());
            let dialled = time::timeout(self.patience, dialer.dial(address, &mut peers)).await;
            let (connection, driver) =
                dialled.map_err(|_| Fault::silent(address, self.patience))??;
            let (on_end, driven) =
                (closed.clone().drop_guard(), closed.clone().run_until_cancelled_owned(driver));
            tokio::spawn(async move {
                driven.await;
                drop(on_end);
            });
            Ok(Arc::new(Link {
                address: address.clone(),
                peers,
                connection,
                closed,
                shortcuts: Shortcuts::default(),
            }))
        };
        attempt.get_or_init(open).await.clone()
    }

    /// A connection of the calling runtime's own.
    pub(crate) async fn dial(
        &self,
        address: &Address,
        mut peers: Vec<SocketAddr>,
    ) -> Result<Dialled, Fault> {
        self.dialer.dial(address, &mut peers).await
    }

    /// Warns, once, of a server that drops counts when it is full. One that does not tell is let be.
    pub(crate) async fn check_eviction(&self, link: &Link) {
        if self.is_eviction_checked.swap(true, Relaxed) {
            return;
        }
        let mut connection = link.connection.clone();
        let Ok(info) = cmd("INFO").arg("memory").query_async::<InfoDict>(&mut connection).await
        else {
            return;
        };
        if let (Some(1..), Some(policy)) =
            (info.get::<u64>("maxmemory"), info.get::<String>("maxmemory_policy"))
            && policy != "noeviction"
        {
            let address = &link.address;
            tracing::warn!(
                target: "turnike",
                "Redis at {address} has maxmemory-policy {policy}, so it forgets counts when it is full: set noeviction"
            );
        }
    }
}
