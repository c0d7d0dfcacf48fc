//! Looking at and resetting one client's usage.

use std::collections::BTreeSet;

use smallvec::SmallVec;
use turnike_core::{Limit, Per, Usage, engine::Engine, key::Key, store::StoreError};

use crate::{
    Client,
    error::{did_you_mean, printable},
    request::spelling::Buffer,
    rules::{BoundLimit, KeyValue, Policy, Rules},
};

/// A client's usage of one limit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientUsage {
    /// The policy's name.
    pub policy: String,
    /// The limit.
    pub limit: Limit,
    /// The route, if the limit keeps a budget for each.
    pub route: Option<String>,
    /// Whether this is the separate budget of the client's CORS preflights.
    pub is_for_preflights: bool,
    /// What is left.
    pub usage: Usage,
}

/// Why a client could not be inspected or reset.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UsageError {
    /// The client is a [value](Client::Value) that no limit counts by, at least not alone.
    #[error("no limit counts by {} alone; {help}", printable(&per.to_string()))]
    #[non_exhaustive]
    NotCounted {
        /// What the value was taken for.
        per: Per,
        /// The likely fix.
        help: String,
    },
    /// The shared store did not respond.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The client was reset in this instance's memory, but the shared store did not respond.
    #[error(
        "the client was reset in this instance, but Redis was not reached ({0}); \
         reset it on each instance, and again when Redis is back"
    )]
    ResetHereOnly(StoreError),
}

/// One of a client's budgets.
struct Budget {
    limit: usize,
    route: Option<String>,
    is_for_preflights: bool,
    key: Key,
}

pub(crate) async fn inspect(
    rules: &Rules,
    engine: &Engine,
    client: &Client,
) -> Result<Vec<ClientUsage>, UsageError> {
    Ok(usage_of(rules, engine, &counted_budgets(rules, client)?).await?)
}

pub(crate) async fn reset(
    rules: &Rules,
    engine: &Engine,
    client: &Client,
) -> Result<Vec<ClientUsage>, UsageError> {
    let mut budgets = counted_budgets(rules, client)?;
    budgets.retain(|budget| !rules.limits[budget.limit].counter.is_concurrency());
    let before = usage_of(rules, engine, &budgets).await;
    // The reset is made in an outage too, since it is then memory that refuses the client.
    budgets.iter().for_each(|budget| rules.limits[budget.limit].counter.reset(budget.key));
    let before = before.map_err(UsageError::ResetHereOnly)?;
    // A shared store responds to this only after it has made the resets.
    usage_of(rules, engine, &budgets).await.map_err(UsageError::ResetHereOnly)?;
    Ok(before)
}

async fn usage_of(
    rules: &Rules,
    engine: &Engine,
    budgets: &[Budget],
) -> Result<Vec<ClientUsage>, StoreError> {
    /// This many charges fit into one call to any store.
    const AT_ONCE: usize = 16;
    let mut found = Vec::new();
    // Tiers that share a counter have the same key there, which one call may not name twice.
    let may_go_together =
        |a: &Budget, b: &Budget| a.limit == b.limit || rules.limits[b.limit].owns_counter;
    for budgets in budgets.chunk_by(may_go_together).flat_map(|run| run.chunks(AT_ONCE)) {
        let mut charges =
            Vec::from_iter(budgets.iter().map(|it| rules.charge(it.limit, it.key, 0)));
        charges.iter_mut().enumerate().for_each(|(tag, charge)| charge.tag = tag);
        engine.inspect(&mut charges).await?;
        for (charge, budget) in charges.iter().zip(budgets) {
            let bound = &rules.limits[budget.limit];
            let in_use =
                charge.usage().filter(|usage| usage.remaining < usage.limit || usage.queued > 0);
            found.extend(in_use.map(|usage| ClientUsage {
                policy: rules.policies[bound.policy].name.to_string(),
                limit: bound.limit.clone(),
                route: budget.route.clone(),
                is_for_preflights: budget.is_for_preflights,
                usage,
            }));
        }
    }
    Ok(found)
}

/// The client's budgets. A value that no limit counts by is an error, because a mistyped kind of
/// client parses as an attribute and would look like an idle client.
fn counted_budgets(rules: &Rules, client: &Client) -> Result<Vec<Budget>, UsageError> {
    let found = budgets(rules, client);
    match client {
        Client::Value(per, _) if found.is_empty() => {
            Err(UsageError::NotCounted { per: per.clone(), help: help_for(rules, per) })
        }
        _ => Ok(found),
    }
}

fn help_for(rules: &Rules, given: &Per) -> String {
    let parts = || rules.limits.iter().flat_map(|bound| &bound.limit.per);
    if parts().any(|part| part == given) {
        return "a budget that combines it with another value cannot be named".to_owned();
    }
    let values: BTreeSet<_> = parts().map(Per::to_string).filter(|it| it.contains(':')).collect();
    let kind = match given {
        Per::Attr(name) => did_you_mean(name, ["user", "api-key", "caller", "ip", "text"]),
        _ => None,
    };
    kind.unwrap_or_else(|| match Vec::from_iter(values).join(", ") {
        none if none.is_empty() => "give an address, user:ID or api-key:ID".to_owned(),
        values => format!("the limits count by {}", printable(&values)),
    })
}

fn budgets(rules: &Rules, client: &Client) -> Vec<Budget> {
    if let Client::Caller(id) = client {
        return [Client::User(id.clone()), Client::ApiKey(id.clone())]
            .iter()
            .flat_map(|it| budgets(rules, it))
            .collect();
    }
    let (mut found, routes) = (Vec::new(), routes_by_policy(rules));
    for (limit, bound) in rules.limits.iter().enumerate() {
        let routes =
            if bound.limit.per.contains(&Per::Route) { &routes[bound.policy][..] } else { &[] };
        for route in routes.iter().map(Some).chain([None]) {
            let Some(parts) = parts(rules, bound, route.map(String::as_str), client) else {
                continue;
            };
            found.extend([false, true].map(|is_for_preflights| Budget {
                limit,
                route: route.cloned(),
                is_for_preflights,
                key: rules.key_of(parts.clone(), is_for_preflights),
            }));
        }
    }
    found
}

/// The names of the routes on which each policy may be charged, if it counts by route.
fn routes_by_policy(rules: &Rules) -> Vec<Vec<String>> {
    let routes_of = |(index, policy): (usize, &Policy)| {
        if !rules.limits[policy.limits.clone()].iter().any(|it| it.limit.per.contains(&Per::Route))
        {
            return Vec::new();
        }
        let is_anywhere = [rules.global, rules.preflight].contains(&Some(index))
            || policy.counters.is_used_by_code();
        let routes = rules.routes.iter().filter(|it| is_anywhere || it.policies.contains(&index));
        let mut of_router = policy.counters.router_patterns.read().clone();
        let names =
            Vec::from_iter(routes.map(|it| it.name.clone()).inspect(|it| _ = of_router.remove(it)));
        names.into_iter().chain(of_router).collect()
    };
    rules.policies.iter().enumerate().map(routes_of).collect()
}

/// The parts of the key that `client`'s requests have under this limit, if `client` alone
/// determines it.
fn parts(
    rules: &Rules,
    bound: &BoundLimit,
    route: Option<&str>,
    client: &Client,
) -> Option<SmallVec<[Key; 4]>> {
    if let Client::Text(key) = client {
        let is_used = route.is_none() && rules.policies[bound.policy].counters.is_used_by_code();
        return is_used.then(|| [KeyValue::Text(key.as_bytes()).key(&rules.keys)][..].into());
    }
    let (mut parts, mut is_common) = (SmallVec::new(), true);
    for source in &bound.sources {
        let buffer = &mut Buffer::new();
        let value = source.read_query(client, route, buffer)?;
        is_common &= matches!(value, KeyValue::Everyone | KeyValue::Route(_));
        parts.push(value.key(&rules.keys));
    }
    (is_common == (*client == Client::Everyone)).then_some(parts)
}
