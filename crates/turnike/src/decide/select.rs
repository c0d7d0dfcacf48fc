//! Which limits apply to a request, under which keys and at what cost.

use std::cell::OnceCell;

use smallvec::SmallVec;
use turnike_core::{
    engine::{Charges, takes_cost},
    key::Key,
};

use super::{DirectCall, Ledger, Scope};
use crate::{
    request::spelling::Buffer,
    routes::RouteMatch,
    rules::{BoundLimit, Hooks, KeyContext, KeySource, Rules, Tier, TierChoice},
};

/// A policy that applies, and the route that the request matched when it was found to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Applied {
    pub(super) policy: usize,
    pub(super) route: Option<usize>,
}

pub(super) type AppliedList = SmallVec<[Applied; 4]>;

/// What a request has to pay.
pub(super) struct Selection<'r> {
    rules: &'r Rules,
    pub(super) charges: Charges<'r>,
    pub(super) applied: AppliedList,
    /// Whether an enforced limit counts by address, and the request has none.
    pub(super) lacks_peer: bool,
}

/// Adds one request's charges to a [`Selection`].
pub(super) struct Selector<'s, 'r> {
    selection: &'s mut Selection<'r>,
    hooks: &'s Hooks,
    request: &'s KeyContext<'s>,
    ledger: &'s Ledger,
    gives_back: bool,
    is_preflight: bool,
    /// What the cost closure says, once it has been asked.
    cost: OnceCell<Option<u64>>,
}

/// Which of a policy's limits are charged.
#[derive(Clone, Copy, PartialEq)]
enum Kinds {
    All,
    Concurrency,
}

impl<'r> Selection<'r> {
    #[inline(always)]
    pub(super) fn new(rules: &'r Rules) -> Self {
        Self { rules, charges: SmallVec::new(), applied: SmallVec::new(), lacks_peer: false }
    }

    pub(super) fn add_direct(&mut self, call: &DirectCall<'_>) {
        let rules = self.rules;
        // No reload removes a policy that has a limiter, so this finds one.
        let Some(policy) = rules.policy(call.policy) else { return };
        let tier = call.tier.map_or(Tier::USER, |name| rules.tiers.named(name));
        let tags = &rules.policies[policy].plan(tier).limits;
        for (&tag, takes_cost) in
            tags.iter().zip(takes_cost(tags.iter().map(|&tag| &rules.limits[tag].limit)))
        {
            // A cost of 0 only looks, also at the limits that count 1.
            let mut charge =
                rules.charge(tag, call.key, if takes_cost { call.cost } else { call.cost.min(1) });
            (charge.is_weighted, charge.is_refundable) = (takes_cost, call.is_refundable);
            self.charges.push(charge);
        }
        self.applied.push(Applied { policy, route: None });
    }

    /// Adds what the request pays under every variant of its method and path.
    #[inline(always)]
    pub(super) fn add_request(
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
        let mut selector =
            Selector { selection: self, hooks, request, ledger, gives_back, is_preflight, cost };
        let Some(own) = scope.routes else { return selector.add_scope(rules, scope.policy) };
        // A spelling that only some servers read as one of the layer's own routes pays both ways.
        let mut seen = SmallVec::<[_; 4]>::new();
        own.table.each_match(head, |matched| {
            seen.extend(Some(matched.route()).filter(|it| !seen.contains(it)))
        });
        for route in seen {
            match route.map(|index| own.routes[index].1.as_deref()) {
                None => selector.add_scope(rules, scope.policy),
                Some(None) => {}
                Some(policy) => selector.add_scope(rules, policy),
            }
        }
    }
}

impl<'r> Selector<'_, 'r> {
    /// Adds the `only` policy, or else the global one and those of the route table.
    fn add_scope(&mut self, rules: &'r Rules, only: Option<&str>) {
        let only = only.map(|name| rules.policy(name));
        rules
            .table
            .each_match(self.request.head, |matched| self.add_variant(rules, only, &matched));
    }

    #[inline]
    fn add_variant(
        &mut self,
        rules: &'r Rules,
        only: Option<Option<usize>>,
        matched: &RouteMatch<'_>,
    ) {
        let route_of = |matched: &RouteMatch<'_>| matched.route().map(|index| &rules.routes[index]);
        let mut wider = None;
        let (mut matched, mut route, mut pays_global) = (matched, route_of(matched), true);
        // A route with only shadow limits adds those, and enforced limits are chosen without it.
        if let Some(shadow_only) = route.filter(|route| route.is_shadow_only) {
            for &policy in shadow_only.policies.iter().filter(|_| only.is_none()) {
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
        if let Some(policy) = only {
            return self.add_general(policy, Kinds::All, matched);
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

    /// Adds a policy that is not the route's own. A supplementary variant never brings one in, but
    /// holds one that applies already to its route's cost and keys.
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

    #[inline(always)]
    fn add_limit(&mut self, tag: usize, matched: &RouteMatch<'_>) {
        let rules = self.selection.rules;
        let (limit, context) = (&rules.limits[tag], rules.key_context(self.request, matched));
        let cost = if limit.limit.weighted { self.cost(limit, matched) } else { 1 };
        // A preflight has ended when its request starts, so the two can share concurrency permits.
        let is_apart = self.is_preflight
            && Some(limit.policy) != rules.preflight
            && !limit.counter.is_concurrency();
        if context.route.is_none()
            && let Some(pattern) = context.router_pattern()
        {
            rules.policies[limit.policy].counters.note_router_pattern(pattern);
        }
        for context in limit.ways_to_read(context) {
            let read = |source: &KeySource| {
                Some(source.read(&context, &mut Buffer::new())?.key(&rules.keys))
            };
            let key = match &*limit.sources {
                [only] if !is_apart => read(only),
                sources => sources
                    .iter()
                    .map(read)
                    .collect::<Option<_>>()
                    .map(|parts| rules.key_of(parts, is_apart)),
            };
            match key {
                Some(key) => self.add_charge(tag, key, cost),
                None => self.selection.lacks_peer |= !limit.limit.shadow,
            }
        }
    }

    #[inline(always)]
    fn add_charge(&mut self, tag: usize, key: Key, cost: u64) {
        let Selection { rules, charges, .. } = self.selection;
        let mut charge = rules.charge(tag, key, cost);
        charge.is_refundable = self.gives_back
            || !rules.limits[tag].limit.refund_on.is_empty()
            || (charge.is_weighted && self.hooks.exposes_decision);
        match charges.iter_mut().find(|other| other.counter == charge.counter && other.key == key) {
            None => charges.push(charge),
            Some(other) => {
                charge.cost = cost.max(other.cost);
                // Of two tiers that share a counter, a request that pays both has the smaller.
                if charge.rule.map(|it| (it.capacity, it.count))
                    <= other.rule.map(|it| (it.capacity, it.count))
                {
                    *other = charge;
                }
                other.cost = charge.cost;
            }
        }
    }

    fn cost(&self, limit: &BoundLimit, matched: &RouteMatch<'_>) -> u64 {
        let from_closure = self.cost.get_or_init(|| self.hooks.cost.as_ref()?(self.request.head));
        let of_route = matched.route().map(|index| self.selection.rules.routes[index].cost);
        let cost = from_closure.or(of_route).unwrap_or(1);
        // A preflight is anonymous, and must not lock out a tier that can afford the route.
        if self.is_preflight { cost.min(limit.config.rule().capacity) } else { cost }
    }
}
