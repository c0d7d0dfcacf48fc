//! Which rules win for a request, and why.

use std::net::IpAddr;

use http::Method;
use turnike_core::Limit;

use super::{Scope, Selection, Subject};
use crate::{Client, RequestHead, Turnike};

/// The rules that a request falls under.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The address that the request counts against.
    pub address: Option<IpAddr>,
    /// The verified caller.
    pub caller: Option<Client>,
    /// Its tier; `*` for one that the rules do not mention.
    pub tier: String,
    /// Whether the address is on the allowlist, so that nothing else was looked at.
    pub is_allowed: bool,
    /// Whether it is a CORS preflight.
    pub is_preflight: bool,
    /// The distinct readings of its method and path, the one as sent first.
    pub readings: Vec<PathReading>,
    /// What it would be charged.
    pub limits: Vec<AppliedLimit>,
}

/// One way to read a request's method and path.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PathReading {
    /// The method, so read.
    pub method: Method,
    /// The path, so read.
    pub path: String,
    /// The winning route's place in [`Config::routes`](crate::Config::routes).
    pub route: Option<usize>,
    /// Whether it only adds its route's policies, as `/login` does for `/login.json`, and never
    /// brings back the global one.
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

impl Turnike {
    /// Selects the limits for a request as [`decide`](Self::decide) does, and charges nothing.
    pub fn explain(&self, head: &RequestHead<'_>) -> Explanation {
        let rules = self.0.rules.load();
        let subject = Subject::of(&rules, &self.0.hooks, head);
        let mut selection = Selection::new(&rules, &self.0.hooks, head, &subject, Scope::default());
        let mut readings = Vec::new();
        selection.gather(|reading| {
            let reading = PathReading {
                method: reading.method.clone(),
                path: reading.path(),
                route: reading.route(),
                is_supplementary: reading.is_supplementary,
            };
            if !readings.contains(&reading) {
                readings.push(reading);
            }
        });
        let limits = selection.wants.iter().zip(&selection.tags).map(|(want, &tag)| {
            let bound = &rules.limits[tag];
            AppliedLimit {
                policy: rules.policies[bound.policy].name.to_string(),
                limit: bound.limit.clone(),
                cost: want.cost,
            }
        });
        Explanation {
            address: subject.address(),
            caller: subject.identity(),
            tier: rules.tiers.name(subject.placement.tier).to_owned(),
            is_allowed: subject.is_allowed,
            is_preflight: selection.is_preflight,
            readings,
            limits: limits.collect(),
        }
    }
}
