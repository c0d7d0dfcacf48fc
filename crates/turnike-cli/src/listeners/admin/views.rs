//! These views are the JSON of the admin API and `--json`. Their strings are unescaped user text.

use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use turnike::{Client, Config, Limit, Turnike, config::describe, observe};

use crate::instance::Instance;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ResetRequest {
    pub(crate) client: String,
}

/// This shows what a client has used, or had used before a reset.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct UsageView {
    pub(crate) client: String,
    pub(crate) limits: Vec<LimitUsageView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LimitUsageView {
    pub(crate) policy: String,
    pub(crate) description: String,
    /// The route is given only if the limit keeps a budget for each route.
    pub(crate) route: Option<String>,
    pub(crate) limit: u64,
    pub(crate) remaining: u64,
    pub(crate) reset_after_seconds: f64,
    pub(crate) queued: u64,
}

impl UsageView {
    pub(super) fn of(client: &Client, usages: Vec<observe::ClientUsage>) -> Self {
        let limits = usages.into_iter().map(|it| LimitUsageView {
            policy: it.policy,
            description: describe(&it.limit)
                + if it.is_for_preflights { ", for preflights" } else { "" },
            route: it.route,
            limit: it.usage.limit,
            remaining: it.usage.remaining,
            reset_after_seconds: it.usage.reset_after.as_secs_f64(),
            queued: it.usage.queued,
        });
        Self { client: client.to_string(), limits: limits.collect() }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct RulesView {
    pub(crate) policies: Vec<PolicyView>,
    pub(crate) routes: Vec<RouteView>,
    trusted_proxies: Vec<String>,
    allow: Vec<String>,
    tiers: Value,
}

#[derive(Debug, Serialize)]
pub(crate) struct PolicyView {
    pub(crate) name: String,
    pub(crate) limits: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct RouteView {
    pub(crate) pattern: String,
    pub(crate) exempt: bool,
    pub(crate) policies: Vec<String>,
    /// This says whether the global policy also applies.
    pub(crate) global: bool,
    pub(crate) cost: u64,
}

impl RulesView {
    pub(crate) fn of(config: &Config) -> Self {
        let policies = config.policies.iter().map(|(name, limits)| PolicyView {
            name: name.clone(),
            limits: limits.iter().map(describe).collect(),
        });
        let routes = config.routes.iter().map(|(pattern, route)| RouteView {
            pattern: pattern.clone(),
            exempt: route.is_exempt(),
            policies: if route.is_exempt() { Vec::new() } else { route.policies.clone() },
            global: route.global && !route.is_exempt(),
            cost: route.cost.unwrap_or(1),
        });
        Self {
            policies: policies.collect(),
            routes: routes.collect(),
            trusted_proxies: config.clients.trusted_proxies.clone(),
            allow: config.clients.allow.clone(),
            tiers: json!(config.tiers),
        }
    }
}

/// Returns totals since the start. The dashboard gets rates from the difference between two calls.
pub(super) fn statistics(instance: &Instance) -> Value {
    let statistics = instance.turnike.statistics();
    let policies = statistics.policies.iter().map(|policy| {
        let refusals = policy
            .refused
            .iter()
            .map(|it| json!({ "path": it.path, "method": it.method, "count": it.count }));
        json!({
            "name": policy.name,
            "admitted": policy.admitted,
            "refused": policy.refused_total(),
            "refusals": Value::from_iter(refusals),
        })
    });
    let limits = statistics.limits.iter().map(|it| {
        let Limit { shadow, .. } = it.limit;
        json!({
            "policy": it.policy,
            "label": it.label,
            "description": describe(&it.limit),
            "shadow": shadow,
            "admitted": it.stats.admitted,
            "refused": it.stats.refused,
            "shadow_refused": it.stats.shadow_refused,
            "waiting": it.stats.waiting,
            "in_use": it.stats.in_use,
            "tracked_keys": it.stats.tracked_keys,
            "overflowed": it.stats.overflowed,
        })
    });
    let reloads = &statistics.reloads;
    let waiting = reloads.waiting.iter();
    let waiting =
        waiting.map(|it| json!({ "file": it.path.to_string_lossy(), "reason": it.reason() }));
    let store = statistics.store.as_ref().map(|health| {
        json!({ "healthy": health.is_ok(), "error": health.as_ref().err().map(ToString::to_string) })
    });
    let serve = &instance.live.load().serve;
    let scheme = if serve.tls.is_some() { "https" } else { "http" };
    json!({
        "proxy_url": serve.upstream.as_ref().map(|_| format!("{scheme}://{}/", serve.address())),
        "version": env!("CARGO_PKG_VERSION"),
        "connections": instance.server.connections(),
        "policies": Value::from_iter(policies),
        "limits": Value::from_iter(limits),
        "reloads": {
            "succeeded": reloads.succeeded,
            "failed": reloads.failed,
            "last_error": reloads.last_error,
            "waiting": Value::from_iter(waiting),
        },
        "awaiting_restart": *instance.awaiting_restart.lock(),
        "store": store,
    })
}

pub(super) fn most_refused(turnike: &Turnike, count: usize) -> Value {
    let clients = turnike.most_refused(count).into_iter().map(|it| {
        json!({
            "client": it.client.to_string(),
            "resettable": it.is_resettable,
            "refusals": it.refusals,
            "policy": it.policy,
            "limit": it.limit,
            "last_refused": it.last_refused.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
        })
    });
    json!({ "clients": Value::from_iter(clients) })
}
