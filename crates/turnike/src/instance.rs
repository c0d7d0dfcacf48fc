//! A running rate limiter, and reloading it.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use turnike_core::engine::{DEFAULT_MAX_KEYS, Engine, Options, check_max_keys};

use crate::{
    Builder, Config, ConfigError, PolicyLimiter, TurnikeLayer,
    builder::{Hooks, StoreChoice},
    error::At,
    observe::{ReloadLog, Watch},
    rules::{Context, Rules},
};

/// A set of rate limits for an HTTP API, and their counts. Clones share both.
///
/// The layer reads what authentication left, so it goes inside authentication. A
/// [`policy_layer`](Self::policy_layer) outside covers the requests that authentication turns away,
/// and CORS goes outside both so that browsers can read a refusal:
///
/// ```
/// # use axum::{Router, extract::Request, middleware::{Next, from_fn}, routing::get};
/// # use tower_http::cors::CorsLayer;
/// # use turnike::{Limit, MINUTE, Per, Turnike};
/// # let authenticate = from_fn(|request: Request, next: Next| next.run(request));
/// let turnike = Turnike::builder()
///     .global(Limit::sliding(100, MINUTE))
///     .policy("per-address", Limit::sliding(2000, MINUTE).per(Per::Ip))
///     .build()?;
/// let app: Router = Router::new()
///     .route("/", get("hello"))
///     .layer(turnike.layer())
///     .layer(authenticate)
///     .layer(turnike.policy_layer("per-address")?)
///     .layer(CorsLayer::permissive()); // the last runs first
/// # Ok::<(), turnike::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Turnike(pub(crate) Arc<Shared>);

#[derive(Debug)]
// Keeps the reference count, which every clone of a service writes, off the fields' cache lines.
#[repr(align(128))]
pub(crate) struct Shared {
    pub(crate) engine: Engine,
    pub(crate) rules: ArcSwap<Rules>,
    pub(crate) hooks: Hooks,
    pub(crate) watch: Watch,
    /// Also keeps reloads one at a time.
    pub(crate) reloads: Mutex<ReloadLog>,
    /// With more than one, a request may pass several, and they must tell each other of it.
    pub(crate) layers: AtomicUsize,
    #[cfg(feature = "redis")]
    pub(crate) redis: crate::redis::RedisInUse,
    #[cfg(feature = "file")]
    pub(crate) source: Mutex<Option<crate::file::Source>>,
    #[cfg(feature = "watch")]
    pub(crate) file_watcher: Mutex<Option<crate::file::WatcherGuard>>,
}

impl Turnike {
    /// Starts a set-up in code.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn start(builder: Builder) -> Result<Self, ConfigError> {
        let Builder { config, hooks, clock, store, .. } = builder;
        #[cfg(feature = "redis")]
        let mut config = config;
        #[cfg(feature = "redis")]
        let (redis, store, store_check) = crate::redis::RedisInUse::open(&mut config, store);
        #[cfg(not(feature = "redis"))]
        let store_check = Ok(());
        let store = if let StoreChoice::Given(store) = store { Some(store) } else { None };
        // A bad value is reported with the other mistakes, below.
        let max_keys = check_max_keys(config.store.max_keys)
            .map_or(DEFAULT_MAX_KEYS, |()| config.store.max_keys);
        let watch = Watch::new(&clock);
        let engine = Engine::new(Options {
            clock,
            max_keys,
            store,
            on_error: config.store.on_error,
            ..Options::default()
        });
        let context = Context { engine: &engine, hooks: &hooks, previous: None };
        let rules = with_check(Rules::compile(config, &context), store_check)?;
        watch.expect_callers(hooks.identify.is_some() || rules.tiers.expect_callers());
        let rules = ArcSwap::from_pointee(rules);
        Ok(Self(Arc::new(Shared {
            engine,
            rules,
            hooks,
            watch,
            reloads: Mutex::default(),
            layers: AtomicUsize::new(0),
            #[cfg(feature = "redis")]
            redis,
            #[cfg(feature = "file")]
            source: Mutex::new(builder.source),
            #[cfg(feature = "watch")]
            file_watcher: Mutex::default(),
        })))
    }

    /// The tower layer that applies the global policy and the route table.
    ///
    /// To cover several routers, call this for each. Layers that a request passes in turn charge
    /// each policy once and send one set of headers.
    pub fn layer(&self) -> TurnikeLayer {
        self.0.layers.fetch_add(1, Relaxed);
        TurnikeLayer::new(self.clone(), None)
    }

    /// A tower layer that applies one policy to all that it wraps, such as one route or the
    /// authentication layer. Allowed clients and exempt routes pass it too.
    pub fn policy_layer(&self, policy: &str) -> Result<TurnikeLayer, ConfigError> {
        let policy = self.pin(policy)?;
        self.0.layers.fetch_add(1, Relaxed);
        Ok(TurnikeLayer::new(self.clone(), Some(policy)))
    }

    /// One policy for a handler to use with a key of its own, such as an account name.
    pub fn limiter(&self, policy: &str) -> Result<PolicyLimiter, ConfigError> {
        Ok(PolicyLimiter::new(self.clone(), self.pin(policy)?))
    }

    /// Finds a policy, and keeps later reloads from removing it.
    fn pin(&self, name: &str) -> Result<Arc<str>, ConfigError> {
        let rules = self.0.rules.load();
        let policy = &rules.policies[rules.require_policy(name, At::default)?];
        if policy.tally.is_used_by_code() {
            return Ok(Arc::clone(&policy.name));
        }
        let _no_reload = self.0.reloads.lock();
        let rules = self.0.rules.load();
        let policy = &rules.policies[rules.require_policy(name, At::default)?];
        policy.tally.mark_used_by_code();
        Ok(Arc::clone(&policy.name))
    }

    /// A copy of the rules in force.
    pub fn config(&self) -> Config {
        self.0.rules.load().config.clone()
    }

    /// Whether `peer` is one of the trusted proxies.
    pub fn trusts(&self, peer: IpAddr) -> bool {
        self.0.rules.load().clients.is_trusted(peer.into())
    }

    /// The address that a request with these headers from `peer` is counted against: the client's
    /// behind trusted proxies, and for IPv6 its prefix.
    pub fn client_address(&self, peer: IpAddr, headers: &http::HeaderMap) -> IpAddr {
        let rules = self.0.rules.load();
        rules.keys.network(rules.clients.origin(peer.into(), headers).address.into())
    }

    /// Replaces the rules while requests go on. On an error, which is also logged and counted, the
    /// running rules stay in force.
    ///
    /// A limit keeps its usage, waiters and held permits while its policy, tier, algorithm, period
    /// and `per` stay the same. Its other settings apply at once.
    ///
    /// ```
    /// # use turnike::{Limit, MINUTE, Turnike};
    /// let turnike = Turnike::builder().global(Limit::fixed(3, MINUTE)).build()?;
    /// let mut config = turnike.config();
    /// config.policies.insert("global".into(), vec![Limit::fixed(5, MINUTE)]);
    /// turnike.reload(config)?;
    /// # Ok::<(), turnike::ConfigError>(())
    /// ```
    pub fn reload(&self, config: Config) -> Result<(), ConfigError> {
        self.try_reload(config).inspect_err(|error| self.report_failed_reload(error))
    }

    /// Logs and counts a reload that failed before it had a [`Config`] to offer.
    pub fn report_failed_reload(&self, error: &dyn std::fmt::Display) {
        self.0.reloads.lock().record(None, Err(error.to_string()));
        tracing::error!(target: "turnike", "the rules were not reloaded, and the running ones stay in force:\n{error}");
    }

    /// Logs and counts the reload of another file that the program reads, such as one of API keys.
    /// Its error stays in the [statistics](Self::statistics) until the same `name` succeeds.
    pub fn report_file_reload(&self, name: &str, outcome: Result<(), &dyn std::fmt::Display>) {
        self.0.reloads.lock().record(Some(name), outcome.map_err(ToString::to_string));
        match outcome {
            Ok(()) => tracing::info!(target: "turnike", name, "a file was reloaded"),
            Err(error) => {
                tracing::error!(target: "turnike", name, "a file was not reloaded, and its earlier content stays in force:\n{error}");
            }
        }
    }

    /// Gives the advice for the warning that requests carry credentials and nobody is identified,
    /// in place of that on the order of layers. Only the first call counts.
    pub fn advise_on_unidentified(&self, advice: &'static str) {
        self.0.watch.identity_advice.get_or_init(|| advice);
    }

    pub(crate) fn try_reload(&self, config: Config) -> Result<(), ConfigError> {
        let Shared { engine, rules, hooks, reloads, .. } = &*self.0;
        let mut reloads = reloads.lock();
        let previous = rules.load_full();
        #[cfg(feature = "redis")]
        let mut config = config;
        #[cfg(feature = "redis")]
        let store_check = self.0.redis.check_unchanged(&previous.config, &mut config);
        #[cfg(not(feature = "redis"))]
        let store_check = Ok(());
        let context = Context { engine, hooks, previous: Some(&previous) };
        let next = Arc::new(with_check(Rules::compile(config, &context), store_check)?);
        engine.reconfigure(next.config.store.max_keys, next.config.store.on_error);
        next.activate();
        rules.store(Arc::clone(&next));
        engine.review(&previous.retired_by(&next));
        reloads.record(None, Ok(()));
        tracing::info!(target: "turnike", policies = next.config.policies.len(), routes = next.routes.len(), "the rules were reloaded");
        Ok(())
    }
}

/// The rules, or their mistakes together with the store's.
fn with_check(
    rules: Result<Rules, ConfigError>,
    store_check: Result<(), ConfigError>,
) -> Result<Rules, ConfigError> {
    match (rules, store_check) {
        (Err(rules), Err(store)) => Err(rules.and(store)),
        (rules, store_check) => store_check.and(rules),
    }
}
