//! Checking routes against the policies that they name.

use std::sync::Arc;

use hashbrown::HashSet;
use smallvec::SmallVec;

use super::{BoundLimit, Part, Rules, policies::is_trial};
use crate::{
    Route,
    config::EXEMPT,
    error::{At, Problem, did_you_mean},
    routes::{Pattern, RouteTable},
};

#[derive(Debug)]
pub(crate) struct BoundRoute {
    /// The method, if any, and the path.
    pub(crate) name: String,
    pub(crate) path: Arc<str>,
    pub(crate) params: Vec<String>,
    pub(crate) policies: SmallVec<[usize; 2]>,
    pub(crate) cost: u64,
    pub(crate) pays_global: bool,
    pub(crate) is_exempt: bool,
    /// Whether it adds nothing but shadow limits.
    pub(crate) is_trial: bool,
}

pub(super) fn compile(rules: &Rules, problems: &mut Vec<Problem>) -> (Vec<BoundRoute>, RouteTable) {
    let (mut routes, mut table) = (Vec::<BoundRoute>::new(), RouteTable::default());
    // A limit that was left out for its own mistake would make the cost checks wrong.
    let limits_are_whole = problems.is_empty();
    for (text, route) in &rules.config.routes {
        let at = || At::section("routes").key(text);
        let named = route.policies.iter().filter(|name| !name.eq_ignore_ascii_case(EXEMPT));
        let policies = named
            .filter_map(|name| rules.require_policy(name, at).map_err(|it| problems.push(it)).ok());
        let policies: SmallVec<_> = policies.collect();
        if let Some(problem) = check_shape(route, at) {
            problems.push(problem);
        } else if limits_are_whole && policies.len() == route.policies.len() {
            problems.extend(
                route
                    .cost
                    .and_then(|cost| check_cost(rules, route, &policies, cost, at().key("cost"))),
            );
        }
        let Ok(pattern) = Pattern::parse(text, at).map_err(|problem| problems.push(problem)) else {
            continue;
        };
        let limits_of = |policy: &usize| rules.config.policies.get(&*rules.policies[*policy].name);
        let is_trial = !policies.is_empty()
            && policies.iter().all(|it| limits_of(it).is_some_and(|limits| is_trial(limits)));
        let weighs_global = || {
            route.global
                && rules
                    .global
                    .iter()
                    .filter_map(limits_of)
                    .flatten()
                    .any(|it| it.weighted && !it.shadow)
        };
        let is_trial = is_trial && !(route.cost.is_some() && weighs_global());
        if let Err(other) = table.insert(&pattern, routes.len(), is_trial) {
            let other = routes.get(other).map_or(text, |other| &other.name);
            let help = "keep one, with a list of policies; case, encoding, a trailing slash and parameter names do not set routes apart";
            problems.push(
                Problem::new(at(), format!("this route conflicts with {other:?}"))
                    .with_help(help.to_owned()),
            );
        }
        let Pattern { method, path, params } = pattern;
        routes.push(BoundRoute {
            name: method.map_or_else(|| path.clone(), |method| format!("{method} {path}")),
            path: path.into(),
            params,
            policies,
            cost: route.cost.unwrap_or(1),
            pays_global: route.global && !route.is_exempt(),
            is_exempt: route.is_exempt(),
            is_trial,
        });
    }
    if routes.len() == rules.config.routes.len() {
        check_params(&rules.limits, &routes, problems);
    }
    (routes, table)
}

fn check_shape(route: &Route, at: impl Fn() -> At) -> Option<Problem> {
    if route.is_exempt() && (route.policies.len() > 1 || route.cost.is_some()) {
        return Some(Problem::new(at(), "an exempt route has no policy and no cost"));
    }
    let is_free = route.policies.is_empty() && !route.global;
    is_free.then(|| {
        Problem::new(at(), "no policy applies to this route")
            .with_help(r#"to free it of limits, write "exempt""#.to_owned())
    })
}

fn check_cost(
    rules: &Rules,
    route: &Route,
    policies: &[usize],
    cost: u64,
    at: At,
) -> Option<Problem> {
    let global = rules.global.filter(|_| route.global);
    let policies: Vec<_> =
        policies.iter().copied().chain(global).map(|policy| &rules.policies[policy]).collect();
    if !policies
        .iter()
        .flat_map(|policy| &rules.limits[policy.limits.clone()])
        .any(|it| it.limit.weighted)
    {
        let help = "mark the limit that should be charged this cost as weighted";
        return Some(
            Problem::new(at, "no limit on this route is weighted, so the cost would be ignored")
                .with_help(help.to_owned()),
        );
    }
    // A cost that only some tiers can afford is a way to reserve a route for them.
    let affordable = |tier| {
        let limits = policies
            .iter()
            .flat_map(|policy| &policy.choice(tier).limits)
            .map(|&index| &rules.limits[index]);
        limits
            .filter(|it| it.limit.weighted && !it.limit.shadow)
            .map(|it| it.terms.rule().capacity)
            .min()
            .unwrap_or(u64::MAX)
    };
    let most = policies.iter().flat_map(|policy| policy.tiers()).map(affordable).max()?;
    (cost > most).then(|| {
        Problem::new(
            at,
            format!("a cost of {cost} could never pass: a limit on this route holds only {most}"),
        )
    })
}

/// A misspelt parameter would be missing from every request, and so count by address.
fn check_params(limits: &[BoundLimit], routes: &[BoundRoute], problems: &mut Vec<Problem>) {
    let known: HashSet<_> =
        routes.iter().flat_map(|route| &route.params).map(String::as_str).collect();
    for limit in limits {
        for part in &limit.parts {
            if let Part::Param(name) = part
                && !known.contains(name.as_str())
            {
                let help = did_you_mean(name, known.iter().copied())
                    .unwrap_or_else(|| format!("add a route with {{{name}}} in its pattern"));
                problems.push(
                    Problem::new(
                        limit.at.key("per"),
                        format!("no route has a parameter named {name:?}"),
                    )
                    .with_help(help),
                );
            }
        }
    }
}
