//! Turning a [`Config`] into [`Rules`], and moving from one set of rules to the next.

use std::sync::Arc;

use hashbrown::HashSet;
use turnike_core::engine::{Counter, Engine, check_max_keys};

use super::{Hooks, Rules, policies, routes, tiers::Tiers};
use crate::{
    config::{Config, GLOBAL, PREFLIGHT},
    error::{ConfigError, Problem, SettingPath},
    request::ClientRules,
    response::ResponseFormat,
    routes::RouteTable,
};

impl Rules {
    /// Checks `config`, and reports its mistakes together with the `known` one. This changes
    /// nothing that is running: the counters get their new configs from [`Self::activate`].
    pub(crate) fn compile(
        config: Config,
        engine: &Engine,
        hooks: &Hooks,
        previous: Option<&Self>,
        known: Option<Problem>,
    ) -> Result<Self, ConfigError> {
        let mut problems = Vec::new();
        let clients = ClientRules::new(&config.clients, &mut problems);
        let tiers = Tiers::new(&config, &mut problems);
        let (policies, limits) =
            policies::compile(&config, &tiers, engine, hooks, previous, &mut problems);
        let mut rules = Self {
            clients,
            keys: engine.keys().with_ipv6_prefix(config.clients.ipv6_prefix),
            tiers,
            global: None,
            preflight: None,
            policies,
            limits,
            routes: Vec::new(),
            table: RouteTable::default(),
            format: Arc::new(ResponseFormat::new(&config.response, &mut problems)),
            config,
        };
        (rules.global, rules.preflight) = (rules.policy(GLOBAL), rules.policy(PREFLIGHT));
        (rules.routes, rules.table) = routes::compile(&rules, &mut problems);
        if let Err(error) = check_max_keys(rules.config.store.max_keys) {
            problems.push(Problem::new(
                SettingPath::section("store").key("max_keys"),
                error.to_string(),
            ));
        }
        for policy in previous.iter().flat_map(|previous| &previous.policies) {
            if policy.counters.is_used_by_code() && rules.policy(&policy.name).is_none() {
                let message =
                    format!("the policy {:?} is missing, and the program uses it", policy.name);
                problems.push(
                    Problem::new(SettingPath::section("policies"), message)
                        .with_help("keep it; to lift it, make it unlimited".to_owned()),
                );
            }
        }
        problems.extend(known);
        if problems.is_empty() { Ok(rules) } else { Err(ConfigError { problems }) }
    }

    /// Gives the counters that were carried over their new configs.
    pub(crate) fn activate(&self) {
        let owners = self.limits.iter().filter(|limit| limit.owns_counter);
        owners.for_each(|limit| limit.counter.set_config(limit.config));
    }

    /// The counters that `next` does not carry over.
    pub(crate) fn retired_by(&self, next: &Self) -> Vec<Counter> {
        let kept: HashSet<_> = next.limits.iter().map(|limit| &limit.identity).collect();
        let retired = self.limits.iter().filter(|limit| !kept.contains(&limit.identity));
        retired.map(|limit| limit.counter.clone()).collect()
    }
}
