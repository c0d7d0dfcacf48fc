//! Checking policies, and binding their limits to counters.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::{Arc, OnceLock},
};

use hashbrown::HashMap;
use http::HeaderName;
use turnike_core::{
    Limit, MINUTE, Per,
    engine::{Chain, Counter, LimitConfig, identities},
};

use super::{
    Context, Rules, Tier, Tiers,
    tiers::{NamedBy, OTHERS, normal_name},
};
use crate::{
    builder::KeyHook,
    client::header_name,
    config::{self, Config, EXEMPT, GLOBAL, PREFLIGHT},
    error::{At, Problem, did_you_mean},
    observe::Tally,
    response::IetfItem,
};

const PREFLIGHTS_PER_MINUTE: u64 = 600;

#[derive(Debug)]
pub(crate) struct Policy {
    pub(crate) name: Arc<str>,
    /// Its limits, in [`Rules::limits`].
    pub(crate) limits: Range<usize>,
    /// Outlives reloads.
    pub(crate) tally: Arc<Tally>,
    /// Sorted by tier.
    named: Vec<(Tier, Choice)>,
    others: Choice,
}

/// The limits of a policy that apply to one tier.
#[derive(Debug, Default)]
pub(crate) struct Choice {
    /// Indexes into [`Rules::limits`].
    pub(crate) limits: Vec<usize>,
    /// For handlers that use the policy directly.
    pub(crate) chain: OnceLock<Chain>,
    named_by: NamedBy,
}

#[derive(Debug)]
pub(crate) struct BoundLimit {
    /// With its `per` and `tier` in their normal spelling.
    pub(crate) limit: Limit,
    pub(crate) terms: LimitConfig,
    pub(crate) counter: Counter,
    pub(crate) parts: Box<[Part]>,
    pub(crate) policy: usize,
    pub(super) at: At,
    pub(super) identity: String,
    /// Unique in its policy, and kept through changes to its numbers.
    pub(crate) label: Arc<str>,
    pub(crate) ietf: IetfItem,
}

/// A [`Per`], ready for use.
#[derive(Debug)]
pub(crate) enum Part {
    Who(Who),
    Route,
    Attr(String),
    Header(HeaderName),
    Param(String),
    Key(KeyHook),
}

/// A [`Part`] that needs nothing of a request but who it is from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Who {
    Caller,
    Ip,
    Everyone,
}

impl Policy {
    #[inline]
    pub(crate) fn choice(&self, tier: Tier) -> &Choice {
        self.named
            .binary_search_by_key(&tier, |(named, _)| *named)
            .map_or(&self.others, |index| &self.named[index].1)
    }

    /// The choice for the first of a caller's several tiers that this policy names.
    pub(crate) fn choice_among(&self, tiers: impl Iterator<Item = Tier>) -> &Choice {
        tiers
            .map(|tier| self.choice(tier))
            .min_by_key(|choice| choice.named_by)
            .unwrap_or(&self.others)
    }

    /// A tier for each of its choices.
    pub(super) fn tiers(&self) -> impl Iterator<Item = Tier> {
        self.named.iter().map(|(tier, _)| *tier).chain([Tier::UNKNOWN])
    }
}

/// A valid limit of the policy in hand.
struct Entry {
    limit: Limit,
    /// Its place in [`Rules::limits`]; `None` if it is unlimited.
    index: Option<usize>,
}

struct Compiler<'a> {
    context: &'a Context<'a>,
    counters: HashMap<&'a str, &'a Counter>,

    limits: Vec<BoundLimit>,
    problems: &'a mut Vec<Problem>,
}

pub(super) fn compile(
    config: &Config,
    tiers: &Tiers,
    context: &Context<'_>,
    problems: &mut Vec<Problem>,
) -> (Vec<Policy>, Vec<BoundLimit>) {
    let mut preflight = config.policies.get(PREFLIGHT).cloned().unwrap_or_default();
    if is_trial(&preflight) {
        preflight.push(Limit::sliding(PREFLIGHTS_PER_MINUTE, MINUTE).per(Per::Ip));
    }
    let mut all: BTreeMap<_, _> =
        config.policies.iter().map(|(name, limits)| (name.as_str(), limits)).collect();
    all.insert(PREFLIGHT, &preflight);
    check_names(config, problems);
    let counters = context.previous.map(Rules::counters).unwrap_or_default();
    let mut compiler = Compiler { context, counters, limits: Vec::new(), problems };
    let policies = all
        .into_iter()
        .enumerate()
        .map(|(index, (name, limits))| compiler.policy(index, name, limits, tiers));
    (policies.collect(), compiler.limits)
}

/// Whether a policy with these limits counts as absent when enforced limits are chosen.
pub(super) fn is_trial(limits: &[Limit]) -> bool {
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
        problems.push(Problem::new(At::section("policies").key(name), message).with_help(help));
    }
}

impl Compiler<'_> {
    fn policy(&mut self, policy: usize, name: &str, limits: &[Limit], tiers: &Tiers) -> Policy {
        let (at, start) = (At::section("policies").key(name), self.limits.len());
        let mut entries = Vec::new();
        let mut labels = HashMap::new();
        let (limits, is_chain) = (Vec::from_iter(limits.iter().map(normalised)), limits.len() > 1);
        let identities = identities(name, &limits);
        for (position, (limit, identity)) in limits.into_iter().zip(identities).enumerate() {
            let number = is_chain.then_some(position + 1);
            let at = if number.is_some() { at.index(position) } else { at.clone() };
            let index = match self.check(&limit, &at) {
                Ok((Some(terms), parts)) => {
                    let counter =
                        self.counters.get(identity.as_str()).map(|&counter| counter.clone());
                    let counter = counter
                        .unwrap_or_else(|| self.context.engine.counter(identity.as_str(), terms));
                    let label = unique(config::label(&limit, terms.rule().algorithm), &mut labels);
                    let (limit, ietf) = (limit.clone(), IetfItem::new(name, number, terms.rule()));
                    self.limits.push(BoundLimit {
                        limit,
                        terms,
                        counter,
                        parts,
                        policy,
                        at,
                        identity,
                        label: label.into(),
                        ietf,
                    });
                    Some(self.limits.len() - 1)
                }
                Ok((None, _)) => None,
                Err(problem) => {
                    self.problems.push(problem);
                    None
                }
            };
            entries.push(Entry { limit, index });
        }
        self.problems.extend(uncovered_tiers(&entries, &at));
        let previous =
            self.context.previous.and_then(|rules| Some(&rules.policies[rules.policy(name)?]));
        let (named, others) = choices(&entries, tiers);
        let tally = previous.map(|policy| Arc::clone(&policy.tally)).unwrap_or_default();
        Policy { name: name.into(), limits: start..self.limits.len(), tally, named, others }
    }

    fn check(&self, limit: &Limit, at: &At) -> Result<(Option<LimitConfig>, Box<[Part]>), Problem> {
        let terms = LimitConfig::of(limit).map_err(|error| {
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
        Ok((
            terms,
            limit.per.iter().map(|per| self.part(per, at.key("per"))).collect::<Result<_, _>>()?,
        ))
    }

    fn part(&self, per: &Per, at: At) -> Result<Part, Problem> {
        Ok(match per {
            Per::Caller => Part::Who(Who::Caller),
            Per::Ip => Part::Who(Who::Ip),
            Per::Everyone => Part::Who(Who::Everyone),
            Per::Route => Part::Route,
            Per::Header(name) => Part::Header(header_name(name, at)?),
            Per::Attr(name) if !name.is_empty() => Part::Attr(name.clone()),
            Per::Param(name) if !name.is_empty() => Part::Param(name.clone()),
            Per::Key(name) => {
                Part::Key(self.context.hooks.keys.get(name).cloned().ok_or_else(|| {
                    let known = self.context.hooks.keys.keys().map(String::as_str);
                    let help = did_you_mean(name, known)
                        .unwrap_or_else(|| "register it with the builder's `key`".to_owned());
                    Problem::new(at, format!("there is no key closure named {name:?}"))
                        .with_help(help)
                })?)
            }
            _ => return Err(Problem::new(at, format!("\"{per}\" needs a name after the colon"))),
        })
    }
}

/// One spelling for limits that mean the same, so that a respelt limit keeps its usage.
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

/// A policy that names tiers and has no `*` would leave every other tier without a limit.
fn uncovered_tiers(entries: &[Entry], at: &At) -> Vec<Problem> {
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

fn choices(entries: &[Entry], tiers: &Tiers) -> (Vec<(Tier, Choice)>, Choice) {
    let (mut by_tier, mut common) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for entry in entries {
        match entry.limit.tier.as_deref() {
            None | Some(OTHERS) => common.push(entry),
            Some(name) => by_tier.entry(tiers.named(name)).or_default().push(entry),
        }
    }
    let choice = |own: &[&Entry]| {
        // A shadow limit displaces only other shadow limits, so adding one never loosens anything.
        let displaces = |named: &Limit, other: &Limit| {
            named.per == other.per && (other.shadow || !named.shadow)
        };
        let stays = |entry: &&&Entry| {
            entry.limit.tier.is_none()
                || !own.iter().any(|named| displaces(&named.limit, &entry.limit))
        };
        let mut limits: Vec<_> =
            common.iter().filter(stays).chain(own).filter_map(|entry| entry.index).collect();
        limits.sort_unstable();
        let named_by =
            own.iter().map(|entry| NamedBy::limit(&entry.limit)).min().unwrap_or_default();
        Choice { limits, chain: OnceLock::new(), named_by }
    };
    (by_tier.iter().map(|(tier, own)| (*tier, choice(own))).collect(), choice(&[]))
}
