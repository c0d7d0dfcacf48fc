//! Which limits apply to a request, under which keys and at what cost.

use std::cell::OnceCell;

use smallvec::SmallVec;
use turnike_core::{
    Limit,
    engine::{Claim, Counter, Want},
    key::{Key, Kind},
};

use super::{Scope, Subject};
use crate::{
    RequestHead,
    builder::Hooks,
    request::Line,
    routes::Match,
    rules::{BoundLimit, BoundRoute, Part, Placement, Rules, Who},
    spelling,
};

/// A policy that applies, and the route that the request matched when it was found to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Applied {
    pub(crate) policy: usize,
    pub(crate) route: Option<usize>,
}

pub(super) type AppliedList = SmallVec<[Applied; 4]>;

pub(super) struct Selection<'r, 'q, 'a> {
    pub(super) wants: SmallVec<[Want<'r>; 4]>,
    /// Each want's place in [`Rules::limits`].
    pub(super) tags: SmallVec<[usize; 4]>,
    /// Whether a charge may have to be undone or corrected.
    pub(super) needs_receipts: bool,
    pub(super) applied: AppliedList,
    pub(super) lacks_peer: bool,
    pub(super) is_preflight: bool,
    rules: &'r Rules,
    hooks: &'q Hooks,
    head: &'q RequestHead<'a>,
    subject: &'q Subject<'a>,
    scope: Scope<'q>,
    /// What the cost closure says.
    cost: OnceCell<Option<u64>>,
}

/// Which of a policy's limits are charged.
#[derive(Clone, Copy, PartialEq)]
enum Kinds {
    All,
    Concurrency,
}

impl<'r, 'q, 'a> Selection<'r, 'q, 'a> {
    #[inline]
    pub(super) fn new(
        rules: &'r Rules,
        hooks: &'q Hooks,
        head: &'q RequestHead<'a>,
        subject: &'q Subject<'a>,
        scope: Scope<'q>,
    ) -> Self {
        Self {
            wants: SmallVec::new(),
            tags: SmallVec::new(),
            needs_receipts: false,
            applied: SmallVec::new(),
            lacks_peer: false,
            is_preflight: head.is_preflight(),
            rules,
            hooks,
            head,
            subject,
            scope,
            cost: OnceCell::new(),
        }
    }

    pub(super) fn claims(&self) -> SmallVec<[Claim<&'r Counter>; 4]> {
        let claim = |(want, &tag): (&Want<'r>, &usize)| {
            let is_refundable = self.is_refundable(&self.rules.limits[tag].limit);
            Claim::new(want.counter, want.key, want.cost).tagged(tag).refundable(is_refundable)
        };
        self.wants.iter().zip(&self.tags).map(claim).collect()
    }

    #[inline]
    fn is_refundable(&self, limit: &Limit) -> bool {
        !limit.refund_on.is_empty()
            || (limit.weighted && self.hooks.exposes_decision)
            || self.scope.gives_back()
    }

    /// Collects what is wanted under every reading of the request, showing each reading to `see`.
    pub(super) fn gather(&mut self, mut see: impl FnMut(&Match<'_>)) {
        if self.subject.is_allowed {
            return;
        }
        let (rules, head) = (self.rules, self.head);
        rules.table.each_match(head, |reading| {
            see(&reading);
            self.add_reading(&reading);
        });
    }

    pub(super) fn add_reading(&mut self, reading: &Match<'_>) {
        let rules = self.rules;
        let route_of = |reading: &Match<'_>| reading.route().map(|route| &rules.routes[route]);
        let (mut reading, mut route, mut pays_global) = (reading, route_of(reading), true);
        let wider;
        if let Some(trial) = route.filter(|route| route.is_trial) {
            // Enforced limits are chosen as if it were absent.
            for &policy in if self.scope.policy.is_none() { &trial.policies[..] } else { &[] } {
                self.add_policy(policy, Kinds::All, route, reading);
            }
            if reading.is_supplementary {
                return;
            }
            wider = rules.table.without_trials(reading);
            (reading, route, pays_global) = (&wider, route_of(&wider), trial.pays_global);
        }
        if route.is_some_and(|route| route.is_exempt) {
            return;
        }
        if let Some(name) = self.scope.policy {
            return self.add_general(rules.policy(name), Kinds::All, route, reading);
        }
        if pays_global && route.is_none_or(|route| route.pays_global) {
            if self.is_preflight {
                self.add_general(rules.preflight, Kinds::All, route, reading);
                // A preflight occupies the server as any request does.
                self.add_general(rules.global, Kinds::Concurrency, route, reading);
            } else {
                self.add_general(rules.global, Kinds::All, route, reading);
            }
        }
        for &policy in route.iter().flat_map(|route| &route.policies) {
            self.add_policy(policy, Kinds::All, route, reading);
        }
    }

    /// Adds a policy that is not the route's own. A supplementary reading only holds one that
    /// applies already to the route's cost and keys.
    #[inline]
    fn add_general(
        &mut self,
        policy: Option<usize>,
        kinds: Kinds,
        route: Option<&BoundRoute>,
        reading: &Match<'_>,
    ) {
        if let Some(policy) = policy
            && (!reading.is_supplementary || self.applied.iter().any(|it| it.policy == policy))
        {
            self.add_policy(policy, kinds, route, reading);
        }
    }

    #[inline]
    fn add_policy(
        &mut self,
        index: usize,
        kinds: Kinds,
        route: Option<&BoundRoute>,
        reading: &Match<'_>,
    ) {
        let rules = self.rules;
        let policy = &rules.policies[index];
        if self.scope.charged.is_some_and(|charged| charged.contains(&policy.name)) {
            return;
        }
        let Placement { tier, has_choice, besides } = self.subject.placement;
        let choice = match self.subject.caller.as_ref().filter(|_| has_choice) {
            Some(caller) => policy.choice_among(caller.tiers().map(|name| rules.tiers.named(name))),
            None => policy.choice(tier),
        };
        let besides = besides.map_or(&[][..], |tier| &policy.choice(tier).limits);
        let is_chosen =
            |tag: &&usize| kinds == Kinds::All || rules.limits[**tag].counter.is_concurrency();
        let tags = choice.limits.iter().chain(besides).filter(is_chosen);
        if kinds == Kinds::Concurrency && tags.clone().next().is_none() {
            return;
        }
        match self.applied.iter_mut().find(|applied| applied.policy == index) {
            Some(applied) => applied.route = applied.route.or(reading.route()),
            None => self.applied.push(Applied { policy: index, route: reading.route() }),
        }
        for &tag in tags {
            let limit = &rules.limits[tag];
            // A preflight has ended when its request starts, so they can share concurrency permits.
            let is_apart = self.is_preflight
                && Some(index) != rules.preflight
                && !limit.counter.is_concurrency();
            let cost = if limit.limit.weighted { self.cost(limit, route) } else { 1 };
            match &*limit.parts {
                [Part::Who(who)] if !is_apart => {
                    self.add_want(tag, self.subject.key(*who, &rules.keys), cost);
                }
                parts => self.add_by_parts(tag, parts, is_apart, cost, route, reading),
            }
        }
    }

    #[inline(never)]
    fn add_by_parts(
        &mut self,
        tag: usize,
        parts: &[Part],
        is_apart: bool,
        cost: u64,
        route: Option<&BoundRoute>,
        reading: &Match<'_>,
    ) {
        let has_header = parts.iter().any(|part| matches!(part, Part::Header(_)));
        // Servers differ on which value of a repeated header they read, so each is charged.
        for &line in if has_header { self.head.lines() } else { &[Line::First] } {
            let keys = parts.iter().map(|part| self.part(part, route, reading, line));
            let keys: Option<SmallVec<[Key; 4]>> = keys.collect();
            self.add_want(tag, keys.map(|keys| self.rules.key_of(keys, is_apart)), cost);
        }
    }

    #[inline(always)]
    fn add_want(&mut self, tag: usize, key: Option<Key>, cost: u64) {
        let BoundLimit { limit, counter, .. } = &self.rules.limits[tag];
        let Some(key) = key else {
            self.lacks_peer |= !limit.shadow;
            return;
        };
        if let Some(want) =
            self.wants.iter_mut().find(|want| want.counter == counter && want.key == key)
        {
            want.cost = want.cost.max(cost);
            return;
        }
        self.needs_receipts |= self.is_refundable(limit);
        self.wants.push(Want { counter, key, cost });
        self.tags.push(tag);
        // Into the engine's locking order, which its short cut needs.
        for last in (1..self.wants.len()).rev() {
            if self.wants[last - 1].counter > self.wants[last].counter {
                self.wants.swap(last - 1, last);
                self.tags.swap(last - 1, last);
            }
        }
    }

    /// Whether a cost may be this request's own.
    pub(super) fn has_asked_for_cost(&self) -> bool {
        self.hooks.cost.is_some() && self.cost.get().is_some()
    }

    fn cost(&self, limit: &BoundLimit, route: Option<&BoundRoute>) -> u64 {
        let from_closure =
            self.cost.get_or_init(|| self.hooks.cost.as_ref().and_then(|cost| cost(self.head)));
        let cost = from_closure.or(route.map(|route| route.cost)).unwrap_or(1);
        // A preflight is anonymous, and must not lock out a tier that can afford the route.
        if self.is_preflight { cost.min(limit.terms.rule().capacity) } else { cost }
    }

    /// `None` if it takes the client's address and there is none.
    fn part(
        &self,
        part: &Part,
        route: Option<&BoundRoute>,
        reading: &Match<'_>,
        line: Line,
    ) -> Option<Key> {
        let own = self.value(part, route, reading, line);
        own.or_else(|| self.subject.key(Who::Ip, &self.rules.keys))
    }

    fn value(
        &self,
        part: &Part,
        route: Option<&BoundRoute>,
        reading: &Match<'_>,
        line: Line,
    ) -> Option<Key> {
        let text =
            |bytes: &[u8]| (!bytes.is_empty()).then(|| self.rules.keys.bytes(Kind::Text, bytes));
        match part {
            Part::Who(who) => self.subject.key(*who, &self.rules.keys),
            Part::Route => text(route?.name.as_bytes()),
            Part::Attr(name) => text(self.subject.caller.as_ref()?.attr_value(name)?.as_bytes()),
            Part::Header(name) => {
                text(self.head.header(name, line, &mut spelling::Buffer::new())?)
            }
            Part::Param(name) => {
                text(&reading.param(route?.params.iter().position(|param| param == name)?)?)
            }
            Part::Key(hook) => text(hook.0(self.head)?.as_bytes()),
        }
    }
}
