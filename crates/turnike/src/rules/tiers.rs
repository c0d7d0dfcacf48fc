//! Which tier a request is in.

use std::net::IpAddr;

use hashbrown::HashMap;
use ipnet::IpNet;
use smallvec::SmallVec;

use crate::{
    Caller, Config, Limit,
    error::{Problem, SettingPath},
    request::{
        Origin,
        ranges::{self, Ranges},
    },
};

/// In a limit, every tier that the policy does not name for the same `per`.
pub(super) const OTHERS: &str = "*";

/// A tier's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tier(usize);

impl Tier {
    const ANONYMOUS: Self = Self(0);
    pub(crate) const USER: Self = Self(1);
    const API_KEY: Self = Self(2);
    /// Any tier that the configuration does not mention.
    pub(super) const UNKNOWN: Self = Self(3);
}

/// The kind of limit that names a tier. Of a caller's several tiers, the first with the earliest
/// variant here counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NamedBy {
    EnforcedLimit,
    ShadowLimit,
    #[default]
    Nothing,
}

impl NamedBy {
    pub(super) fn limit(limit: &Limit) -> Self {
        if limit.shadow { Self::ShadowLimit } else { Self::EnforcedLimit }
    }
}

/// The tiers whose limits a request pays.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TierChoice {
    pub(crate) tier: Tier,
    /// Whether `tier` is one of several that the caller has, so that each policy picks its own.
    pub(crate) has_several: bool,
    /// The tier of an address which may be a proxy's. Its limits apply too, so that sending a
    /// forwarded header neither earns a generous tier nor escapes a strict one.
    pub(crate) besides: Option<Tier>,
}

#[derive(Debug)]
pub(crate) struct Tiers {
    /// Each tier's name, by its number.
    names: Vec<(String, NamedBy)>,
    numbers: HashMap<Box<[u8]>, Tier>,
    by_caller: HashMap<String, Tier>,
    by_attr: HashMap<String, HashMap<String, Tier>>,
    by_address: Ranges<Tier>,
}

/// Tier names ignore case and surrounding space.
pub(super) fn normal_name(name: &str) -> String {
    name.trim().chars().flat_map(char::to_lowercase).collect()
}

impl Tiers {
    pub(super) fn new(config: &Config, problems: &mut Vec<Problem>) -> Self {
        let mut tiers = Self {
            names: Vec::new(),
            numbers: HashMap::new(),
            by_caller: HashMap::new(),
            by_attr: HashMap::new(),
            by_address: Ranges::new(Vec::new()),
        };
        for name in ["anonymous", "user", "api-key", OTHERS] {
            tiers.add(name);
        }
        for limit in config.policies.values().flatten() {
            let tier = limit.tier.as_ref().map(|name| tiers.add(name));
            let Some(Tier(number)) = tier.filter(|tier| *tier != Tier::UNKNOWN) else { continue };
            tiers.names[number].1 = tiers.names[number].1.min(NamedBy::limit(limit));
        }
        let mut by_range = HashMap::new();
        for (name, members) in &config.tiers {
            let (tier, at) = (tiers.add(name), SettingPath::section("tiers").key(name));
            problems.extend(tiers.check_spelling(tier, &at));
            for (index, member) in members.iter().enumerate() {
                problems.extend(
                    tiers.assign(member.trim(), tier, &mut by_range, || at.index(index)).err(),
                );
            }
        }
        Self { by_address: Ranges::new(by_range.into_iter().collect()), ..tiers }
    }

    fn add(&mut self, name: &str) -> Tier {
        let name = normal_name(name);
        *self.numbers.entry(name.as_bytes().into()).or_insert_with(|| {
            self.names.push((name, NamedBy::Nothing));
            Tier(self.names.len() - 1)
        })
    }

    /// Reports an assigned tier that no limit names, if it is one typo away from a named one. Its
    /// members would otherwise fall under `*` unnoticed.
    fn check_spelling(&self, tier: Tier, at: &SettingPath) -> Option<Problem> {
        let (name, NamedBy::Nothing) = &self.names[tier.0] else { return None };
        let mut named = self.names.iter().filter(|(_, by)| *by != NamedBy::Nothing).take(200);
        let (meant, _) = named.find(|(other, _)| {
            tier > Tier::UNKNOWN && name.len() < 64 && strsim::osa_distance(name, other) == 1
        })?;
        let help = format!(r#"did you mean {meant:?}? If not, give it a limit of its own"#);
        Some(Problem::new(at.clone(), "no limit names this tier").with_help(help))
    }

    fn assign(
        &mut self,
        member: &str,
        tier: Tier,
        by_range: &mut HashMap<IpNet, Tier>,
        at: impl Fn() -> SettingPath,
    ) -> Result<(), Problem> {
        // A mistyped IPv6 range must not pass for an attribute.
        let is_range =
            member.split('/').next().is_some_and(|address| address.parse::<IpAddr>().is_ok())
                || member.contains("::");
        let previous = match member.split_once(':').map(|(kind, value)| (kind.trim(), value.trim()))
        {
            _ if is_range => by_range.insert(ranges::parse(member, &at)?, tier),
            Some(("caller", id)) if !id.is_empty() => self.by_caller.insert(id.to_owned(), tier),
            Some((name, value)) if !name.is_empty() && !value.is_empty() => {
                self.by_attr.entry(name.to_owned()).or_default().insert(value.to_owned(), tier)
            }
            _ => {
                let help = r#"write "caller:42", an attribute such as "org:123", or a range such as "10.0.0.0/8""#;
                return Err(Problem::new(
                    at(),
                    format!("{member:?} does not say who is in the tier"),
                )
                .with_help(help.to_owned()));
            }
        };
        match previous.filter(|previous| *previous != tier) {
            Some(previous) => Err(Problem::new(
                at(),
                format!("{member:?} is already in the tier {:?}", self.name(previous)),
            )),
            None => Ok(()),
        }
    }

    /// Chooses a request's tier. An assignment by caller comes first, then one by attribute, then
    /// one by address, and then the caller's own tier.
    #[inline]
    pub(crate) fn of(&self, caller: Option<&Caller<'_>>, origin: Option<Origin>) -> TierChoice {
        let assigned = |tier| TierChoice { tier, has_several: false, besides: None };
        if let Some(tier) = caller.and_then(|caller| self.assigned(caller)) {
            return assigned(tier);
        }
        match origin.and_then(|origin| Some((self.by_address.get(origin.address)?, origin))) {
            Some((tier, origin)) if origin.own_address().is_some() => assigned(tier),
            doubtful => TierChoice {
                tier: caller.map_or(Tier::ANONYMOUS, |caller| self.own(caller)),
                has_several: caller.is_some_and(|caller| caller.tiers().nth(1).is_some()),
                besides: doubtful.map(|(tier, _)| tier),
            },
        }
    }

    fn assigned(&self, caller: &Caller<'_>) -> Option<Tier> {
        let by_attr =
            || caller.attrs().find_map(|(name, value)| self.by_attr.get(name)?.get(value));
        self.by_caller.get(caller.id()).or_else(by_attr).copied()
    }

    fn own(&self, caller: &Caller<'_>) -> Tier {
        let tiers = caller.tiers().filter(|name| !name.is_empty()).map(|name| self.named(name));
        let default = if caller.is_api_key() { Tier::API_KEY } else { Tier::USER };
        tiers.min_by_key(|tier| self.names[tier.0].1).unwrap_or(default)
    }

    pub(crate) fn named(&self, name: &str) -> Tier {
        let normal = || {
            if !name.is_ascii() {
                return self.numbers.get(normal_name(name).as_bytes());
            }
            let lower: SmallVec<[u8; 32]> =
                name.trim().bytes().map(|byte| byte.to_ascii_lowercase()).collect();
            self.numbers.get(&lower[..])
        };
        self.numbers.get(name.as_bytes()).or_else(normal).copied().unwrap_or(Tier::UNKNOWN)
    }

    /// The tier's name, which is `*` for a tier that the configuration does not mention.
    pub(crate) fn name(&self, tier: Tier) -> &str {
        &self.names[tier.0].0
    }

    /// Whether the rules tell verified callers from others.
    pub(crate) fn expect_callers(&self) -> bool {
        let is_named = self.names.iter().any(|(_, named_by)| *named_by != NamedBy::Nothing);
        is_named
            && (self.by_address.is_empty()
                || !self.by_caller.is_empty()
                || !self.by_attr.is_empty())
    }
}
