//! The rules in force, and looking things up in them.

use std::{ops::Range, sync::Arc};

use smallvec::SmallVec;
use turnike_core::{
    Limit,
    engine::{Charge, Counter, LimitConfig},
    key::{Key, KeyMaker},
};

use super::{
    ClientInfo, Hooks, KeyContext, KeySource, Tier,
    counters::PolicyCounters,
    tiers::{NamedBy, Tiers},
};
use crate::{
    Caller, Config, RequestHead,
    error::{Problem, SettingPath, did_you_mean},
    request::{ClientRules, HeaderLine},
    response::{IetfItem, ResponseFormat},
    routes::{RouteMatch, RouteTable},
};

/// The rules in force. A reload replaces them whole, and carries their counters over.
#[derive(Debug)]
pub(crate) struct Rules {
    pub(crate) config: Config,
    pub(crate) clients: ClientRules,
    pub(crate) keys: KeyMaker,
    pub(crate) tiers: Tiers,
    /// The policies, sorted by name.
    pub(crate) policies: Vec<Policy>,
    /// The limits of all policies. A charge's tag is an index into these.
    pub(crate) limits: Vec<BoundLimit>,
    pub(crate) routes: Vec<BoundRoute>,
    pub(crate) table: RouteTable,
    pub(crate) global: Option<usize>,
    pub(crate) preflight: Option<usize>,
    pub(crate) format: Arc<ResponseFormat>,
}

#[derive(Debug)]
pub(crate) struct Policy {
    pub(crate) name: Arc<str>,
    /// Where its limits are in [`Rules::limits`].
    pub(crate) limits: Range<usize>,
    /// Whether all of its limits are shadow limits, so that it is left out when enforced ones are
    /// chosen.
    pub(crate) is_shadow_only: bool,
    pub(crate) counters: Arc<PolicyCounters>,
    /// The plans of the tiers that the policy names, sorted by tier.
    pub(super) named: Vec<(Tier, Plan)>,
    pub(super) others: Plan,
}

/// The limits of a policy that apply to one tier, worked out when the rules are compiled.
#[derive(Debug)]
pub(crate) struct Plan {
    /// The limits' places in [`Rules::limits`].
    pub(crate) limits: Vec<usize>,
    pub(super) named_by: NamedBy,
}

/// A limit, bound to its counter.
#[derive(Debug)]
pub(crate) struct BoundLimit {
    /// The limit, with its `per` and `tier` in their normal spelling.
    pub(crate) limit: Limit,
    pub(crate) config: LimitConfig,
    pub(crate) counter: Counter,
    /// Whether this is the first limit on its counter. That one configures the counter and reports
    /// its statistics.
    pub(crate) owns_counter: bool,
    pub(crate) sources: Box<[KeySource]>,
    pub(crate) policy: usize,
    pub(super) at: SettingPath,
    pub(super) identity: String,
    /// A name that is unique in its policy, and is kept through changes to its numbers.
    pub(crate) label: Arc<str>,
    pub(crate) ietf: IetfItem,
}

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
    pub(crate) is_shadow_only: bool,
}

impl Rules {
    /// Identifies the client. A caller that the `identify` closure returns is kept in `slot`, since
    /// a caller is large and slow to move.
    #[inline]
    pub(crate) fn identify<'a, 'h: 'a>(
        &self,
        head: &RequestHead<'h>,
        hooks: &Hooks,
        slot: &'a mut Option<Caller<'h>>,
    ) -> ClientInfo<'a> {
        let origin = head.peer.map(|peer| self.clients.origin(peer, head.headers()));
        if let Some(identify) = &hooks.identify {
            *slot = identify(head);
        }
        let caller = slot.as_ref().or_else(|| head.extensions().get::<Caller<'static>>());
        // All callers with an empty id would share one budget.
        let caller = caller.filter(|caller| !caller.id().is_empty());
        let is_allowed = origin.is_some_and(|origin| self.clients.is_allowed(origin));
        ClientInfo { origin, caller, tiers: self.tiers.of(caller, origin), is_allowed }
    }

    /// The key that these parts of a limit's `per` make.
    pub(crate) fn key_of(&self, mut parts: SmallVec<[Key; 4]>, is_for_preflights: bool) -> Key {
        // An extra `EVERYONE` part sets the preflights' budget apart. No limit has that part
        // together with others, so the key is unique.
        parts.extend(is_for_preflights.then_some(Key::EVERYONE));
        if let [only] = *parts { only } else { self.keys.combine(&parts) }
    }

    /// `request`, as it reads under one variant of its path.
    #[inline]
    pub(crate) fn key_context<'a>(
        &'a self,
        request: &KeyContext<'a>,
        matched: &'a RouteMatch<'a>,
    ) -> KeyContext<'a> {
        let route = matched.route().map(|index| &self.routes[index]);
        KeyContext { route: route.map(|it| (&*it.name, &*it.params, matched)), ..*request }
    }

    /// A charge on the limit with the index `tag`.
    #[inline]
    pub(crate) fn charge(&self, tag: usize, key: Key, cost: u64) -> Charge<'_> {
        let BoundLimit { limit, config, counter, .. } = &self.limits[tag];
        let mut charge = Charge::new(counter, key, cost);
        (charge.tag, charge.is_weighted) = (tag, limit.weighted);
        charge.rule = limit.counter.is_some().then_some(config.rule());
        charge
    }

    pub(crate) fn policy(&self, name: &str) -> Option<usize> {
        self.policies.binary_search_by(|policy| (*policy.name).cmp(name)).ok()
    }

    /// Finds a policy. If there is none, the error suggests a policy or one of the `keywords`.
    pub(crate) fn require_policy(
        &self,
        name: &str,
        keywords: &[&str],
        at: impl Fn() -> SettingPath,
    ) -> Result<usize, Problem> {
        self.policy(name).ok_or_else(|| {
            let names = keywords.iter().copied().chain(self.policies.iter().map(|it| &*it.name));
            Problem::new(at(), format!("there is no policy named {name:?}"))
                .with_help(did_you_mean(name, names))
        })
    }
}

impl BoundLimit {
    /// The ways in which this limit reads a request. A limit that counts by a header has several,
    /// because servers differ on which line of a repeated header they read.
    pub(crate) fn ways_to_read<'a>(
        &self,
        context: KeyContext<'a>,
    ) -> impl Iterator<Item = KeyContext<'a>> {
        let has_header = self.sources.iter().any(|source| source.header().is_some());
        let lines = if has_header { context.head.lines() } else { &[HeaderLine::First] };
        lines.iter().map(move |&line| KeyContext { line, ..context })
    }
}

impl Policy {
    #[inline]
    pub(crate) fn plan(&self, tier: Tier) -> &Plan {
        self.named
            .binary_search_by_key(&tier, |(named, _)| *named)
            .map_or(&self.others, |index| &self.named[index].1)
    }

    /// The plan for the first of a caller's several tiers that this policy names.
    pub(crate) fn plan_among(&self, tiers: impl Iterator<Item = Tier>) -> &Plan {
        tiers.map(|tier| self.plan(tier)).min_by_key(|plan| plan.named_by).unwrap_or(&self.others)
    }

    /// A tier for each of its plans.
    pub(super) fn tiers(&self) -> impl Iterator<Item = Tier> {
        self.named.iter().map(|(tier, _)| *tier).chain([Tier::UNKNOWN])
    }
}
