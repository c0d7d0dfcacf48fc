//! The limits of one limiter, which are charged together under one key.

use crate::{
    AsKey, Limit, LimitError, Refusal, Stats, Usage,
    config::LimitConfig,
    engine::{
        Charge, Charges, Counter, Decided, Engine, Grant, Options, Outcome, WaitPolicy,
        check_max_keys, identities, takes_cost,
    },
    key::Key,
    store_api::StoreError,
};

#[derive(Debug)]
pub(super) struct Chain {
    engine: Engine,
    limits: Box<[ChainLimit]>,
}

#[derive(Debug)]
struct ChainLimit {
    counter: Counter,
    takes_cost: bool,
}

/// How a call to a limiter is to be decided.
#[derive(Clone, Copy)]
pub(super) struct AcquireOptions {
    may_wait: bool,
    is_refundable: bool,
}

impl AcquireOptions {
    pub(super) const TRY: Self = Self { may_wait: false, is_refundable: false };
    pub(super) const WAIT: Self = Self { may_wait: true, ..Self::TRY };
    pub(super) const TRY_RESERVE: Self = Self { is_refundable: true, ..Self::TRY };
    pub(super) const RESERVE: Self = Self { is_refundable: true, ..Self::WAIT };

    #[inline]
    fn wait(self) -> WaitPolicy<'static> {
        if self.may_wait { WaitPolicy::Queue } else { WaitPolicy::Never }
    }
}

impl Chain {
    /// Makes an engine with a counter for each limit. A shared store knows them by `name`.
    pub(super) fn new(name: &str, limits: &[Limit], options: Options) -> Result<Self, LimitError> {
        check_max_keys(options.max_keys)?;
        let ((limits, configs), engine) = (validate(limits)?, Engine::new(options));
        let identities = identities(name, limits.iter().copied()).into_iter();
        let counters = identities.zip(configs).map(|(name, config)| engine.counter(name, config));
        let limits = counters.zip(takes_cost(limits.into_iter()));
        let limits =
            limits.map(|(counter, takes_cost)| ChainLimit { counter, takes_cost }).collect();
        Ok(Self { engine, limits })
    }

    #[inline]
    pub(super) fn key(&self, key: impl AsKey) -> Key {
        key.as_key(self.engine.keys())
    }

    /// Decides a call, and blocks the thread if it has to wait.
    #[inline(always)]
    pub(super) fn acquire_blocking(
        &self,
        key: Key,
        cost: u64,
        options: AcquireOptions,
    ) -> Result<Grant, Refusal> {
        // An array of one lets the compiler keep the charge in registers.
        if let [only] = &*self.limits {
            return block_on(
                self.engine.acquire(&mut [only.charge(key, cost, options)], options.wait()),
            );
        }
        block_on(self.start(key, cost, options))
    }

    pub(super) async fn acquire(
        &self,
        key: Key,
        cost: u64,
        options: AcquireOptions,
    ) -> Result<Grant, Refusal> {
        let pending = match self.start(key, cost, options) {
            Outcome::Admitted(grant) => return Ok(grant),
            Outcome::Refused(refusal) => return Err(refusal),
            Outcome::Pending(pending) => pending,
        };
        result_of(pending.await)
    }

    fn start(&self, key: Key, cost: u64, options: AcquireOptions) -> Outcome {
        if let [first, second] = &*self.limits {
            let charges =
                &mut [first.charge(key, cost, options), second.charge(key, cost, options)];
            return self.engine.acquire(charges, options.wait());
        }
        let mut charges = Charges::new();
        self.limits.iter().for_each(|limit| charges.push(limit.charge(key, cost, options)));
        self.engine.acquire(&mut charges, options.wait())
    }

    /// The key's usage of each limit, in order.
    pub(super) async fn usage(&self, key: Key) -> Result<Vec<Usage>, StoreError> {
        let mut charges =
            Vec::from_iter(self.limits.iter().map(|it| Charge::new(&it.counter, key, 0)));
        charges.iter_mut().enumerate().for_each(|(tag, charge)| charge.tag = tag);
        self.engine.inspect(&mut charges).await?;
        Ok(charges.iter().filter_map(Charge::usage).collect())
    }

    pub(super) fn reset(&self, key: Key) {
        self.limits.iter().for_each(|limit| limit.counter.reset(key));
    }

    pub(super) fn stats(&self) -> Vec<Stats> {
        self.limits.iter().map(|limit| limit.counter.stats()).collect()
    }

    pub(super) fn update(&self, limits: &[Limit]) -> Result<(), LimitError> {
        let (limits, configs) = validate(limits)?;
        let weights_stay =
            self.limits.iter().map(|it| it.takes_cost).eq(takes_cost(limits.into_iter()));
        let changes = self.limits.iter().map(|limit| &limit.counter).zip(configs);
        if !weights_stay || !changes.clone().all(|(counter, config)| counter.accepts(&config)) {
            return Err(LimitError::NotTheSame);
        }
        changes.for_each(|(counter, config)| counter.set_config(config));
        self.engine.review(&[]);
        Ok(())
    }
}

impl ChainLimit {
    #[inline]
    fn charge(&self, key: Key, cost: u64, options: AcquireOptions) -> Charge<'_> {
        // A cost of 0 only checks, even at the limits that otherwise count 1.
        let mut charge =
            Charge::new(&self.counter, key, if self.takes_cost { cost } else { cost.min(1) });
        (charge.is_weighted, charge.is_refundable) = (self.takes_cost, options.is_refundable);
        charge
    }
}

#[inline(always)]
fn block_on(outcome: Outcome) -> Result<Grant, Refusal> {
    match outcome {
        Outcome::Admitted(grant) => Ok(grant),
        Outcome::Refused(refusal) => Err(refusal),
        Outcome::Pending(pending) => result_of(pollster::block_on(pending)),
    }
}

#[inline(always)]
fn result_of(decided: Decided) -> Result<Grant, Refusal> {
    match decided {
        Decided::Admitted(_, grant) => Ok(grant),
        Decided::Refused(_, refusal) => Err(refusal),
        Decided::Outdated => unreachable!("a chain never replaces its counters"),
    }
}

/// Returns the limits that are not unlimited, and their configs.
fn validate(limits: &[Limit]) -> Result<(Vec<&Limit>, Vec<LimitConfig>), LimitError> {
    if limits.is_empty() {
        return Err(LimitError::Empty);
    }
    let mut valid = (Vec::new(), Vec::new());
    for limit in limits {
        let for_policies = [
            ("per", !limit.per.is_empty()),
            ("tier", limit.tier.is_some()),
            ("counter", limit.counter.is_some()),
            ("refund_on", !limit.refund_on.is_empty()),
        ];
        if let Some((setting, _)) = for_policies.into_iter().find(|(_, is_set)| *is_set) {
            return Err(LimitError::Misplaced { setting, applies_to: "a limit in an HTTP policy" });
        }
        valid.extend(LimitConfig::of(limit)?.map(|config| (limit, config)));
    }
    Ok(valid)
}
