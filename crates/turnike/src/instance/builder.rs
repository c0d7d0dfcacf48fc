//! Setting Turnike up in code.

use std::{borrow::Cow, sync::Arc};

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::Response;
use turnike_core::{
    Limit, ManualClock, OnError,
    clock::Clock,
    engine::{DEFAULT_MAX_KEYS, Engine, Options, check_max_keys},
    store::Store,
};

use super::{
    Turnike,
    store::{OpenStore, StoreChoice},
    turnike::TurnikeState,
};
use crate::{
    Caller, Config, ConfigError, Headers, Rejection, RequestHead, Route,
    config::{EXEMPT, GLOBAL},
    decide::Pipeline,
    observe::{EventLog, SetupWarnings},
    rules::{Hooks, KeyHook, Rules},
};

/// Builds a [`Turnike`]. Nothing is checked until [`build`](Self::build), which reports every
/// mistake at once.
#[derive(Debug, Default)]
#[must_use]
pub struct Builder {
    pub(crate) config: Config,
    pub(crate) hooks: Hooks,
    pub(crate) clock: Clock,
    pub(crate) store: StoreChoice,
    #[cfg(feature = "file")]
    pub(crate) source: Option<super::FileSource>,
}

impl Turnike {
    /// Starts a set-up in code.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl From<Config> for Builder {
    fn from(config: Config) -> Self {
        Self { config, ..Self::default() }
    }
}

impl Builder {
    /// Adds limits to the policy that applies to every request.
    pub fn global(self, limits: impl IntoIterator<Item = Limit>) -> Self {
        self.policy(GLOBAL, limits)
    }

    /// Adds limits to a named policy. A request is charged to all that apply to it, or to none.
    ///
    /// The policy named `preflight` replaces the default for CORS preflights, 600 a minute per
    /// address.
    pub fn policy(self, name: impl Into<String>, limits: impl IntoIterator<Item = Limit>) -> Self {
        let (name, limits) = (name.into(), Vec::from_iter(limits));
        self.edit(move |config| {
            config.policies.entry(name.clone()).or_default().extend_from_slice(&limits)
        })
    }

    /// Applies a policy, an array of them or a [`Route`] to the requests that match `pattern`, such
    /// as `"POST /login"`, `"/orders/{id}"` or `"/api/{*rest}"`. The most specific route replaces
    /// wider ones.
    pub fn route(self, pattern: impl Into<String>, route: impl Into<Route>) -> Self {
        let route = (pattern.into(), route.into());
        self.edit(move |config| config.routes.push(route.clone()))
    }

    /// Frees the requests that match `pattern` of all limits.
    pub fn exempt(self, pattern: impl Into<String>) -> Self {
        self.route(pattern, EXEMPT)
    }

    /// Puts callers in a tier, which overrides their own: `"caller:42"`, an attribute such as
    /// `"org:123"`, or an address or range.
    pub fn tier(
        self,
        name: impl Into<String>,
        members: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let (name, members) = (name.into(), strings(members));
        self.edit(move |config| {
            config.tiers.entry(name.clone()).or_default().extend_from_slice(&members)
        })
    }

    /// Believes the forwarded header when it comes from these addresses and CIDR ranges.
    pub fn trusted_proxies(self, ranges: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let ranges = strings(ranges);
        self.edit(move |config| config.clients.trusted_proxies.extend_from_slice(&ranges))
    }

    /// Never limits clients at these addresses and CIDR ranges.
    pub fn allow(self, ranges: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let ranges = strings(ranges);
        self.edit(move |config| config.clients.allow.extend_from_slice(&ranges))
    }

    /// The one header in which trusted proxies name the client (default `x-forwarded-for`):
    /// `forwarded`, or any that holds a list of addresses.
    pub fn forwarded_header(self, name: impl Into<String>) -> Self {
        let name = name.into();
        self.edit(move |config| config.clients.forwarded_header.clone_from(&name))
    }

    /// How many leading bits of an IPv6 address make one client (default 56).
    pub fn ipv6_prefix(self, bits: u8) -> Self {
        self.edit(move |config| config.clients.ipv6_prefix = bits)
    }

    /// The quota headers to send (default [`Headers::XRateLimit`]). `[]` sends none.
    pub fn headers(self, styles: impl IntoIterator<Item = Headers>) -> Self {
        let styles = Vec::from_iter(styles);
        self.edit(move |config| config.response.headers.clone_from(&styles))
    }

    /// The status of a refusal (default 429).
    pub fn status(self, status: u16) -> Self {
        self.edit(move |config| config.response.status = status)
    }

    /// The `title` of a refusal's problem body, in any language.
    pub fn title(self, title: impl Into<String>) -> Self {
        let title = title.into();
        self.edit(move |config| config.response.title = Some(title.clone()))
    }

    /// The `detail` of a refusal's problem body, in any language.
    pub fn detail(self, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        self.edit(move |config| config.response.detail = Some(detail.clone()))
    }

    /// The most keys that each limit tracks in memory (default 1,000,000).
    pub fn max_keys(self, max_keys: usize) -> Self {
        self.edit(move |config| config.store.max_keys = max_keys)
    }

    /// Counts in a store that several instances share.
    pub fn store(mut self, store: impl Store) -> Self {
        self.store = StoreChoice::Given(Arc::new(store));
        self
    }

    /// What happens while the shared store is unavailable (default [`OnError::Local`]).
    pub fn on_error(self, on_error: OnError) -> Self {
        self.edit(move |config| config.store.on_error = on_error)
    }

    /// Counts in memory, whichever store was set here or in the file, now and after reloads.
    pub fn in_memory(mut self) -> Self {
        self.store = StoreChoice::Memory;
        self
    }

    /// Runs on a manual clock. [`testing`](crate::testing) does this for you.
    pub fn clock(mut self, clock: ManualClock) -> Self {
        self.clock = clock.into();
        self
    }

    /// Tells who is calling, from what authentication left in the request. The layer therefore
    /// goes inside the authentication layer. Return only what has been verified: a client that can
    /// choose its identity can choose a fresh budget.
    ///
    /// ```
    /// # use turnike::{Caller, Turnike};
    /// #[derive(Clone)]
    /// struct User { id: String, plan: &'static str }
    ///
    /// Turnike::builder().identify(|req| {
    ///     req.extensions().get::<User>().map(|user| Caller::new(&user.id).tier(user.plan))
    /// })
    /// # .build().unwrap();
    /// ```
    pub fn identify(
        mut self,
        identify: impl for<'a> Fn(&RequestHead<'a>) -> Option<Caller<'a>> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.identify = Some(Box::new(identify));
        self
    }

    /// Registers a key closure for limits with [`Per::key(name)`](crate::Per::key). A request for
    /// which it returns `None` is counted by its address.
    ///
    /// ```
    /// # use turnike::{Limit, MINUTE, Per, Turnike};
    /// #[derive(Clone)]
    /// struct Tenant(String);
    ///
    /// Turnike::builder()
    ///     .key("tenant", |req| req.extensions().get::<Tenant>().map(|tenant| tenant.0.as_str().into()))
    ///     .global(Limit::sliding(1000, MINUTE).per(Per::key("tenant")))
    /// # .build().unwrap();
    /// ```
    pub fn key(
        mut self,
        name: impl Into<String>,
        key: impl for<'a> Fn(&RequestHead<'a>) -> Option<Cow<'a, str>> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.keys.insert(name.into(), KeyHook(Arc::new(key)));
        self
    }

    /// Works out what a request costs under [weighted](Limit::weighted) limits. `None` leaves the
    /// route's cost. For a cost that is known only afterwards, see
    /// [`Decision::settle`](crate::Decision::settle).
    pub fn cost(
        mut self,
        cost: impl Fn(&RequestHead<'_>) -> Option<u64> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.cost = Some(Box::new(cost));
        self
    }

    /// Sees each refused request with the response that is about to be sent, and returns the
    /// response to send. That includes a [`Rejection`] which a handler behind a layer returns, so
    /// once there is a [limiter](Turnike::limiter), the layer keeps a copy of each request's head.
    ///
    /// ```
    /// # use turnike::Turnike;
    /// Turnike::builder().on_rejected(|req, _rejection, mut response| {
    ///     if req.path().starts_with("/pages/") {
    ///         response.headers_mut().insert("content-type", "text/html".parse().unwrap());
    ///         *response.body_mut() = "<h1>Slow down</h1>".into();
    ///     }
    ///     response
    /// })
    /// # .build().unwrap();
    /// ```
    pub fn on_rejected(
        mut self,
        hook: impl Fn(&RequestHead<'_>, &Rejection, Response<Bytes>) -> Response<Bytes>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.hooks.on_rejected = Some(Box::new(hook));
        self
    }

    /// Gives handlers a [`Decision`](crate::Decision) in each request's extensions. It is off by
    /// default because it allocates.
    pub fn expose_decision(mut self) -> Self {
        self.hooks.exposes_decision = true;
        self
    }

    /// The rules so far, as plain data for [`Turnike::reload`].
    pub fn into_config(self) -> Config {
        self.config
    }

    /// Checks the set-up and starts counting.
    pub fn build(self) -> Result<Turnike, ConfigError> {
        #[cfg(feature = "file")]
        if let Some(document) = self.source.as_ref().map(|source| source.document.clone()) {
            return self.start().map_err(|error| document.locate(error));
        }
        self.start()
    }

    fn start(self) -> Result<Turnike, ConfigError> {
        let Self { mut config, hooks, clock, store, .. } = self;
        // A bad store or a bad `max_keys` is reported together with the mistakes in the rules.
        let (store, store_problem) = match OpenStore::open(&mut config, store) {
            Ok(store) => (store, None),
            Err(problem) => (OpenStore::default(), Some(problem)),
        };
        let (max_keys, on_error) = (config.store.max_keys, config.store.on_error);
        let max_keys = check_max_keys(max_keys).map_or(DEFAULT_MAX_KEYS, |()| max_keys);
        let (events, warnings) = (EventLog::new(&clock), SetupWarnings::default());
        let options = Options {
            clock,
            max_keys,
            store: store.shared.clone(),
            on_error,
            ..Options::default()
        };
        let engine = Engine::new(options);
        let rules = Rules::compile(config, &engine, &hooks, None, store_problem)?;
        warnings.expect_callers(hooks.identify.is_some() || rules.tiers.expect_callers());
        Ok(Turnike(Arc::new(TurnikeState {
            pipeline: Pipeline {
                engine,
                rules: ArcSwap::from_pointee(rules),
                hooks,
                events,
                warnings,
            },
            store,
            reloads: Default::default(),
            uses: Default::default(),
            #[cfg(feature = "file")]
            source: self.source.into(),
            #[cfg(feature = "watch")]
            file_watcher: Default::default(),
        })))
    }

    /// Changes the config. A change on top of a file is applied again when the file is reloaded.
    pub(crate) fn edit(mut self, edit: impl Fn(&mut Config) + Send + Sync + 'static) -> Self {
        edit(&mut self.config);
        #[cfg(feature = "file")]
        if let Some(source) = &mut self.source {
            source.edits.push(Box::new(edit));
        }
        self
    }
}

fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}
