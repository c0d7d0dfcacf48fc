//! Checking routes against the policies that they name.

use hashbrown::HashSet;
use smallvec::SmallVec;

use super::{BoundLimit, BoundRoute, Rules};
use crate::{
    Per, Route,
    config::EXEMPT,
    error::{Problem, SettingPath, did_you_mean},
    routes::{Pattern, RouteTable},
};

pub(super) fn compile(rules: &Rules, problems: &mut Vec<Problem>) -> (Vec<BoundRoute>, RouteTable) {
    let (mut routes, mut table) = (Vec::<BoundRoute>::new(), RouteTable::default());
    // A limit that was left out for its own mistake would make the cost checks wrong.
    let limits_are_whole = problems.is_empty();
    for (text, route) in &rules.config.routes {
        let at = || SettingPath::section("routes").key(text);
        let named = route.policies.iter().filter(|name| !name.eq_ignore_ascii_case(EXEMPT));
        let policies = named.filter_map(|name| {
            rules.require_policy(name, &[EXEMPT], at).map_err(|it| problems.push(it)).ok()
        });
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
        let is_shadow_only =
            !policies.is_empty() && policies.iter().all(|&it| rules.policies[it].is_shadow_only);
        let weighs_global = || {
            route.global
                && rules
                    .global
                    .iter()
                    .filter_map(limits_of)
                    .flatten()
                    .any(|it| it.weighted && !it.shadow)
        };
        let is_shadow_only = is_shadow_only && !(route.cost.is_some() && weighs_global());
        let name_of = |other: usize| routes.get(other).map_or(text, |other| &other.name).clone();
        problems.extend(
            add_route(&mut table, &pattern, routes.len(), is_shadow_only, name_of, at).err(),
        );
        let Pattern { method, path, params } = pattern;
        routes.push(BoundRoute {
            name: method.map_or_else(|| path.clone(), |method| format!("{method} {path}")),
            path: path.into(),
            params,
            policies,
            cost: route.cost.unwrap_or(1),
            pays_global: route.global && !route.is_exempt(),
            is_exempt: route.is_exempt(),
            is_shadow_only,
        });
    }
    if routes.len() == rules.config.routes.len() {
        check_params(&rules.limits, &routes, problems);
    }
    (routes, table)
}

/// Adds the route with the number `index` to `table`, unless another matches the same requests.
pub(crate) fn add_route(
    table: &mut RouteTable,
    pattern: &Pattern,
    index: usize,
    is_shadow_only: bool,
    name_of: impl Fn(usize) -> String,
    at: impl Fn() -> SettingPath,
) -> Result<(), Problem> {
    table.insert(pattern, index, is_shadow_only).map_err(|other| {
        let help = "keep one, with a list of policies; case, encoding, a trailing slash and parameter names do not set routes apart";
        Problem::new(at(), format!("this route conflicts with {:?}", name_of(other))).with_help(help.to_owned())
    })
}

fn check_shape(route: &Route, at: impl Fn() -> SettingPath) -> Option<Problem> {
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
    at: SettingPath,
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
            .flat_map(|policy| &policy.plan(tier).limits)
            .map(|&index| &rules.limits[index]);
        limits
            .filter(|it| it.limit.weighted && !it.limit.shadow)
            .map(|it| it.config.rule().capacity)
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

/// Reports a `param:` key that no route has. It would be missing from every request, and so count
/// by address.
fn check_params(limits: &[BoundLimit], routes: &[BoundRoute], problems: &mut Vec<Problem>) {
    let known: HashSet<_> =
        routes.iter().flat_map(|route| &route.params).map(String::as_str).collect();
    for limit in limits {
        for per in &limit.limit.per {
            if let Per::Param(name) = per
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
