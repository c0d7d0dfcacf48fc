//! A [`Config`], checked and laid out for deciding requests.

mod policies;
mod routes;
mod tiers;

use hashbrown::HashMap;
use smallvec::SmallVec;
use turnike_core::{
    engine::{Counter, Engine, check_max_keys},
    key::{Key, KeyMaker},
};

pub(crate) use self::{
    policies::{BoundLimit, Part, Policy, Who},
    routes::BoundRoute,
    tiers::{Placement, Tier, Tiers},
};
use crate::{
    builder::Hooks,
    client::ClientRules,
    config::{Config, EXEMPT, GLOBAL, PREFLIGHT},
    decide::Plans,
    error::{At, ConfigError, Problem, did_you_mean},
    response::Wording,
    routes::RouteTable,
};

/// The rules in force. A reload replaces them whole, and carries their counters over.
#[derive(Debug)]
pub(crate) struct Rules {
    pub(crate) config: Config,
    pub(crate) clients: ClientRules,
    pub(crate) keys: KeyMaker,
    pub(crate) tiers: Tiers,
    /// Sorted by name.
    pub(crate) policies: Vec<Policy>,
    /// A claim's tag is an index into these.
    pub(crate) limits: Vec<BoundLimit>,
    pub(crate) routes: Vec<BoundRoute>,
    pub(crate) table: RouteTable,
    pub(crate) plans: Plans,
    pub(crate) global: Option<usize>,
    pub(crate) preflight: Option<usize>,
    pub(crate) wording: Wording,
}

/// What compiling needs beside the config.
pub(crate) struct Context<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) hooks: &'a Hooks,
    pub(crate) previous: Option<&'a Rules>,
}

impl Rules {
    /// Changes nothing that is running: the counters get their new terms from [`Self::activate`].
    pub(crate) fn compile(config: Config, context: &Context<'_>) -> Result<Self, ConfigError> {
        let mut problems = Vec::new();
        let clients = ClientRules::new(&config.clients, &mut problems);
        let tiers = Tiers::new(&config, &mut problems);
        let (policies, limits) = policies::compile(&config, &tiers, context, &mut problems);
        let mut rules = Self {
            clients,
            keys: context.engine.keys().with_ipv6_prefix(config.clients.ipv6_prefix),
            tiers,
            global: position(&policies, GLOBAL),
            preflight: position(&policies, PREFLIGHT),
            policies,
            limits,
            routes: Vec::new(),
            table: RouteTable::default(),
            plans: Plans::default(),
            wording: Wording::new(&config.response, &mut problems),
            config,
        };
        (rules.routes, rules.table) = routes::compile(&rules, &mut problems);
        rules.plans = Plans::new(&rules.routes, rules.tiers.count());
        if let Err(error) = check_max_keys(rules.config.store.max_keys) {
            problems.push(Problem::new(At::section("store").key("max_keys"), error.to_string()));
        }
        for policy in context.previous.iter().flat_map(|previous| &previous.policies) {
            if policy.tally.is_used_by_code() && rules.policy(&policy.name).is_none() {
                let message =
                    format!("the policy {:?} is missing, and the program uses it", policy.name);
                problems.push(
                    Problem::new(At::section("policies"), message)
                        .with_help("keep it; to lift it, make it unlimited".to_owned()),
                );
            }
        }
        if problems.is_empty() { Ok(rules) } else { Err(ConfigError { problems }) }
    }

    /// Gives the counters that were carried over their new terms.
    pub(crate) fn activate(&self) {
        self.limits.iter().for_each(|limit| limit.counter.set_terms(limit.terms));
    }

    /// The counters of `self` that `next` does not carry over.
    pub(crate) fn retired_by(&self, next: &Self) -> Vec<Counter> {
        let kept = next.counters();
        let retired =
            self.limits.iter().filter(|limit| !kept.contains_key(limit.identity.as_str()));
        retired.map(|limit| limit.counter.clone()).collect()
    }

    fn counters(&self) -> HashMap<&str, &Counter> {
        self.limits.iter().map(|limit| (limit.identity.as_str(), &limit.counter)).collect()
    }

    /// The key that these parts of a limit's `per` make.
    pub(crate) fn key_of(&self, mut parts: SmallVec<[Key; 4]>, is_for_preflights: bool) -> Key {
        // One more part, which no limit has beside others, sets the preflights' budget apart.
        parts.extend(is_for_preflights.then_some(Key::EVERYONE));
        if let [only] = *parts { only } else { self.keys.combine(&parts) }
    }

    pub(crate) fn policy(&self, name: &str) -> Option<usize> {
        position(&self.policies, name)
    }

    pub(crate) fn require_policy(&self, name: &str, at: impl Fn() -> At) -> Result<usize, Problem> {
        self.policy(name).ok_or_else(|| {
            let help = did_you_mean(
                name,
                [EXEMPT].into_iter().chain(self.policies.iter().map(|policy| &*policy.name)),
            );
            Problem::new(at(), format!("there is no policy named {name:?}")).with_help(help)
        })
    }
}

fn position(policies: &[Policy], name: &str) -> Option<usize> {
    policies.binary_search_by(|policy| (*policy.name).cmp(name)).ok()
}
