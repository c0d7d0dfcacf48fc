//! Which limits apply to a request, under which keys and at what cost.

use std::cell::OnceCell;

use smallvec::SmallVec;
use turnike_core::{
    Per,
    engine::{Charge, Charges, takes_cost},
    key::Key,
};

use super::{DirectCall, Input, Ledger, Scope};
use crate::{
    request::spelling::Buffer,
    routes::RouteMatch,
    rules::{BoundLimit, Hooks, KeyContext, KeySource, Rules, Tier, TierChoice},
};

/// A policy that applies to a request, and the route under which it applies.
#[derive(Clone, Copy, Debug)]
pub(super) struct Applied {
    pub(super) policy: usize,
    pub(super) route: Option<usize>,
}

pub(super) type AppliedList = SmallVec<[Applied; 4]>;

/// The charges of one request, and the policies that they come from.
pub(super) struct Selection<'r> {
    rules: &'r Rules,
    pub(super) charges: Charges<'r>,
    pub(super) applied: AppliedList,
    /// Whether an enforced limit counts by address, and the request has none.
    pub(super) lacks_peer: bool,
    /// Whether any of the limits has a queue.
    pub(super) has_queue: bool,
}

/// Adds one request's charges to a [`Selection`].
pub(super) struct Selector<'s, 'r> {
    selection: &'s mut Selection<'r>,
    hooks: &'s Hooks,
    request: KeyContext<'s>,
    ledger: &'s Ledger,
    gives_back: bool,
    is_preflight: bool,
    /// The result of the cost closure, which is called at most once.
    cost: OnceCell<Option<u64>>,
}

/// Where a request's policies come from.
#[derive(Clone, Copy, PartialEq)]
enum Policies {
    /// The global policy and those of the route table apply.
    ByRoute,
    /// Only this policy applies, because a layer names it.
    Only(usize),
}

/// Which of a policy's limits are charged.
#[derive(Clone, Copy, PartialEq)]
enum Kinds {
    All,
    Concurrency,
}

impl<'r> Selection<'r> {
    #[inline]
    pub(super) fn new(rules: &'r Rules) -> Self {
        Self {
            rules,
            charges: SmallVec::new(),
            applied: SmallVec::new(),
            lacks_peer: false,
            has_queue: false,
        }
    }

    /// Adds the charges of `input`. `request` is that input's, if it is an HTTP request.
    #[inline]
    pub(super) fn add(
        &mut self,
        hooks: &Hooks,
        input: &Input<'_>,
        request: Option<&KeyContext<'_>>,
        ledger: &Ledger,
    ) {
        match (input, request) {
            (Input::Request(_, scope), Some(it)) => self.add_request(hooks, it, *scope, ledger),
            (Input::Direct(call), _) => self.add_direct(call),
            (Input::Request(..), None) => {}
        }
    }

    pub(super) fn has_same_charges(&self, others: &[Charge<'r>]) -> bool {
        let parts = |it: &Charge<'r>| (it.counter, it.key, it.cost, it.rule);
        let is_selected = |other| self.charges.iter().any(|own| parts(own) == parts(other));
        self.charges.len() == others.len() && others.iter().all(is_selected)
    }

    fn add_direct(&mut self, call: &DirectCall<'_>) {
        let rules = self.rules;
        // No reload removes a policy that has a limiter, so this finds one.
        let Some(policy) = rules.policy(call.policy) else { return };
        let tier = call.tier.map_or(Tier::USER, |name| rules.tiers.named(name));
        let tags = &rules.policies[policy].plan(tier).limits;
        for (&tag, takes_cost) in
            tags.iter().zip(takes_cost(tags.iter().map(|&tag| &rules.limits[tag].limit)))
        {
            // A cost of 0 only checks, even at the limits that otherwise count 1.
            let mut charge =
                rules.charge(tag, call.key, if takes_cost { call.cost } else { call.cost.min(1) });
            (charge.is_weighted, charge.is_refundable) = (takes_cost, call.is_refundable);
            self.charges.push(charge);
        }
        self.applied.push(Applied { policy, route: None });
    }

    /// Adds the request's charges under every variant of its method and path.
    #[inline]
    fn add_request(
        &mut self,
        hooks: &Hooks,
        request: &KeyContext<'_>,
        scope: Scope<'_>,
        ledger: &Ledger,
    ) {
        if request.client.is_allowed {
            return;
        }
        let (rules, head, gives_back) = (self.rules, request.head, scope.gives_back);
        let (is_preflight, cost) = (head.is_preflight(), OnceCell::new());
        let mut selector = Selector {
            selection: self,
            hooks,
            request: *request,
            ledger,
            gives_back,
            is_preflight,
            cost,
        };
        // No reload removes a policy that a layer names.
        let only = |name| rules.policy(name).map_or(Policies::ByRoute, Policies::Only);
        let usual = scope.policy.map_or(Policies::ByRoute, only);
        let Some(layer) = scope.routes else { return selector.add_policies(rules, usual) };
        // A path that only some servers read as one of the layer's routes is charged to both that
        // route's policy and the usual one.
        let mut all = SmallVec::<[_; 4]>::new();
        layer.table.each_match(head, |matched| {
            let route = matched.route().map(|index| layer.routes[index].1.as_deref().map(only));
            let replacement = route.flatten();
            // A policy of shadow limits replaces nothing, so that trying one never loosens a limit.
            let is_shadow_only = matches!(replacement, Some(Policies::Only(it)) if rules.policies[it].is_shadow_only);
            for policies in replacement.into_iter().chain((route.is_none() || is_shadow_only).then_some(usual)) {
                all.extend(Some(policies).filter(|it| !all.contains(it)));
            }
        });
        all.into_iter().for_each(|policies| selector.add_policies(rules, policies));
    }
}

impl<'r> Selector<'_, 'r> {
    #[inline]
    fn add_policies(&mut self, rules: &'r Rules, policies: Policies) {
        self.request.uses_router = policies != Policies::ByRoute;
        rules
            .table
            .each_match(self.request.head, |matched| self.add_variant(rules, policies, &matched));
    }

    #[inline]
    fn add_variant(&mut self, rules: &'r Rules, policies: Policies, matched: &RouteMatch<'_>) {
        let route_of = |matched: &RouteMatch<'_>| matched.route().map(|index| &rules.routes[index]);
        let mut wider = None;
        let (mut matched, mut route, mut pays_global) = (matched, route_of(matched), true);
        // A route with only shadow limits adds those, and enforced limits are chosen without it.
        if let Some(shadow_only) = route.filter(|route| route.is_shadow_only) {
            for &policy in shadow_only.policies.iter().filter(|_| policies == Policies::ByRoute) {
                self.add_policy(policy, Kinds::All, matched);
            }
            if matched.is_supplementary {
                return;
            }
            matched = wider.insert(rules.table.without_shadow_only(matched));
            (route, pays_global) = (route_of(matched), shadow_only.pays_global);
        }
        if route.is_some_and(|route| route.is_exempt) {
            return;
        }
        if let Policies::Only(policy) = policies {
            return self.add_general(Some(policy), Kinds::All, matched);
        }
        if pays_global && route.is_none_or(|route| route.pays_global) {
            if self.is_preflight {
                self.add_general(rules.preflight, Kinds::All, matched);
            }
            // A preflight has a rate of its own, but occupies the server as any request does.
            self.add_general(
                rules.global,
                if self.is_preflight { Kinds::Concurrency } else { Kinds::All },
                matched,
            );
        }
        for &policy in route.iter().flat_map(|route| &route.policies) {
            self.add_policy(policy, Kinds::All, matched);
        }
    }

    /// Adds a policy that is not the route's own. A supplementary variant adds no new policy, but
    /// applies its route's cost and keys to one that is already selected.
    #[inline]
    fn add_general(&mut self, policy: Option<usize>, kinds: Kinds, matched: &RouteMatch<'_>) {
        if let Some(policy) = policy
            && (!matched.is_supplementary
                || self.selection.applied.iter().any(|it| it.policy == policy))
        {
            self.add_policy(policy, kinds, matched);
        }
    }

    fn add_policy(&mut self, index: usize, kinds: Kinds, matched: &RouteMatch<'_>) {
        let (rules, client) = (self.selection.rules, self.request.client);
        let policy = &rules.policies[index];
        if self.ledger.0.contains(&policy.counters.id) {
            return;
        }
        let TierChoice { tier, has_several, besides } = client.tiers;
        let plan = match client.caller.filter(|_| has_several) {
            Some(caller) => policy.plan_among(caller.tiers().map(|name| rules.tiers.named(name))),
            None => policy.plan(tier),
        };
        let besides = besides.map_or(&[][..], |tier| &policy.plan(tier).limits);
        let mut applies = kinds == Kinds::All;
        for tags in [&plan.limits[..], besides] {
            for &tag in tags {
                if kinds == Kinds::All || rules.limits[tag].counter.is_concurrency() {
                    self.add_limit(tag, matched);
                    applies = true;
                }
            }
        }
        match self.selection.applied.iter_mut().find(|applied| applied.policy == index) {
            Some(applied) => applied.route = applied.route.or(matched.route()),
            None if applies => {
                self.selection.applied.push(Applied { policy: index, route: matched.route() })
            }
            None => {}
        }
    }

    #[inline]
    fn add_limit(&mut self, tag: usize, matched: &RouteMatch<'_>) {
        let rules = self.selection.rules;
        let limit = &rules.limits[tag];
        let cost = if limit.limit.weighted { self.cost(limit, matched) } else { 1 };
        // A preflight has ended when its request starts, so the two can share concurrency permits.
        let is_for_preflights = self.is_preflight
            && Some(limit.policy) != rules.preflight
            && !limit.counter.is_concurrency();
        match &*limit.sources {
            [only] if only.is_client() && !is_for_preflights => {
                let key =
                    only.read(&self.request, &mut Buffer::new()).map(|it| it.key(&rules.keys));
                self.add_charge(tag, key, cost);
            }
            _ => self.add_each_key(tag, cost, is_for_preflights, matched),
        }
    }

    /// Adds a charge for each key that the limit can read from the request.
    fn add_each_key(
        &mut self,
        tag: usize,
        cost: u64,
        is_for_preflights: bool,
        matched: &RouteMatch<'_>,
    ) {
        let rules = self.selection.rules;
        let (limit, context) = (&rules.limits[tag], rules.key_context(&self.request, matched));
        if context.route.is_none()
            && limit.limit.per.contains(&Per::Route)
            && let Some(pattern) = context.router_pattern()
        {
            rules.policies[limit.policy].counters.note_router_pattern(pattern);
        }
        for context in limit.ways_to_read(context) {
            let read = |source: &KeySource| {
                Some(source.read(&context, &mut Buffer::new())?.key(&rules.keys))
            };
            let parts: Option<_> = limit.sources.iter().map(read).collect();
            self.add_charge(tag, parts.map(|parts| rules.key_of(parts, is_for_preflights)), cost);
        }
    }

    /// Adds a charge, or merges it with one on the same counter and key. `key` is `None` if the
    /// limit needs the client's address and the request has none.
    #[inline]
    fn add_charge(&mut self, tag: usize, key: Option<Key>, cost: u64) {
        let Selection { rules, charges, lacks_peer, has_queue, .. } = self.selection;
        let BoundLimit { limit, counter, config, .. } = &rules.limits[tag];
        let Some(key) = key else { return *lacks_peer |= !limit.shadow };
        *has_queue |= limit.queue > 0;
        let is_refundable = self.gives_back
            || !limit.refund_on.is_empty()
            || (limit.weighted && self.hooks.exposes_decision);
        let Some(known) = charges.iter_mut().find(|it| it.counter == counter && it.key == key)
        else {
            let mut charge = rules.charge(tag, key, cost);
            charge.is_refundable = is_refundable;
            return charges.push(charge);
        };
        (known.cost, known.is_refundable) =
            (known.cost.max(cost), known.is_refundable || is_refundable);
        // A request that pays two tiers of one counter is held to the stricter.
        let rule = config.rule();
        if known.rule.is_some_and(|it| (rule.count, rule.capacity) < (it.count, it.capacity)) {
            (known.tag, known.rule) = (tag, Some(rule));
        }
    }

    fn cost(&self, limit: &BoundLimit, matched: &RouteMatch<'_>) -> u64 {
        let from_closure = self.cost.get_or_init(|| self.hooks.cost.as_ref()?(self.request.head));
        let of_route = matched.route().map(|index| self.selection.rules.routes[index].cost);
        let cost = from_closure.or(of_route).unwrap_or(1);
        // A preflight is anonymous, so its cost is capped at the capacity. Otherwise its refusal
        // would lock out a tier that can afford the route.
        if self.is_preflight { cost.min(limit.config.rule().capacity) } else { cost }
    }
}
