//! Following the keys that an issuer publishes.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use http::Request;
use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey,
    jwk::{Jwk, PublicKeyUse},
};
use serde::Deserialize;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::jwt::{Key, Ring, Tokens};
use crate::{
    endpoint::Endpoint,
    error::Result,
    server::BoxError,
    settings::{Jwt, Url},
};

const MAX_BYTES: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(3);

/// Anyone can send a token that names an unknown key, so that causes a fetch only this often.
const COOLDOWN: Duration = Duration::from_secs(5);

pub(super) struct Publisher {
    endpoint: Endpoint,
    /// When a token last caused a fetch. Locked during any fetch.
    asked: Mutex<Option<Instant>>,
    /// The last key set that was usable.
    document: parking_lot::Mutex<Bytes>,
    started: OnceLock<()>,
}

#[derive(Deserialize)]
struct KeySet {
    /// Read one by one, so that a key of an unknown kind spoils no other.
    keys: Vec<serde_json::Value>,
}

impl Publisher {
    pub(super) fn new(url: Url, earlier: Option<&Self>) -> Result<Self> {
        let document =
            earlier.filter(|it| it.endpoint.url == url).map(|it| it.document.lock().clone());
        Ok(Self {
            endpoint: Endpoint::new(url, None)?,
            asked: Mutex::default(),
            document: document.unwrap_or_default().into(),
            started: OnceLock::new(),
        })
    }

    pub(super) fn known_keys(&self, settings: &Jwt) -> Vec<Key> {
        usable_keys(&self.document.lock(), settings).unwrap_or_default()
    }

    async fn fetch(&self) -> Result<Bytes, BoxError> {
        let request = Request::get(self.endpoint.url.target().as_str()).body(Default::default())?;
        let response = self.endpoint.fetch(request, MAX_BYTES, PATIENCE).await?;
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()).into());
        }
        Ok(response.into_body())
    }
}

impl Tokens {
    pub(super) async fn start(self: &Arc<Self>) {
        if self.publisher.as_ref().is_none_or(|it| it.started.set(()).is_err()) {
            return;
        }
        self.refresh(false).await;
        let (tokens, interval) = (Arc::downgrade(self), *self.settings.jwks_refresh);
        tokio::spawn(async move {
            loop {
                sleep(interval).await;
                let Some(tokens) = tokens.upgrade() else { return };
                tokens.refresh(false).await;
            }
        });
    }

    /// Waits for the fetch, so that the first callers after a rotation are not taken for anonymous.
    pub(super) async fn refresh_for_new_key(self: &Arc<Self>) {
        let tokens = Arc::clone(self);
        // A task of its own, which a client cannot cancel by hanging up.
        let _ = tokio::spawn(async move { tokens.refresh(true).await }).await;
    }

    async fn refresh(&self, is_asked_by_token: bool) {
        let Some(publisher) = &self.publisher else { return };
        let mut asked = publisher.asked.lock().await;
        if is_asked_by_token && asked.is_some_and(|then| then.elapsed() < COOLDOWN) {
            return;
        }
        let fetched = publisher.fetch().await.and_then(|document| {
            if document != *publisher.document.lock() || self.ring.load().keys.is_empty() {
                self.ring.store(Arc::new(Ring::of(usable_keys(&document, &self.settings)?)));
                *publisher.document.lock() = document;
            }
            Ok(())
        });
        if is_asked_by_token {
            *asked = Some(Instant::now());
        }
        if let Err(error) = fetched {
            let (url, keys) = (&publisher.endpoint.url, self.ring.load().keys.len());
            tracing::error!(%url, %error, keys, "cannot fetch the JWT keys; those already known stay in force");
        }
    }
}

fn usable_keys(document: &[u8], settings: &Jwt) -> Result<Vec<Key>, BoxError> {
    let set: KeySet =
        serde_json::from_slice(document).map_err(|_| "the answer is not a JSON key set")?;
    let keys = set.keys.into_iter().filter_map(|key| {
        let jwk: Jwk = serde_json::from_value(key).ok()?;
        let signs =
            jwk.common.public_key_use.as_ref().is_none_or(|it| *it == PublicKeyUse::Signature);
        // A published shared secret is no secret.
        let key = DecodingKey::from_jwk(&jwk)
            .ok()
            .filter(|key| signs && key.family() != AlgorithmFamily::Hmac)?;
        let own = jwk.common.key_algorithm.map(Algorithm::try_from).transpose().ok()?;
        Key::new(jwk.common.key_id, key, own, settings)
    });
    let keys: Vec<_> = keys.collect();
    if keys.is_empty() {
        return Err(
            "the key set holds no public key for signatures of the accepted algorithm".into()
        );
    }
    Ok(keys)
}
