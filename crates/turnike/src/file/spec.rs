//! The file's keys. Their comments are the descriptions that editors show from the schema.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use serde::{
    Deserialize, Deserializer,
    de::{
        self, IgnoredAny, MapAccess, SeqAccess,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};

use super::values::{Part, Rate, Status, TimeSpan};

/// The JSON Schema of the config file, for editors.
#[cfg(feature = "schema")]
pub fn schema() -> serde_json::Value {
    use schemars::{Schema, generate::SchemaSettings, transform::RecursiveTransform};
    use serde_json::Value;

    // TOML has no null: an optional key is left out.
    let without_null = RecursiveTransform(|schema: &mut Schema| {
        for key in ["type", "anyOf"] {
            if let Some(Value::Array(choices)) = schema.get_mut(key) {
                choices.retain(|choice| choice != "null" && choice["type"] != "null");
            }
        }
        schema.remove("format");
        if schema.get("default") == Some(&Value::Null) {
            schema.remove("default");
        }
    });
    let settings = SchemaSettings::draft07().with_transform(without_null);
    settings.into_generator().into_root_schema_for::<File>().to_value()
}

/// A list, or its one item alone.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct List<T>(pub(super) Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

#[cfg(feature = "schema")]
impl<T: schemars::JsonSchema> schemars::JsonSchema for List<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        format!("List of {}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let item = generator.subschema_for::<T>();
        schemars::json_schema!({ "anyOf": [item, { "type": "array", "items": item }] })
    }
}

/// Turnike's rate limits.
#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(title = "turnike.toml"))]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    /// How a client's address is found, and who is never limited.
    pub(super) clients: Clients,
    /// Each policy's limits, by name. `global` applies to every request, and `preflight` to CORS preflights in place of its rate limits.
    pub(super) policies: BTreeMap<String, List<Limit>>,
    /// Patterns such as "GET /orders/{id}" or "/api/{*rest}", and what applies there. The most specific one wins.
    pub(super) routes: BTreeMap<String, Route>,
    /// Who is in each tier, over their own: "caller:42", an attribute such as "org:123", or an address or range.
    pub(super) tiers: BTreeMap<String, List<String>>,
    /// What the client is told.
    pub(super) response: Response,
    /// Where usage is kept.
    pub(super) store: Store,
    /// The settings of the `turnike` binary. The library skips them.
    #[cfg_attr(feature = "schema", schemars(with = "Option<BTreeMap<String, serde_json::Value>>"))]
    #[serde(rename = "serve")]
    _serve: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct Clients {
    /// The addresses and CIDR ranges whose forwarded header is believed.
    pub(super) trusted_proxies: List<String>,
    /// The addresses and CIDR ranges that are never limited.
    pub(super) allow: List<String>,
    /// The one header in which trusted proxies name the client: "x-forwarded-for" (the default), "forwarded", or any that holds addresses.
    pub(super) forwarded_header: Option<String>,
    /// How many leading bits of an IPv6 address make one client (default 56).
    #[cfg_attr(feature = "schema", schemars(range(min = 1, max = 128)))]
    pub(super) ipv6_prefix: Option<u8>,
}

/// A limit: one of fixed, sliding, bucket, concurrency and unlimited, with its options.
#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = r#"a limit such as { sliding = "100/1m" }"#)]
pub(super) struct Limit {
    /// At most this many per window. A key's window opens with its first request.
    pub(super) fixed: Option<Rate>,
    /// At most this many in any span of the period's length.
    pub(super) sliding: Option<Rate>,
    /// A token bucket that starts full and refills at this rate.
    pub(super) bucket: Option<Rate>,
    /// At most this many at once.
    #[cfg_attr(feature = "schema", schemars(range(min = 1)))]
    pub(super) concurrency: Option<u64>,
    /// No limit. With `tier`, it frees one tier from the policy.
    pub(super) unlimited: bool,
    /// How finely a sliding window remembers (default 60).
    #[cfg_attr(feature = "schema", schemars(range(min = 1, max = 1000)))]
    pub(super) segments: Option<u32>,
    /// The most tokens that a bucket holds (default: the rate's count).
    #[cfg_attr(feature = "schema", schemars(range(min = 1)))]
    pub(super) capacity: Option<u64>,
    /// Who shares a budget: "caller" (the default), "ip", "everyone", "route", "attr:NAME", "header:NAME", "param:NAME" or "key:NAME". A list makes one combined key.
    pub(super) per: List<Part>,
    /// The one tier that the limit applies to. "*" is every tier that the policy does not name for the same `per`.
    pub(super) tier: Option<String>,
    /// Limits for different tiers that name the same counter share one count, so a caller who changes tier keeps its usage.
    pub(super) counter: Option<String>,
    /// How many permits may wait, per key, instead of being refused.
    pub(super) queue: u64,
    /// The order in which the queue is served (default "oldest-first").
    pub(super) order: Option<Order>,
    /// The longest time in the queue (default "60s").
    pub(super) max_wait: Option<TimeSpan>,
    /// The response statuses that get their permits back, such as [302] or ["5xx"].
    pub(super) refund_on: List<Status>,
    /// Count and report only, and refuse nothing.
    pub(super) shadow: bool,
    /// Charge the request's cost instead of 1.
    pub(super) weighted: bool,
    /// Count in this instance, even when Redis is configured.
    pub(super) local: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(super) enum Order {
    OldestFirst,
    NewestFirst,
}

/// A policy's name, a list of them, "exempt", or a table with more options.
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(untagged))]
pub(super) enum Route {
    Policies(List<String>),
    Table(RouteOptions),
}

#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct RouteOptions {
    /// A policy's name, or a list of them.
    pub(super) policy: List<String>,
    /// What a request costs under weighted limits (default 1).
    pub(super) cost: Option<u64>,
    /// Whether the global policy applies besides (default true).
    pub(super) global: Option<bool>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct Response {
    /// The quota headers to send (default ["x-ratelimit"]). [] sends none.
    pub(super) headers: Option<List<Headers>>,
    /// The status of a refusal (default 429).
    #[cfg_attr(feature = "schema", schemars(range(min = 400, max = 599)))]
    pub(super) status: Option<u16>,
    /// The `title` of a refusal's problem body, in any language.
    pub(super) title: Option<String>,
    /// The `detail` of a refusal's problem body, in any language.
    pub(super) detail: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(super) enum Headers {
    XRatelimit,
    Ietf,
}

#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(not(feature = "redis"), allow(dead_code, reason = "its keys are still known"))]
pub(super) struct Store {
    /// The most keys that each limit tracks in memory (default 1,000,000).
    #[cfg_attr(feature = "schema", schemars(range(min = 1)))]
    pub(super) max_keys: Option<usize>,
    /// While Redis is unavailable: "local" (the default) has each instance enforce the limits alone, "allow" admits everything, and "deny" answers 503.
    pub(super) on_error: Option<OnError>,
    /// The Redis that the instances share: "redis://[[user]:password@]host[:port][/database]", "rediss://..." for TLS, or "unix:///path". A list for a Cluster or Sentinels.
    pub(super) redis: Option<List<String>>,
    /// The environment variable that holds the URL, or several with spaces between.
    pub(super) redis_env: Option<String>,
    /// What every Redis key starts with (default "turnike").
    pub(super) prefix: Option<String>,
    /// The longest that a request waits for Redis (default "100ms").
    pub(super) timeout: Option<TimeSpan>,
    /// How long a dead instance's concurrency permits stay taken (default "10s").
    pub(super) lease: Option<TimeSpan>,
    /// The URLs are nodes of a Cluster.
    pub(super) cluster: bool,
    /// How many hash slots a Cluster's keys are spread over (default 16).
    #[cfg_attr(feature = "schema", schemars(range(min = 1, max = 256)))]
    pub(super) cluster_slots: Option<u16>,
    /// The URLs are Sentinels that watch the master of this name.
    pub(super) sentinel: Option<String>,
    /// The Sentinels' own ACL user.
    pub(super) sentinel_username: Option<String>,
    /// The Sentinels' own password.
    pub(super) sentinel_password: Option<String>,
    /// The environment variable that holds the Sentinels' own password.
    pub(super) sentinel_password_env: Option<String>,
    /// A PEM file of the certificate authorities to trust in place of the system's, relative to this file.
    pub(super) ca_file: Option<PathBuf>,
    /// A PEM file with the client certificate, relative to this file.
    pub(super) cert_file: Option<PathBuf>,
    /// A PEM file with the client certificate's private key, relative to this file.
    pub(super) key_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(super) enum OnError {
    Local,
    Allow,
    Deny,
}

/// An untagged enum would lose the place of a mistake.
impl<'de> Deserialize<'de> for Route {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Route;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(
                    r#"a policy's name, a list of them, "exempt" or { policy, cost, global }"#,
                )
            }

            fn visit_str<E: de::Error>(self, name: &str) -> Result<Route, E> {
                Ok(Route::Policies(List(vec![name.to_owned()])))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<Route, A::Error> {
                List::deserialize(SeqAccessDeserializer::new(names)).map(Route::Policies)
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Route, A::Error> {
                RouteOptions::deserialize(MapAccessDeserializer::new(table)).map(Route::Table)
            }
        }

        deserializer.deserialize_any(Visitor)
    }
}
