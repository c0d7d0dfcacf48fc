//! Counters that are charged together under one key.

use smallvec::SmallVec;

use crate::{
    Limit, LimitError, Permit, Quota, Refusal, Reservation, Stats, Usage,
    engine::{BUSY, Claim, Counter, Decided, Engine, Holds, LimitConfig, Outcome, Patience, Want},
    key::{Halves, Key},
    permit::WEIGHTED,
    store::StoreError,
};

/// Counters that are charged together under one key: what every limiter is made of.
#[derive(Debug)]
pub struct Chain {
    engine: Engine,
    links: Box<[Link]>,
    shape: Shape,
}

/// Which of the engine's short cuts the links allow.
#[derive(Debug)]
#[repr(u8)]
enum Shape {
    Rate(Counter),
    Pair([Link; 2]),
    Rates,
    Concurrency(Counter, Box<Holds>),
    Mixed,
}

impl Shape {
    fn of(links: &[Link]) -> Self {
        match links {
            [Link { counter, .. }] if counter.is_concurrency() => {
                Self::Concurrency(counter.clone(), Holds::new(counter).into())
            }
            [only] => Self::Rate(only.counter.clone()),
            _ if links.iter().any(|link| link.counter.is_concurrency()) => Self::Mixed,
            [first, second] => Self::Pair([first.clone(), second.clone()]),
            _ => Self::Rates,
        }
    }
}

#[derive(Clone, Debug)]
struct Link {
    counter: Counter,
    takes_cost: bool,
}

/// One request to a [`Chain`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Ask {
    key: Key,
    cost: u64,
    patience: Patience,
    is_refundable: bool,
}

impl Ask {
    /// A request that neither waits in a queue nor can be settled.
    #[inline]
    pub fn new(key: Key, cost: u64) -> Self {
        Self { key, cost, patience: Patience::None, is_refundable: false }
    }

    /// Lets it wait in a queue.
    pub fn patient(self) -> Self {
        Self { patience: Patience::Queue, ..self }
    }

    /// Lets its permit become a [`Reservation`], through [`Chain::reservation`].
    pub fn refundable(self) -> Self {
        Self { is_refundable: true, ..self }
    }
}

impl Chain {
    /// A chain of the engine's counters, each with the limit that it counts.
    pub fn new<'a>(engine: Engine, links: impl IntoIterator<Item = (Counter, &'a Limit)>) -> Self {
        let (counters, limits): (Vec<_>, Vec<_>) = links.into_iter().unzip();
        let links = counters.into_iter().zip(takes_cost(&limits));
        let links: Box<[_]> =
            links.map(|(counter, takes_cost)| Link { counter, takes_cost }).collect();
        Self { engine, shape: Shape::of(&links), links }
    }

    /// Decides a request. `None` means that a counter was retired while it waited.
    pub async fn acquire(&self, ask: Ask) -> Option<Result<Permit, Refusal>> {
        let pending = {
            let mut claims = self.claims(&ask);
            match self.engine.decide(&mut claims, ask.patience) {
                Outcome::Admitted(grant) => return Some(Ok(Permit::new(&claims, grant))),
                Outcome::Refused(refusal) => return Some(Err(refusal)),
                Outcome::Pending(pending) => pending,
            }
        };
        match pending.await {
            Decided::Admitted(claims, grant) => Some(Ok(Permit::new(&claims, grant))),
            Decided::Refused(_, refusal) => Some(Err(refusal)),
            Decided::Outdated => None,
        }
    }

    /// Turns the permit of a [refundable](Ask::refundable) request into a reservation.
    pub fn reservation(permit: Permit) -> Reservation {
        Reservation(permit)
    }

    /// The key's standing under each limit, in order.
    pub async fn usage(&self, key: Key) -> Result<Vec<Usage>, StoreError> {
        let look =
            |(index, link): (usize, &Link)| Claim::new(link.counter.clone(), key, 0).tagged(index);
        let mut claims =
            self.engine.look(self.links.iter().enumerate().map(look).collect()).await?;
        claims.sort_by_key(Claim::tag);
        Ok(claims.iter().filter_map(Claim::usage).collect())
    }

    /// Forgets what the key has used of each rate limit.
    pub fn reset(&self, key: Key) {
        self.links.iter().for_each(|link| link.counter.reset(key));
    }

    #[inline]
    pub(super) fn engine(&self) -> &Engine {
        &self.engine
    }

    /// For a chain whose counters are never retired.
    pub(super) async fn acquire_to_the_end(&self, ask: Ask) -> Result<Permit, Refusal> {
        loop {
            if let Some(result) = self.acquire(ask).await {
                return result;
            }
        }
    }

    /// For an engine without a store, and counters that were made in the order of the links.
    #[inline(always)]
    pub(super) fn try_now(&self, key: Key, cost: u64) -> Result<Permit, Refusal> {
        if let Shape::Rate(counter) = &self.shape
            && let Some(decided) = self.engine.decide_known(counter, key, cost)
        {
            return decided.map(Permit::of_rate);
        }
        std::hint::cold_path();
        if let Shape::Pair(links) = &self.shape
            && let Some(quota) = self.admit_pair(links, key.into_halves(), cost)
        {
            return Ok(Permit::of_rate(quota));
        }
        if let Shape::Concurrency(counter, holds) = &self.shape
            && let Some(is_held) = Engine::hold_directly(counter, key.into_halves(), cost)
        {
            return if is_held {
                Ok(Permit::holding(holds.hold(key.into_halves(), cost)))
            } else {
                Err(BUSY)
            };
        }
        self.try_out_of_line(key.into_halves(), cost).map(Permit::moved)
    }

    #[inline(never)]
    fn admit_pair(&self, [first, second]: &[Link; 2], key: Halves, cost: u64) -> Option<Quota> {
        let key = Key::from_halves(key);
        self.engine.admit_known_pair(first.want(key, cost), second.want(key, cost))
    }

    #[inline(never)]
    fn try_out_of_line(&self, halves: Halves, cost: u64) -> Result<Permit, Refusal> {
        let key = Key::from_halves(halves);
        let direct = match &self.shape {
            Shape::Rate(counter) => {
                self.engine.decide_directly(counter, key, cost).map(|it| it.map(Permit::of_rate))
            }
            Shape::Pair(_) | Shape::Rates => {
                let wants: SmallVec<[_; 4]> =
                    self.links.iter().map(|link| link.want(key, cost)).collect();
                self.engine.admit_directly(&wants).map(Permit::of_rate).map(Ok)
            }
            Shape::Concurrency(..) | Shape::Mixed => None,
        };
        direct.unwrap_or_else(|| self.acquire_now(&Ask::new(key, cost)))
    }

    /// For an engine without a store.
    #[inline(never)]
    pub(super) fn acquire_now(&self, ask: &Ask) -> Result<Permit, Refusal> {
        // An array of one compiles to straight-line code.
        if let [only] = &*self.links {
            let mut claims = [only.claim(ask)];
            return self.engine.decide_now(&mut claims).map(|grant| Permit::new(&claims, grant));
        }
        let mut claims = self.claims(ask);
        self.engine.decide_now(&mut claims).map(|grant| Permit::new(&claims, grant))
    }

    #[inline]
    fn claims(&self, ask: &Ask) -> SmallVec<[Claim<&Counter>; 4]> {
        self.links.iter().map(|link| link.claim(ask)).collect()
    }

    pub(super) fn stats(&self) -> Vec<Stats> {
        self.links.iter().map(|link| link.counter.stats()).collect()
    }

    pub(super) fn update(&self, limits: &[Limit]) -> Result<(), LimitError> {
        let (limits, terms): (Vec<_>, Vec<_>) = validate(limits)?.into_iter().unzip();
        let weights_stay = self.links.iter().map(|link| link.takes_cost).eq(takes_cost(&limits));
        if !weights_stay
            || !self.links.iter().zip(&terms).all(|(link, terms)| link.counter.accepts(terms))
        {
            return Err(LimitError::NotTheSame);
        }
        self.links.iter().zip(terms).for_each(|(link, terms)| link.counter.set_terms(terms));
        self.engine.review(&[]);
        Ok(())
    }
}

impl Link {
    /// A cost of 0 only looks, also at the limits that count 1.
    #[inline]
    fn cost(&self, cost: u64) -> u64 {
        if self.takes_cost { cost } else { cost.min(1) }
    }

    #[inline(always)]
    fn want(&self, key: Key, cost: u64) -> Want<'_> {
        Want { counter: &self.counter, key, cost: self.cost(cost) }
    }

    #[inline]
    fn claim(&self, ask: &Ask) -> Claim<&Counter> {
        let tag = if self.takes_cost { WEIGHTED } else { 0 };
        Claim::new(&self.counter, ask.key, self.cost(ask.cost))
            .tagged(tag)
            .refundable(ask.is_refundable)
    }
}

/// Which limits are charged the cost: the weighted ones, or all if no enforced one is weighted, so
/// that a cost is never ignored.
fn takes_cost(limits: &[&Limit]) -> impl Iterator<Item = bool> {
    let is_any_weighted = limits.iter().any(|limit| limit.weighted && !limit.shadow);
    limits.iter().map(move |limit| limit.weighted || !is_any_weighted)
}

/// The limits that count, with their terms.
pub(super) fn validate(limits: &[Limit]) -> Result<Vec<(&Limit, LimitConfig)>, LimitError> {
    if limits.is_empty() {
        return Err(LimitError::Empty);
    }
    let mut valid = Vec::new();
    for limit in limits {
        let scoped = [
            ("per", !limit.per.is_empty()),
            ("tier", limit.tier.is_some()),
            ("refund_on", !limit.refund_on.is_empty()),
        ];
        if let Some((setting, _)) = scoped.into_iter().find(|(_, is_set)| *is_set) {
            return Err(LimitError::Misplaced { setting, applies_to: "a limit in an HTTP policy" });
        }
        valid.extend(LimitConfig::of(limit)?.map(|terms| (limit, terms)));
    }
    Ok(valid)
}
