//! Checking policies, and binding their limits to counters.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hashbrown::HashMap;
use turnike_core::{
    Limit, MINUTE, Per,
    engine::{Counter, Engine, LimitConfig, identities},
};

use super::{
    BoundLimit, Hooks, KeySource, Policy, Rules, Tier,
    compiled::Plan,
    tiers::{NamedBy, OTHERS, Tiers, normal_name},
};
use crate::{
    config::{self, Config, EXEMPT, GLOBAL, PREFLIGHT},
    error::{Problem, SettingPath},
    response::IetfItem,
};

const PREFLIGHTS_PER_MINUTE: u64 = 600;

/// A limit of the policy that is being compiled.
struct PolicyEntry {
    limit: Limit,
    /// Its place in [`Rules::limits`], unless it is unlimited.
    index: Option<usize>,
}

struct Compiler<'a> {
    engine: &'a Engine,
    hooks: &'a Hooks,
    previous: Option<&'a Rules>,
    /// The counters of the previous rules, by identity.
    counters: HashMap<&'a str, &'a Counter>,
    limits: Vec<BoundLimit>,
    problems: &'a mut Vec<Problem>,
}

pub(super) fn compile(
    config: &Config,
    tiers: &Tiers,
    engine: &Engine,
    hooks: &Hooks,
    previous: Option<&Rules>,
    problems: &mut Vec<Problem>,
) -> (Vec<Policy>, Vec<BoundLimit>) {
    let mut preflight = config.policies.get(PREFLIGHT).cloned().unwrap_or_default();
    if is_shadow_only(&preflight) {
        preflight.push(Limit::sliding(PREFLIGHTS_PER_MINUTE, MINUTE).per(Per::Ip));
    }
    let mut all: BTreeMap<_, _> =
        config.policies.iter().map(|(name, limits)| (name.as_str(), limits)).collect();
    all.insert(PREFLIGHT, &preflight);
    check_names(config, problems);
    let limits = previous.iter().flat_map(|rules| &rules.limits);
    let counters = limits.map(|limit| (limit.identity.as_str(), &limit.counter)).collect();
    let mut compiler = Compiler { engine, hooks, previous, counters, limits: Vec::new(), problems };
    let policies = all
        .into_iter()
        .enumerate()
        .map(|(index, (name, limits))| compiler.policy(index, name, limits, tiers));
    (policies.collect(), compiler.limits)
}

/// Whether a policy with these limits counts as absent when enforced limits are chosen.
fn is_shadow_only(limits: &[Limit]) -> bool {
    limits.iter().all(|limit| limit.shadow)
}

fn check_names(config: &Config, problems: &mut Vec<Problem>) {
    let mut spellings: HashMap<_, _> =
        [GLOBAL, PREFLIGHT].map(|name| (name.to_owned(), name)).into();
    for (name, limits) in &config.policies {
        let first = *spellings.entry(name.to_lowercase()).or_insert(name);
        let (message, help) = if name.trim().is_empty() || name.contains(char::is_control) {
            ("a policy's name must be visible text".to_owned(), None)
        } else if name.eq_ignore_ascii_case(EXEMPT) {
            (
                "\"exempt\" is what a route says to be free of limits".to_owned(),
                Some("give the policy another name".to_owned()),
            )
        } else if first != name {
            (
                format!("this name differs from {first:?} only in case"),
                Some(format!("write {first:?}, or another name")),
            )
        } else if limits.is_empty() {
            (
                "a policy needs at least one limit".to_owned(),
                Some("to lift it, make it unlimited".to_owned()),
            )
        } else {
            continue;
        };
        problems.push(
            Problem::new(SettingPath::section("policies").key(name), message).with_help(help),
        );
    }
}

impl Compiler<'_> {
    fn policy(&mut self, policy: usize, name: &str, limits: &[Limit], tiers: &Tiers) -> Policy {
        let (at, start) = (SettingPath::section("policies").key(name), self.limits.len());
        let mut entries = Vec::new();
        let mut labels = HashMap::new();
        // This maps each named counter to the places in `self.limits` of the limits that share it.
        let mut counters = HashMap::<_, Vec<_>>::new();
        let is_shadow_only = is_shadow_only(limits);
        let (limits, is_chain) = (Vec::from_iter(limits.iter().map(normalised)), limits.len() > 1);
        let identities = identities(name, &limits);
        for (position, (limit, identity)) in limits.into_iter().zip(identities).enumerate() {
            let number = is_chain.then_some(position + 1);
            let at = if number.is_some() { at.index(position) } else { at.clone() };
            let sharers =
                limit.counter.as_ref().map(|name| counters.entry(name.clone()).or_default());
            let checked = self.check(&limit, sharers.as_deref().map_or(&[], Vec::as_slice), &at);
            let checked = checked.map_err(|problem| self.problems.push(problem));
            let mut index = None;
            if let Ok((Some(config), sources)) = checked {
                index = Some(self.limits.len());
                let owner = sharers.and_then(|sharers| {
                    sharers.extend(index);
                    self.limits.get(sharers[0])
                });
                let known = owner.map(|it| &it.counter).or(self.counters.get(&*identity).copied());
                self.limits.push(BoundLimit {
                    counter: known
                        .cloned()
                        .unwrap_or_else(|| self.engine.counter(&*identity, config)),
                    owns_counter: owner.is_none(),
                    label: unique(config::label(&limit, config.rule().algorithm), &mut labels)
                        .into(),
                    ietf: IetfItem::new(name, number, *config.rule()),
                    limit: limit.clone(),
                    config,
                    sources,
                    policy,
                    at,
                    identity,
                });
            }
            entries.push(PolicyEntry { limit, index });
        }
        self.problems.extend(uncovered_tiers(&entries, &at));
        let previous = self.previous.and_then(|rules| Some(&rules.policies[rules.policy(name)?]));
        let (named, others) = plans(&entries, tiers);
        let counters = previous.map(|policy| Arc::clone(&policy.counters)).unwrap_or_default();
        Policy {
            name: name.into(),
            limits: start..self.limits.len(),
            is_shadow_only,
            counters,
            named,
            others,
        }
    }

    fn check(
        &self,
        limit: &Limit,
        sharers: &[usize],
        at: &SettingPath,
    ) -> Result<(Option<LimitConfig>, Box<[KeySource]>), Problem> {
        let config = LimitConfig::of(limit).map_err(|error| {
            // A count and a period are written together, under the algorithm's name.
            let setting = match (error.setting(), limit.algorithm) {
                (Some("count" | "period"), Some(algorithm)) => Some(algorithm.name()),
                (setting, _) => setting,
            };
            Problem::new(
                setting.map_or_else(|| at.clone(), |setting| at.key(setting)),
                error.to_string(),
            )
        })?;
        if limit.tier.as_ref().is_some_and(String::is_empty) {
            return Err(Problem::new(at.key("tier"), "a tier needs a name"));
        }
        let is_status = |status: &u16| (100..=599).contains(status);
        if let Some(bad) = limit
            .refund_on
            .iter()
            .find(|it| it.0.is_empty() || ![it.0.start(), it.0.end()].into_iter().all(is_status))
        {
            let (first, last) = (bad.0.start(), bad.0.end());
            let given =
                if first == last { first.to_string() } else { format!("{first} to {last}") };
            return Err(Problem::new(
                at.key("refund_on"),
                format!("statuses run from 100 to 599, not {given}"),
            ));
        }
        if limit.counter.is_some() {
            check_shared_counter(limit, sharers.iter().map(|&index| &self.limits[index].limit))
                .map_err(|message| Problem::new(at.key("counter"), message))?;
        }
        let sources = limit.per.iter().map(|per| KeySource::new(per, self.hooks, at.key("per")));
        Ok((config, sources.collect::<Result<_, _>>()?))
    }
}

/// Checks a limit against the earlier ones that name its counter.
fn check_shared_counter<'a>(
    limit: &Limit,
    mut earlier: impl Iterator<Item = &'a Limit> + Clone,
) -> Result<(), &'static str> {
    let common = |limit: &Limit| {
        let mut limit = limit.clone().tier("").refund_on([0; 0]).capacity(0).segments(0);
        limit.count = 0;
        limit
    };
    // A request that pays two tiers is held to the stricter, so one of any two must be stricter in
    // both numbers.
    let capacity = |limit: &Limit| limit.capacity.unwrap_or(limit.count);
    let is_faster_and_smaller =
        |a: &Limit, b: &Limit| a.count > b.count && capacity(a) < capacity(b);
    if limit.tier.is_none() || earlier.clone().any(|other| other.tier == limit.tier) {
        Err("each limit on a counter needs a tier of its own")
    } else if earlier
        .clone()
        .any(|other| is_faster_and_smaller(limit, other) || is_faster_and_smaller(other, limit))
    {
        Err("of two buckets on one counter, the faster may not have the smaller capacity")
    } else if earlier.next().is_some_and(|first| common(first) != common(limit)) {
        Err(
            "limits on one counter may differ only in their count, capacity, segments and refund_on",
        )
    } else {
        Ok(())
    }
}

/// Gives a limit its canonical spelling, so that a respelt limit keeps its usage.
fn normalised(limit: &Limit) -> Limit {
    let lower = |per: &Per| match per {
        Per::Header(name) => Per::Header(name.trim().to_ascii_lowercase()),
        other => other.clone(),
    };
    let mut per: BTreeSet<_> = limit.per.iter().map(lower).collect();
    if per.is_empty() {
        per.insert(Per::Caller);
    } else if per.len() > 1 {
        per.remove(&Per::Everyone);
    }
    let mut limit = limit.clone().per(per);
    limit.tier = limit.tier.as_deref().map(normal_name);
    limit
}

fn unique(label: String, seen: &mut HashMap<String, usize>) -> String {
    let count = seen.entry(label.clone()).or_default();
    *count += 1;
    if *count == 1 { label } else { format!("{label} #{count}") }
}

/// Reports a policy that names tiers and has no `*`, which would leave every other tier without a
/// limit.
fn uncovered_tiers(entries: &[PolicyEntry], at: &SettingPath) -> Vec<Problem> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for limit in entries.iter().map(|entry| &entry.limit).filter(|limit| !limit.shadow) {
        groups.entry(&limit.per).or_default().extend(limit.tier.as_deref());
    }
    let uncovered =
        groups.into_iter().filter(|(_, tiers)| !tiers.is_empty() && !tiers.contains(&OTHERS));
    let problem = |(per, tiers): (&Vec<Per>, Vec<&str>)| {
        let per: Vec<_> = per.iter().map(Per::to_string).collect();
        let message = format!(
            "the limits per {} name the tier {:?}, and none covers the other tiers",
            per.join("+"),
            tiers[0]
        );
        Problem::new(at.clone(), message).with_help(
            r#"add a limit with the tier "*" and the same `per`; it may be unlimited"#.to_owned(),
        )
    };
    uncovered.map(problem).collect()
}

fn plans(entries: &[PolicyEntry], tiers: &Tiers) -> (Vec<(Tier, Plan)>, Plan) {
    let (mut by_tier, mut common) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for entry in entries {
        match entry.limit.tier.as_deref() {
            None | Some(OTHERS) => common.push(entry),
            Some(name) => by_tier.entry(tiers.named(name)).or_default().push(entry),
        }
    }
    let plan = |own: &[&PolicyEntry]| {
        // A shadow limit displaces only other shadow limits, so adding one never loosens anything.
        let displaces = |named: &Limit, other: &Limit| {
            named.per == other.per && (other.shadow || !named.shadow)
        };
        let stays = |entry: &&&PolicyEntry| {
            entry.limit.tier.is_none()
                || !own.iter().any(|named| displaces(&named.limit, &entry.limit))
        };
        let mut limits: Vec<_> =
            common.iter().filter(stays).chain(own).filter_map(|entry| entry.index).collect();
        limits.sort_unstable();
        let named_by =
            own.iter().map(|entry| NamedBy::limit(&entry.limit)).min().unwrap_or_default();
        Plan { limits, named_by }
    };
    (by_tier.iter().map(|(tier, own)| (*tier, plan(own))).collect(), plan(&[]))
}
