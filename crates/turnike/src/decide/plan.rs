//! Remembering which limits the usual request pays, since choosing them costs more than charging
//! them.
//!
//! A plan is only ever a record of a [`Selection`], so the rules of choice stay in one place.

use std::sync::{Arc, OnceLock};

use hashbrown::HashMap;
use smallvec::SmallVec;
use turnike_core::{
    Quota,
    engine::{Counter, Engine, Want},
    key::KeyMaker,
};

use super::{Selection, Subject};
use crate::{
    RequestHead,
    observe::Tally,
    routes::Match,
    rules::{BoundLimit, BoundRoute, Part, Placement, Rules, Who},
};

/// Where kinds of routes times tiers would be more, the later tiers go without plans.
const MAX_PLANS: usize = 1 << 16;

/// A plan for each kind of route and each tier, made by its first request.
#[derive(Debug, Default)]
pub(crate) struct Plans {
    /// By route. Routes that pay the same share a row, and row 0 is for requests without a route.
    rows: Box<[u32]>,
    tiers: usize,
    slots: Box<[Slot]>,
}

/// Holds `None` if requests of this kind differ in what they pay, or need more than a plan does.
pub(super) type Slot = OnceLock<Option<Box<Plan>>>;

#[derive(Debug)]
pub(super) struct Plan {
    /// In locking order.
    charges: SmallVec<[Charge; 2]>,
    tallies: SmallVec<[Arc<Tally>; 2]>,
}

#[derive(Debug)]
struct Charge {
    counter: Counter,
    who: Who,
    cost: u64,
}

impl Plans {
    pub(crate) fn new(routes: &[BoundRoute], tiers: usize) -> Self {
        let mut kinds = HashMap::new();
        // What a trial route pays depends on the path too, but no path matches one in a sole reading.
        let rows =
            routes.iter().map(|BoundRoute { policies, cost, pays_global, is_exempt, .. }| {
                let row = kinds.len() as u32 + 1;
                *kinds.entry((policies, cost, pays_global, is_exempt)).or_insert(row)
            });
        let rows = rows.collect();
        let tiers = tiers.min(MAX_PLANS / (kinds.len() + 1));
        Self { rows, tiers, slots: (0..(kinds.len() + 1) * tiers).map(|_| Slot::new()).collect() }
    }

    /// The place of a request's plan, if the route of its path's sole reading and its tier are all
    /// that the choice of its limits depends on.
    #[inline(always)]
    pub(super) fn slot(
        &self,
        head: &RequestHead<'_>,
        subject: &Subject<'_>,
        sole: &Match<'_>,
    ) -> Option<&Slot> {
        let Placement { tier, has_choice, besides } = subject.placement;
        if has_choice || besides.is_some() || subject.origin.is_none() || head.is_preflight() {
            return None;
        }
        let row = sole.route().map_or(0, |route| self.rows[route] as usize);
        self.slots.get(row * self.tiers + tier.number()).filter(|_| tier.number() < self.tiers)
    }
}

impl Plan {
    /// What `selection` found, if every request of its route and tier would find the same, and
    /// [`Engine::admit_directly`] can admit it.
    pub(super) fn of(rules: &Rules, selection: &Selection<'_, '_, '_>) -> Option<Box<Self>> {
        if selection.has_asked_for_cost() {
            return None;
        }
        let charges = selection.wants.iter().zip(&selection.tags).map(|(want, &tag)| {
            let BoundLimit { limit, counter, parts, .. } = &rules.limits[tag];
            let [Part::Who(who)] = **parts else { return None };
            let is_direct = !limit.shadow && counter.is_rate_in_memory();
            is_direct.then(|| Charge { counter: counter.clone(), who, cost: want.cost })
        });
        let tallies = selection.applied.iter().map(|it| &rules.policies[it.policy].tally);
        Some(Box::new(Self {
            charges: charges.collect::<Option<_>>()?,
            tallies: tallies.cloned().collect(),
        }))
    }

    /// Charges and counts an admission, and returns the tightest quota, if any limit applies. After
    /// the outer `None`, nothing has been charged or counted.
    #[inline(always)]
    pub(super) fn admit(
        &self,
        engine: &Engine,
        keys: &KeyMaker,
        subject: &Subject<'_>,
    ) -> Option<Option<Quota>> {
        let quota = match &*self.charges {
            [] => None,
            [only] => Some(engine.admit_directly(&[only.want(keys, subject)?])?),
            _ => Some(self.admit_several(engine, keys, subject)?.moved()),
        };
        self.tallies.iter().for_each(|tally| tally.count_admission());
        Some(quota)
    }

    #[inline(never)]
    fn admit_several(
        &self,
        engine: &Engine,
        keys: &KeyMaker,
        subject: &Subject<'_>,
    ) -> Option<Quota> {
        if let [first, second] = &*self.charges {
            return engine
                .admit_directly(&[first.want(keys, subject)?, second.want(keys, subject)?]);
        }
        let mut wants = SmallVec::<[_; 4]>::new();
        for charge in &self.charges {
            wants.push(charge.want(keys, subject)?);
        }
        engine.admit_directly(&wants)
    }
}

impl Charge {
    #[inline(always)]
    fn want(&self, keys: &KeyMaker, subject: &Subject<'_>) -> Option<Want<'_>> {
        Some(Want { counter: &self.counter, key: subject.key(self.who, keys)?, cost: self.cost })
    }
}
