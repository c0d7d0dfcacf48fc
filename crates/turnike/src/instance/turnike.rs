//! The [`Turnike`] handle: deciding requests with it, and reloading it.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize},
    },
};

use bytes::Bytes;
use http::Response;
use parking_lot::Mutex;

use super::store::OpenStore;
use crate::{
    Config, ConfigError, Rejection, RequestHead,
    decide::{Explanation, Input, Ledger, ObservedCharge, Pipeline, Scope, Verdict, WaitResult},
    error::SettingPath,
    observe::ReloadLog,
    rules::Rules,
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
pub struct Turnike(pub(crate) Arc<TurnikeState>);

/// What the clones of a [`Turnike`] share. The alignment keeps the reference count, which every
/// clone of a service writes, off the fields' cache lines.
#[derive(Debug)]
#[repr(align(128))]
pub(crate) struct TurnikeState {
    pub(crate) pipeline: Pipeline,
    pub(crate) store: OpenStore,
    /// The log of reloads. Its lock also lets only one reload run at a time.
    pub(crate) reloads: Mutex<ReloadLog>,
    pub(crate) uses: Uses,
    #[cfg(feature = "file")]
    pub(crate) source: Mutex<Option<FileSource>>,
    /// The watcher of the file, which stops when it is dropped.
    #[cfg(feature = "watch")]
    pub(crate) file_watcher: Mutex<Option<Box<dyn std::fmt::Debug + Send>>>,
}

/// What the program has made from a Turnike. Its layers skip the work that nothing needs.
#[derive(Debug, Default)]
pub(crate) struct Uses {
    /// How many different layers there are. With two, an inner one may refuse what an outer
    /// charged.
    pub(crate) layers: AtomicUsize,
    /// How often a layer has been made, cloned or put around a service. It tells whether a request
    /// may pass two layers, even equal ones, and stops counting once that is so.
    pub(crate) layer_uses: AtomicUsize,
    pub(crate) has_limiter: AtomicBool,
}

/// The file that the rules came from, and the changes that the program makes on top of it.
#[cfg(feature = "file")]
pub(crate) struct FileSource {
    pub(crate) document: crate::document::Document,
    pub(crate) edits: Vec<Box<Edit>>,
}

#[cfg(feature = "file")]
type Edit = dyn Fn(&mut Config) + Send + Sync;

#[cfg(feature = "file")]
impl std::fmt::Debug for FileSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.document.fmt(f)
    }
}

impl Turnike {
    /// Applies the global policy and the route table to a request, and counts and logs the result.
    pub fn decide(&self, head: &RequestHead<'_>) -> Verdict {
        self.0.pipeline.decide(
            &Input::Request(head, Scope::default()),
            &mut Ledger::default(),
            None,
        )
    }

    /// Decides as [`decide`](Self::decide) does, and tells `observe` of each charge beforehand.
    pub fn decide_observed(
        &self,
        head: &RequestHead<'_>,
        mut observe: impl FnMut(ObservedCharge),
    ) -> Verdict {
        let input = Input::Request(head, Scope::default());
        self.0.pipeline.decide(&input, &mut Ledger::default(), Some(&mut observe))
    }

    /// Finishes the decision of a request that has waited. If the rules changed meanwhile, it may
    /// have to wait again.
    pub fn resume(&self, head: &RequestHead<'_>, waited: WaitResult) -> Verdict {
        self.0.pipeline.resume(
            &Input::Request(head, Scope::default()),
            &mut Ledger::default(),
            waited,
        )
    }

    /// Selects the limits for a request as [`decide`](Self::decide) does, and charges nothing.
    pub fn explain(&self, head: &RequestHead<'_>) -> Explanation {
        self.0.pipeline.explain(head)
    }

    /// The response to a refused request: a gRPC or Connect error, or else the problem body, after
    /// the [`on_rejected`](crate::Builder::on_rejected) hook.
    pub fn respond(&self, head: &RequestHead<'_>, rejection: &Rejection) -> Response<Bytes> {
        let response = rejection.response_to(head);
        match &self.0.pipeline.hooks.on_rejected {
            Some(hook) => hook(head, rejection, response),
            None => response,
        }
    }

    /// Finds a policy, and keeps later reloads from removing it.
    pub(crate) fn pin(&self, name: &str) -> Result<Arc<str>, ConfigError> {
        let mut no_reload = None;
        loop {
            let rules = self.0.pipeline.rules.load();
            let policy = &rules.policies[rules.require_policy(name, &[], SettingPath::default)?];
            if no_reload.is_some() || policy.counters.is_used_by_code() {
                policy.counters.mark_used_by_code();
                return Ok(Arc::clone(&policy.name));
            }
            // A reload under way may drop the policy, so look again once that has ended.
            no_reload = Some(self.0.reloads.lock());
        }
    }

    /// A copy of the rules in force.
    pub fn config(&self) -> Config {
        self.0.pipeline.rules.load().config.clone()
    }

    /// Whether `peer` is one of the trusted proxies.
    pub fn trusts(&self, peer: IpAddr) -> bool {
        self.0.pipeline.rules.load().clients.is_trusted(peer.into())
    }

    /// The address that a request with these headers from `peer` is counted against: the client's
    /// behind trusted proxies, and for IPv6 its prefix.
    pub fn client_address(&self, peer: IpAddr, headers: &http::HeaderMap) -> IpAddr {
        let rules = self.0.pipeline.rules.load();
        rules.keys.network(rules.clients.origin(peer.into(), headers).address.into())
    }

    /// Replaces the rules while requests go on. On an error, which is also logged and counted, the
    /// running rules stay in force.
    ///
    /// A limit keeps its usage, waiters and held permits while its policy, tier (or counter),
    /// algorithm, period and `per` stay the same. Its other settings apply at once.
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

    pub(crate) fn try_reload(&self, mut config: Config) -> Result<(), ConfigError> {
        let Pipeline { engine, rules, hooks, .. } = &self.0.pipeline;
        let mut reloads = self.0.reloads.lock();
        let previous = rules.load_full();
        let store_problem = self.0.store.check_unchanged(&previous.config, &mut config);
        let next = Arc::new(Rules::compile(config, engine, hooks, Some(&previous), store_problem)?);
        engine.reconfigure(next.config.store.max_keys, next.config.store.on_error);
        next.activate();
        rules.store(Arc::clone(&next));
        engine.review(&previous.retired_by(&next));
        reloads.record(None, Ok(()));
        tracing::info!(target: "turnike", policies = next.config.policies.len(), routes = next.routes.len(), "the rules were reloaded");
        Ok(())
    }
}
