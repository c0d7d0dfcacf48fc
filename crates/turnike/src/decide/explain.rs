//! Which rules win for a request, and why.

use std::net::IpAddr;

use http::Method;
use turnike_core::{Limit, engine::Charge};

use super::{Input, Ledger, Pipeline, Scope, select::Selection};
use crate::{Client, RequestHead, rules::KeyContext};

/// The rules that a request falls under.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The address that the request counts against.
    pub address: Option<IpAddr>,
    /// The verified caller.
    pub caller: Option<Client>,
    /// The request's tier, which is `*` for one that the rules do not mention.
    pub tier: String,
    /// Whether the address is on the allowlist, so that nothing else was looked at.
    pub is_allowed: bool,
    /// Whether the request is a CORS preflight.
    pub is_preflight: bool,
    /// The distinct variants of the request's method and path. The first is the one as sent.
    pub readings: Vec<PathReading>,
    /// The limits that the request would be charged to.
    pub limits: Vec<AppliedLimit>,
}

/// One way to read a request's method and path.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PathReading {
    /// The method in this variant.
    pub method: Method,
    /// The path in this variant.
    pub path: String,
    /// The winning route's place in [`Config::routes`](crate::Config::routes).
    pub route: Option<usize>,
    /// Whether this variant only adds its route's policies, as `/login` does for `/login.json`, and
    /// never brings back the global one.
    pub is_supplementary: bool,
}

/// A limit that a request would be charged to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AppliedLimit {
    /// The policy's name.
    pub policy: String,
    /// The limit.
    pub limit: Limit,
    /// The permits that the request takes.
    pub cost: u64,
}

impl Pipeline {
    pub(crate) fn explain(&self, head: &RequestHead<'_>) -> Explanation {
        let (rules, input) = (&self.rules.load(), Input::Request(head, Scope::default()));
        let (caller, mut selection, mut readings) = (&mut None, Selection::new(rules), Vec::new());
        let client = rules.identify(head, &self.hooks, caller);
        selection.add(
            &self.hooks,
            &input,
            Some(&KeyContext::new(head, &client)),
            &Ledger::default(),
        );
        selection.charges.sort_by_key(|charge| charge.tag);
        let limits = selection.charges.iter().map(|&Charge { tag, cost, .. }| {
            let bound = &rules.limits[tag];
            let policy = rules.policies[bound.policy].name.to_string();
            AppliedLimit { policy, limit: bound.limit.clone(), cost }
        });
        rules.table.each_match(head, |matched| {
            let reading = PathReading {
                method: matched.method.clone(),
                path: matched.path(),
                route: matched.route(),
                is_supplementary: matched.is_supplementary,
            };
            if !client.is_allowed && !readings.contains(&reading) {
                readings.push(reading);
            }
        });
        Explanation {
            address: client.address(),
            caller: client.caller.map(|caller| caller.to_client()),
            tier: rules.tiers.name(client.tiers.tier).to_owned(),
            is_allowed: client.is_allowed,
            is_preflight: head.is_preflight(),
            readings,
            limits: limits.collect(),
        }
    }
}
