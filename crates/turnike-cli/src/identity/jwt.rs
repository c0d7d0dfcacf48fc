//! The verifier checks JWTs against the current keys, and decides when to fetch new ones.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use tokio::time::{Instant, sleep};
use turnike::Caller;

use super::{AuthError, jwks::JwksClient, jwt_key, key_ring::KeyRing};
use crate::{error::Result, settings::Jwt};

/// Anyone can send a token that fits no known key, so such tokens cause a fetch only this often.
const COOLDOWN: Duration = Duration::from_secs(5);

pub(super) struct JwtVerifier {
    pub(super) settings: Jwt,
    ring: ArcSwap<KeyRing>,
    pub(super) jwks: Option<JwksClient>,
}

impl JwtVerifier {
    /// Starts from the keys that `earlier` fetched from the same URL, in case the issuer is down.
    pub(super) fn new(settings: &Jwt, earlier: Option<&Self>) -> Result<Self> {
        let mut keys = jwt_key::configured(settings)?;
        let earlier = earlier.and_then(|it| it.jwks.as_ref());
        let jwks =
            settings.jwks_url.clone().map(|url| JwksClient::new(url, earlier)).transpose()?;
        keys.extend(jwks.iter().flat_map(|it| it.known_keys(settings)));
        Ok(Self {
            settings: settings.clone(),
            ring: ArcSwap::from_pointee(KeyRing::of(keys)),
            jwks,
        })
    }

    pub(super) async fn verify(
        self: &Arc<Self>,
        token: &[u8],
    ) -> Result<Caller<'static>, AuthError> {
        let ring = self.ring.load_full();
        let outcome = ring.verify(token, &self.settings);
        // An issuer may rotate its key without a new `kid`, so a bad signature also causes a fetch.
        if self.jwks.is_some() && outcome.as_ref().is_err_and(AuthError::is_about_keys) {
            self.refresh_for_new_key().await;
            let newer = self.ring.load_full();
            if !Arc::ptr_eq(&ring, &newer) {
                return newer.verify(token, &self.settings);
            }
        }
        outcome
    }

    pub(super) async fn start(self: &Arc<Self>) {
        if self.jwks.as_ref().is_none_or(|it| it.started.set(()).is_err()) {
            return;
        }
        self.refresh_in_turn().await;
        let (tokens, interval) = (Arc::downgrade(self), *self.settings.jwks_refresh);
        tokio::spawn(async move {
            loop {
                sleep(interval).await;
                let Some(tokens) = tokens.upgrade() else { return };
                tokens.refresh_in_turn().await;
            }
        });
    }

    /// Waits for a fetch, so that the first callers after a rotation are not treated as anonymous.
    async fn refresh_for_new_key(self: &Arc<Self>) {
        let Some(jwks) = &self.jwks else { return };
        let mut asked = Arc::clone(&jwks.asked).lock_owned().await;
        if asked.is_some_and(|then| then.elapsed() < COOLDOWN) {
            return;
        }
        let tokens = Arc::clone(self);
        // The fetch runs in its own task, so that a client cannot cancel it by hanging up.
        let fetching = tokio::spawn(async move {
            tokens.refresh().await;
            *asked = Some(Instant::now());
        });
        let _ = fetching.await;
    }

    async fn refresh_in_turn(&self) {
        let Some(jwks) = &self.jwks else { return };
        let _turn = jwks.asked.lock().await;
        self.refresh().await;
    }

    async fn refresh(&self) {
        if let Some(jwks) = &self.jwks {
            jwks.refresh(&self.ring, &self.settings).await;
        }
    }
}
