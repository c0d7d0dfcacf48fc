//! Using a policy from a handler.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use turnike_core::{AsKey, Permit, Reservation, engine::Grant};

use super::Turnike;
use crate::{
    ConfigError, Rejection,
    decide::{DirectCall, Input, Ledger, Verdict},
};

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

impl Turnike {
    /// One policy for a handler to use with a key of its own, such as an account name.
    pub fn limiter(&self, policy: &str) -> Result<PolicyLimiter, ConfigError> {
        let policy = self.pin(policy)?;
        self.0.uses.has_limiter.store(true, Relaxed);
        Ok(PolicyLimiter { turnike: self.clone(), policy, tier: None })
    }
}

impl PolicyLimiter {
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
        self.decide(self.call(key, cost)).await.map(Permit::from)
    }

    /// Takes a permit, waiting for it if the limit has a queue.
    pub async fn acquire(&self, key: impl AsKey) -> Result<Permit, Rejection> {
        self.acquire_n(key, 1).await
    }

    /// Takes `cost` permits, waiting for them if the limit has a queue.
    pub async fn acquire_n(&self, key: impl AsKey, cost: u64) -> Result<Permit, Rejection> {
        self.decide(DirectCall { may_wait: true, ..self.call(key, cost) }).await.map(Permit::from)
    }

    /// Takes a cost that can be settled or refunded afterwards, waiting if the limit has a queue.
    pub async fn reserve(&self, key: impl AsKey, cost: u64) -> Result<Reservation, Rejection> {
        let call = DirectCall { may_wait: true, is_refundable: true, ..self.call(key, cost) };
        self.decide(call).await.map(Reservation::from)
    }

    fn call(&self, key: impl AsKey, cost: u64) -> DirectCall<'_> {
        let key = key.as_key(&self.turnike.0.pipeline.rules.load().keys);
        let (policy, tier) = (&*self.policy, self.tier.as_deref());
        DirectCall { policy, tier, key, cost, may_wait: false, is_refundable: false }
    }

    async fn decide(&self, call: DirectCall<'_>) -> Result<Grant, Rejection> {
        let (pipeline, input, ledger) =
            (&self.turnike.0.pipeline, Input::Direct(call), &mut Ledger::default());
        let mut verdict = pipeline.decide(&input, ledger, None);
        loop {
            verdict = match verdict {
                Verdict::Admit(admission) => return Ok(admission.into_grant()),
                Verdict::Refuse(rejection) => return Err(rejection),
                Verdict::Wait(waiting) => pipeline.resume(&input, ledger, waiting.await),
                Verdict::NoPeer => unreachable!("a direct call brings its own key"),
            };
        }
    }
}
