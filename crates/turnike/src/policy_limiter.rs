//! Using a policy from a handler.

use std::sync::Arc;

use turnike_core::{
    AsKey, Permit, Reservation,
    engine::{Ask, Chain},
    key::Key,
};

use crate::{Rejection, Turnike, rules::Tier};

/// One policy, used with keys of the handler's choice in place of its `per`. It counts in the
/// configured store and follows reloads. Costs work as in [`Limiter`](crate::Limiter).
///
/// ```
/// use axum::{Json, extract::State};
/// use turnike::{PolicyLimiter, Rejection};
///
/// // Made once, with `turnike.limiter("per-account")?`.
/// async fn login(State(accounts): State<PolicyLimiter>, Json(email): Json<String>) -> Result<(), Rejection> {
///     accounts.try_acquire(email.trim().to_lowercase()).await?;
///     Ok(())
/// }
/// # let _: axum::Router<PolicyLimiter> = axum::Router::new().route("/", axum::routing::post(login));
/// ```
#[derive(Clone, Debug)]
pub struct PolicyLimiter {
    turnike: Turnike,
    policy: Arc<str>,
    tier: Option<Arc<str>>,
}

impl PolicyLimiter {
    pub(crate) fn new(turnike: Turnike, policy: Arc<str>) -> Self {
        Self { turnike, policy, tier: None }
    }

    /// The same policy with the limits of `tier`, instead of those of `user`.
    #[must_use]
    pub fn tier(&self, tier: &str) -> Self {
        Self { tier: Some(tier.into()), ..self.clone() }
    }

    /// Takes a permit, and never waits in a queue.
    pub async fn try_acquire(&self, key: impl AsKey) -> Result<Permit, Rejection> {
        self.try_acquire_n(key, 1).await
    }

    /// Takes `cost` permits, and never waits in a queue.
    pub async fn try_acquire_n(&self, key: impl AsKey, cost: u64) -> Result<Permit, Rejection> {
        self.decide(Ask::new(self.key(key), cost)).await
    }

    /// Takes a permit, waiting for it if the limit has a queue.
    pub async fn acquire(&self, key: impl AsKey) -> Result<Permit, Rejection> {
        self.acquire_n(key, 1).await
    }

    /// Takes `cost` permits, waiting for them if the limit has a queue.
    pub async fn acquire_n(&self, key: impl AsKey, cost: u64) -> Result<Permit, Rejection> {
        self.decide(Ask::new(self.key(key), cost).patient()).await
    }

    /// Takes a cost that can be settled or refunded afterwards, waiting if the limit has a queue.
    pub async fn reserve(&self, key: impl AsKey, cost: u64) -> Result<Reservation, Rejection> {
        self.decide(Ask::new(self.key(key), cost).patient().refundable())
            .await
            .map(Chain::reservation)
    }

    fn key(&self, key: impl AsKey) -> Key {
        key.as_key(&self.turnike.0.rules.load().keys)
    }

    async fn decide(&self, ask: Ask) -> Result<Permit, Rejection> {
        let shared = &self.turnike.0;
        loop {
            let rules = shared.rules.load_full();
            // No reload removes a policy that has a limiter, so this finds one.
            let index = rules.policy(&self.policy).unwrap_or_default();
            let policy = &rules.policies[index];
            let choice = policy
                .choice(self.tier.as_ref().map_or(Tier::USER, |tier| rules.tiers.named(tier)));
            let chain = choice.chain.get_or_init(|| {
                let limits = choice.limits.iter().map(|&limit| &rules.limits[limit]);
                Chain::new(
                    shared.engine.clone(),
                    limits.map(|bound| (bound.counter.clone(), &bound.limit)),
                )
            });
            match chain.acquire(ask).await {
                Some(Ok(permit)) => {
                    policy.tally.count_admission();
                    return Ok(permit);
                }
                Some(Err(refusal)) => {
                    let rejection =
                        Rejection::of_policy(&rules, index, refusal, shared.engine.clock());
                    shared.watch.refusal(&rules, &rejection, None);
                    return Err(rejection);
                }
                // A reload replaced one of its limits while it waited.
                None => {}
            }
        }
    }
}
