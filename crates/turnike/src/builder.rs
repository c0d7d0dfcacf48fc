//! Setting Turnike up in code.

use std::{borrow::Cow, collections::BTreeMap, fmt, sync::Arc};

use bytes::Bytes;
use http::Response;
use turnike_core::{Limit, ManualClock, OnError, clock::Clock, store::Store};

use crate::{
    Caller, Config, ConfigError, Headers, Rejection, RequestHead, Route, Turnike,
    config::{EXEMPT, GLOBAL},
};

type Identify = dyn for<'a> Fn(&RequestHead<'a>) -> Option<Caller<'a>> + Send + Sync;
type KeyOf = dyn for<'a> Fn(&RequestHead<'a>) -> Option<Cow<'a, str>> + Send + Sync;
type CostOf = dyn Fn(&RequestHead<'_>) -> Option<u64> + Send + Sync;
type OnRejected =
    dyn Fn(&RequestHead<'_>, &Rejection, Response<Bytes>) -> Response<Bytes> + Send + Sync;

/// The part of the set-up that is code, and so stays through reloads.
#[derive(Default)]
pub(crate) struct Hooks {
    pub(crate) identify: Option<Box<Identify>>,
    pub(crate) keys: BTreeMap<String, KeyHook>,
    pub(crate) cost: Option<Box<CostOf>>,
    pub(crate) on_rejected: Option<Box<OnRejected>>,
    pub(crate) exposes_decision: bool,
}

#[derive(Clone)]
pub(crate) struct KeyHook(pub(crate) Arc<KeyOf>);

/// Builds a [`Turnike`]. Nothing is checked until [`build`](Self::build), which reports every
/// mistake at once.
#[derive(Debug, Default)]
#[must_use]
pub struct Builder {
    pub(crate) config: Config,
    pub(crate) hooks: Hooks,
    pub(crate) clock: Clock,
    pub(crate) store: Option<Arc<dyn Store>>,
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
    pub fn policy(
        mut self,
        name: impl Into<String>,
        limits: impl IntoIterator<Item = Limit>,
    ) -> Self {
        self.config.policies.entry(name.into()).or_default().extend(limits);
        self
    }

    /// Applies a policy, an array of them or a [`Route`] to the requests that match `pattern`, such
    /// as `"POST /login"`, `"/orders/{id}"` or `"/api/{*rest}"`. The most specific route replaces
    /// wider ones.
    pub fn route(mut self, pattern: impl Into<String>, route: impl Into<Route>) -> Self {
        self.config.routes.push((pattern.into(), route.into()));
        self
    }

    /// Frees the requests that match `pattern` of all limits.
    pub fn exempt(self, pattern: impl Into<String>) -> Self {
        self.route(pattern, EXEMPT)
    }

    /// Puts callers in a tier, over their own: `"caller:42"`, an attribute such as `"org:123"`, or
    /// an address or range.
    pub fn tier(
        mut self,
        name: impl Into<String>,
        members: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.config
            .tiers
            .entry(name.into())
            .or_default()
            .extend(members.into_iter().map(Into::into));
        self
    }

    /// Believes the forwarded header when it comes from these addresses and CIDR ranges.
    pub fn trusted_proxies(mut self, ranges: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.config.clients.trusted_proxies.extend(ranges.into_iter().map(Into::into));
        self
    }

    /// Never limits clients at these addresses and CIDR ranges.
    pub fn allow(mut self, ranges: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.config.clients.allow.extend(ranges.into_iter().map(Into::into));
        self
    }

    /// The one header in which trusted proxies name the client (default `x-forwarded-for`):
    /// `forwarded`, or any that holds a list of addresses.
    pub fn forwarded_header(mut self, name: impl Into<String>) -> Self {
        self.config.clients.forwarded_header = name.into();
        self
    }

    /// How many leading bits of an IPv6 address make one client (default 64).
    pub fn ipv6_prefix(mut self, bits: u8) -> Self {
        self.config.clients.ipv6_prefix = bits;
        self
    }

    /// The quota headers to send (default [`Headers::XRateLimit`]). `[]` sends none.
    pub fn headers(mut self, styles: impl IntoIterator<Item = Headers>) -> Self {
        self.config.response.headers = styles.into_iter().collect();
        self
    }

    /// The status of a refusal (default 429).
    pub fn status(mut self, status: u16) -> Self {
        self.config.response.status = status;
        self
    }

    /// The `title` of a refusal's problem body, in any language.
    pub fn title(mut self, title: impl Into<String>) -> Self {
        self.config.response.title = Some(title.into());
        self
    }

    /// The `detail` of a refusal's problem body, in any language.
    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.config.response.detail = Some(detail.into());
        self
    }

    /// The most keys that each limit tracks in memory (default 1,000,000).
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.config.store.max_keys = max_keys;
        self
    }

    /// Counts in a store that several instances share.
    pub fn store(mut self, store: impl Store) -> Self {
        self.store = Some(Arc::new(store));
        self
    }

    /// What happens while the shared store is unavailable (default [`OnError::Local`]).
    pub fn on_error(mut self, on_error: OnError) -> Self {
        self.config.store.on_error = on_error;
        self
    }

    /// Counts in memory, whichever store was set.
    pub fn in_memory(mut self) -> Self {
        self.store = None;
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
    /// response to send.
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
        Turnike::start(self)
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").finish_non_exhaustive()
    }
}

impl fmt::Debug for KeyHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyHook")
    }
}
