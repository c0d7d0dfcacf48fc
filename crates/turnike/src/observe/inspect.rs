//! Looking at and resetting one client's usage.

use std::collections::BTreeSet;

use smallvec::{SmallVec, smallvec};
use turnike_core::{
    Limit, Per, Usage,
    engine::Claim,
    key::{Key, Kind},
    store::StoreError,
};

use super::Client;
use crate::{
    Turnike,
    error::{did_you_mean, printable},
    rules::{BoundLimit, Rules},
    spelling::{self, Buffer},
};

/// A client's standing under one limit.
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
    /// The shared store did not answer.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The client was reset in this instance's memory, and the shared store did not answer.
    #[error(
        "the client was reset in this instance, but Redis was not reached ({0}); \
         reset it on each instance, and again when Redis is back"
    )]
    ResetHereOnly(StoreError),
}

/// One of a client's budgets.
struct Budget {
    limit: usize,
    route: Option<usize>,
    is_for_preflights: bool,
    key: Key,
}

impl Turnike {
    /// The limits of which `client` has used anything, or for which it is waiting. It charges
    /// nothing. A limit whose key combines the client with another value, such as a caller with a
    /// parameter, is left out; one that combines it with the route is not.
    pub async fn inspect(&self, client: &Client) -> Result<Vec<ClientUsage>, UsageError> {
        let rules = self.0.rules.load_full();
        Ok(self.usage_of(&rules, &counted_budgets(&rules, client)?).await?)
    }

    /// Forgets what `client` has used of the limits that [`inspect`](Self::inspect) shows, and
    /// returns what that was. Its waiters are served; its concurrency permits stay out.
    ///
    /// It reaches this instance's memory and the shared store. What other instances count on their
    /// own, under `local` limits or in an outage, must be reset on each.
    pub async fn reset(&self, client: &Client) -> Result<Vec<ClientUsage>, UsageError> {
        let rules = self.0.rules.load_full();
        let mut budgets = counted_budgets(&rules, client)?;
        budgets.retain(|budget| !rules.limits[budget.limit].counter.is_concurrency());
        let before = self.usage_of(&rules, &budgets).await;
        // In an outage too, when it is memory that refuses the client.
        budgets.iter().for_each(|budget| rules.limits[budget.limit].counter.reset(budget.key));
        let before = before.map_err(UsageError::ResetHereOnly)?;
        // A shared store answers this only after it has made the resets.
        self.usage_of(&rules, &budgets).await.map_err(UsageError::ResetHereOnly)?;
        Ok(before)
    }

    async fn usage_of(
        &self,
        rules: &Rules,
        budgets: &[Budget],
    ) -> Result<Vec<ClientUsage>, StoreError> {
        /// Few enough for one call to any store.
        const AT_ONCE: usize = 16;
        let mut found = Vec::new();
        for budgets in budgets.chunks(AT_ONCE) {
            let look = |(tag, it): (usize, &Budget)| {
                Claim::new(rules.limits[it.limit].counter.clone(), it.key, 0).tagged(tag)
            };
            let mut claims =
                self.0.engine.look(budgets.iter().enumerate().map(look).collect()).await?;
            claims.sort_by_key(Claim::tag);
            for (claim, budget) in claims.iter().zip(budgets) {
                let bound = &rules.limits[budget.limit];
                let in_use =
                    claim.usage().filter(|usage| usage.remaining < usage.limit || usage.queued > 0);
                found.extend(in_use.map(|usage| ClientUsage {
                    policy: rules.policies[bound.policy].name.to_string(),
                    limit: bound.limit.clone(),
                    route: budget.route.map(|route| rules.routes[route].name.clone()),
                    is_for_preflights: budget.is_for_preflights,
                    usage,
                }));
            }
        }
        Ok(found)
    }
}

/// Any mistyped kind of client reads as an attribute, which must not pass for an idle client.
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
        for route in routes.iter().copied().map(Some).chain([None]) {
            let Some(parts) = parts(rules, bound, route, client) else { continue };
            found.extend([false, true].map(|is_for_preflights| Budget {
                limit,
                route,
                is_for_preflights,
                key: rules.key_of(parts.clone(), is_for_preflights),
            }));
        }
    }
    found
}

/// The routes on which each policy may be charged.
fn routes_by_policy(rules: &Rules) -> Vec<Vec<usize>> {
    let mut routes = vec![Vec::new(); rules.policies.len()];
    for (index, route) in rules.routes.iter().enumerate() {
        route.policies.iter().for_each(|&policy| routes[policy].push(index));
    }
    for (index, (policy, routes)) in rules.policies.iter().zip(&mut routes).enumerate() {
        if [rules.global, rules.preflight].contains(&Some(index)) || policy.tally.is_used_by_code()
        {
            *routes = (0..rules.routes.len()).collect();
        }
        routes.dedup();
    }
    routes
}

/// The parts of the key that `client`'s requests have under this limit, if `client` alone settles it.
fn parts(
    rules: &Rules,
    bound: &BoundLimit,
    route: Option<usize>,
    client: &Client,
) -> Option<SmallVec<[Key; 4]>> {
    let (keys, per) = (&rules.keys, &bound.limit.per);
    let bytes = |bytes: &[u8]| keys.bytes(Kind::Text, bytes);
    let text = |text: &str| bytes(text.as_bytes());
    let is_common =
        per.iter().all(|part| *part == Per::Everyone || (*part == Per::Route && route.is_some()));
    match client {
        Client::Text(key) => {
            return (route.is_none() && rules.policies[bound.policy].tally.is_used_by_code())
                .then(|| smallvec![text(key)]);
        }
        _ if is_common != (*client == Client::Everyone) => return None,
        _ => {}
    }
    let part = |part: &Per| match (part, client, route) {
        (Per::Everyone, ..) => Some(Key::EVERYONE),
        (Per::Route, _, Some(route)) => Some(text(&rules.routes[route].name)),
        // Whatever a request lacks is counted by its address.
        (_, Client::Address(address), _) => Some(keys.address(*address)),
        (Per::Caller, Client::User(id), _) => Some(keys.bytes(Kind::User, id.as_bytes())),
        (Per::Caller, Client::ApiKey(id), _) => Some(keys.bytes(Kind::ApiKey, id.as_bytes())),
        (Per::Param(_), Client::Value(of, value), _) if of == part => {
            Some(bytes(spelling::value(value.to_lowercase().as_bytes(), &mut Buffer::new())))
        }
        (Per::Header(name), Client::Value(Per::Header(of), value), _)
            if of.eq_ignore_ascii_case(name) =>
        {
            Some(bytes(spelling::header(name, value.as_bytes(), &mut Buffer::new())))
        }
        (_, Client::Value(of, value), _) if of == part => Some(text(value)),
        _ => None,
    };
    per.iter().map(part).collect()
}
