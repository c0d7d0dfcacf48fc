//! The rules as plain data. The builder and the file both produce it, and the same code checks it.

#[cfg(feature = "redis")]
pub(crate) mod redis;

use std::{collections::BTreeMap, fmt::Write, time::Duration};

use turnike_core::{
    Algorithm, DAY, Limit, OnError, Order, Per, engine::DEFAULT_MAX_KEYS, key::DEFAULT_IPV6_PREFIX,
};

/// The policy that applies to every request.
pub const GLOBAL: &str = "global";

/// The policy that CORS preflights pay in place of [`GLOBAL`].
pub const PREFLIGHT: &str = "preflight";

/// What a route names instead of a policy to be free of all limits.
pub const EXEMPT: &str = "exempt";

/// Everything that can be [reloaded](crate::Turnike::reload).
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// How a client's address is found, and who is never limited.
    pub clients: Clients,
    /// Each policy's limits, by name.
    pub policies: BTreeMap<String, Vec<Limit>>,
    /// Patterns such as `"GET /orders/{id}"`, and what applies there. Their order does not matter.
    pub routes: Vec<(String, Route)>,
    /// The members of each tier: `"caller:42"`, `"org:123"` for an attribute, or an address or
    /// range. This overrides a caller's own tier.
    pub tiers: BTreeMap<String, Vec<String>>,
    /// What the client is told.
    pub response: Response,
    /// Where usage is kept.
    pub store: Store,
}

/// How a client's address is found, and who is never limited.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Clients {
    /// The addresses and ranges whose forwarded header is believed.
    pub trusted_proxies: Vec<String>,
    /// The addresses and ranges that are never limited.
    pub allow: Vec<String>,
    /// The header in which trusted proxies name the client: `"forwarded"`, or any that holds a list
    /// of addresses.
    pub forwarded_header: String,
    /// How many leading bits of an IPv6 address make one client.
    pub ipv6_prefix: u8,
}

impl Default for Clients {
    fn default() -> Self {
        Self {
            trusted_proxies: Vec::new(),
            allow: Vec::new(),
            forwarded_header: "x-forwarded-for".into(),
            ipv6_prefix: DEFAULT_IPV6_PREFIX,
        }
    }
}

/// What applies to the requests that match a pattern. A policy's name or an array of names
/// converts into one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Route {
    /// The policies that apply. [`EXEMPT`] alone frees the route of all limits.
    pub policies: Vec<String>,
    /// What a request costs under weighted limits; `None` stands for 1.
    pub cost: Option<u64>,
    /// Whether the global policy applies too.
    pub global: bool,
}

impl Route {
    /// A route under these policies and the global one.
    pub fn new(policies: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { policies: policies.into_iter().map(Into::into).collect(), cost: None, global: true }
    }

    /// Sets what a request costs under weighted limits.
    pub fn cost(self, cost: u64) -> Self {
        Self { cost: Some(cost), ..self }
    }

    /// Leaves the global policy out.
    pub fn without_global(self) -> Self {
        Self { global: false, ..self }
    }

    /// Whether no limit applies.
    pub fn is_exempt(&self) -> bool {
        self.policies.iter().any(|policy| policy.eq_ignore_ascii_case(EXEMPT))
    }
}

/// Only the global policy applies.
impl Default for Route {
    fn default() -> Self {
        Self::new([""; 0])
    }
}

impl From<&str> for Route {
    fn from(policy: &str) -> Self {
        Self::new([policy])
    }
}

impl From<String> for Route {
    fn from(policy: String) -> Self {
        Self::new([policy])
    }
}

impl<const N: usize> From<[&str; N]> for Route {
    fn from(policies: [&str; N]) -> Self {
        Self::new(policies)
    }
}

/// A style of quota headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Headers {
    /// `X-RateLimit-Limit`, `-Remaining` and `-Reset`.
    XRateLimit,
    /// The IETF's `RateLimit` and `RateLimit-Policy` fields.
    Ietf,
}

/// What the client is told.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Response {
    /// The quota headers to send.
    pub headers: Vec<Headers>,
    /// The status of a refusal, from 400 to 599.
    pub status: u16,
    /// The problem body's `title`; `None` is an English text.
    pub title: Option<String>,
    /// The problem body's `detail`; `None` is an English text that fits the reason.
    pub detail: Option<String>,
}

impl Default for Response {
    fn default() -> Self {
        Self { headers: vec![Headers::XRateLimit], status: 429, title: None, detail: None }
    }
}

/// Where usage is kept.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Store {
    /// The most keys that one limit tracks in memory.
    pub max_keys: usize,
    /// What happens while a shared store is unavailable.
    pub on_error: OnError,
    /// The Redis that the instances share, if any. Changing it takes a restart.
    #[cfg(feature = "redis")]
    pub redis: redis::Redis,
}

impl Default for Store {
    fn default() -> Self {
        Self {
            max_keys: DEFAULT_MAX_KEYS,
            on_error: OnError::default(),
            #[cfg(feature = "redis")]
            redis: redis::Redis::default(),
        }
    }
}

/// A limit in a few words, for people: `fixed 5/15m per ip`.
pub fn describe(limit: &Limit) -> String {
    let mut text = match limit.algorithm {
        None => "unlimited".to_owned(),
        Some(Algorithm::Concurrency) => format!("concurrency {}", limit.count),
        Some(algorithm) => format!("{algorithm} {}/{}", limit.count, period(limit)),
    };
    text += &scope(limit);
    text.extend(limit.counter.iter().map(|name| format!(", counter {name}")));
    let numbers = [
        ("capacity", limit.capacity),
        ("segments", limit.segments.map(u64::from)),
        ("queue", Some(limit.queue).filter(|queue| *queue > 0)),
    ];
    for (name, number) in numbers.into_iter().filter_map(|(name, it)| Some((name, it?))) {
        let _ = write!(text, ", {name} {number}");
    }
    let flags = [
        (", newest first", limit.queue > 0 && limit.order == Order::NewestFirst),
        (", weighted", limit.weighted),
        (", refunds", !limit.refund_on.is_empty()),
        (", local", limit.local),
        (", shadow", limit.shadow),
    ];
    text.extend(flags.into_iter().filter_map(|(word, is_set)| is_set.then_some(word)));
    text
}

/// The part of a limit's description that no change to its numbers touches: `fixed 15m per ip`.
pub(crate) fn label(limit: &Limit, algorithm: Algorithm) -> String {
    match algorithm {
        Algorithm::Concurrency => format!("{algorithm}{}", scope(limit)),
        _ => format!("{algorithm} {}{}", period(limit), scope(limit)),
    }
}

fn period(limit: &Limit) -> String {
    // humantime would turn 31 days into a month and some hours, which no rate may say.
    let days = limit.period.as_secs() / DAY.as_secs();
    let rest = limit.period - Duration::from_secs(days * DAY.as_secs());
    let rest = (days == 0 || !rest.is_zero())
        .then(|| humantime::format_duration(rest).to_string().replace(' ', ""));
    (days > 0).then(|| format!("{days}d")).into_iter().chain(rest).collect()
}

fn scope(limit: &Limit) -> String {
    let parts: Vec<_> = limit.per.iter().map(Per::to_string).collect();
    let per = if parts.is_empty() { Per::Caller.to_string() } else { parts.join("+") };
    let tier = limit.tier.as_ref().map(|tier| format!(" for tier {tier}")).unwrap_or_default();
    if limit.algorithm.is_some() { format!(" per {per}{tier}") } else { tier }
}

#[cfg(test)]
mod tests {
    use turnike_core::{DAY, HOUR, Limit, MINUTE};

    #[test]
    fn a_period_is_described_as_the_file_would_have_it() {
        let described =
            [90 * MINUTE, 365 * DAY, 1000 * HOUR].map(|it| super::describe(&Limit::fixed(5, it)));
        assert_eq!(
            described,
            ["1h30m", "365d", "41d16h"].map(|it| format!("fixed 5/{it} per caller"))
        );
    }
}
