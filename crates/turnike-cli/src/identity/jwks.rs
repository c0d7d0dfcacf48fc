//! Following the keys that an issuer publishes.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::Request;
use http_body_util::LengthLimitError;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, jwk::Jwk};
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::{
    jwt::{Ring, Tokens},
    jwt_key::{Key, Unusable},
};
use crate::{
    endpoint::Endpoint,
    error::Result,
    server::BoxError,
    settings::{Jwt, Url},
};

const MAX_BYTES: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(3);

/// Anyone can send a token that no known key fits, so that causes a fetch only this often.
const COOLDOWN: Duration = Duration::from_secs(5);

pub(super) struct Publisher {
    endpoint: Endpoint,
    /// When a token last caused a fetch. Locked during any fetch.
    asked: Arc<Mutex<Option<Instant>>>,
    /// The last key set that was usable.
    document: parking_lot::Mutex<Bytes>,
    /// Why the latest fetch failed, if it did.
    pub(super) error: parking_lot::Mutex<Option<String>>,
    started: OnceLock<()>,
}

#[derive(Deserialize)]
struct KeySet {
    /// Read one by one, so that a key of an unknown kind spoils no other.
    keys: Vec<Value>,
}

impl Publisher {
    pub(super) fn new(url: Url, earlier: Option<&Self>) -> Result<Self> {
        let document =
            earlier.filter(|it| it.endpoint.url == url).map(|it| it.document.lock().clone());
        Ok(Self {
            endpoint: Endpoint::new(url, None)?,
            asked: Arc::default(),
            document: document.unwrap_or_default().into(),
            error: Default::default(),
            started: OnceLock::new(),
        })
    }

    pub(super) fn known_keys(&self, settings: &Jwt) -> Vec<Key> {
        usable_keys(&self.document.lock(), settings).unwrap_or_default()
    }

    async fn fetch(&self) -> Result<Bytes, BoxError> {
        let request = Request::get(self.endpoint.url.target().as_str()).body(Default::default())?;
        let response = match self.endpoint.fetch(request, MAX_BYTES, PATIENCE).await {
            Err(error) if error.is::<LengthLimitError>() => {
                return Err("the key set is over the limit of 1 MiB".into());
            }
            other => other?,
        };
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

    /// Waits for the fetch, so that the first callers after a rotation are not taken for anonymous.
    pub(super) async fn refresh_for_new_key(self: &Arc<Self>) {
        let Some(publisher) = &self.publisher else { return };
        let mut asked = Arc::clone(&publisher.asked).lock_owned().await;
        if asked.is_some_and(|then| then.elapsed() < COOLDOWN) {
            return;
        }
        let tokens = Arc::clone(self);
        // A task of its own, which a client cannot cancel by hanging up.
        let fetching = tokio::spawn(async move {
            tokens.refresh().await;
            *asked = Some(Instant::now());
        });
        let _ = fetching.await;
    }

    async fn refresh_in_turn(&self) {
        let Some(publisher) = &self.publisher else { return };
        let _turn = publisher.asked.lock().await;
        self.refresh().await;
    }

    async fn refresh(&self) {
        let Some(publisher) = &self.publisher else { return };
        let fetched = publisher.fetch().await.and_then(|document| {
            if document != *publisher.document.lock() || self.ring.load().keys.is_empty() {
                self.ring.store(Arc::new(Ring::of(usable_keys(&document, &self.settings)?)));
                *publisher.document.lock() = document;
            }
            Ok(())
        });
        if let Err(error) = &fetched {
            let (url, keys) = (&publisher.endpoint.url, self.ring.load().keys.len());
            tracing::error!(%url, %error, keys, "cannot fetch the JWT keys; those already known stay in force");
        }
        *publisher.error.lock() = fetched.err().map(|error| error.to_string());
    }
}

fn usable_keys(document: &[u8], settings: &Jwt) -> Result<Vec<Key>, BoxError> {
    let set: KeySet =
        serde_json::from_slice(document).map_err(|_| "the answer is not a JSON key set")?;
    let (mut keys, mut skipped) = (Vec::new(), Vec::new());
    for published in set.keys.iter().filter(|key| key["use"].as_str().is_none_or(|it| it == "sig"))
    {
        match usable_key(published, settings) {
            Ok(key) => keys.push(key),
            Err(why) => skipped.push((published["kid"].as_str().unwrap_or_default(), why)),
        }
    }
    match (keys.is_empty(), skipped.first()) {
        (true, None) => Err("the key set holds no key for signatures".into()),
        (true, Some((_, why))) => {
            Err(format!("no key in the set is usable; of the first, {why}").into())
        }
        (false, _) => {
            const MAX_LINES: usize = 10;
            for (kid, why) in skipped.iter().take(MAX_LINES) {
                tracing::warn!(
                    ?kid,
                    skipped = skipped.len(),
                    "a published JWT key can verify nothing: {why}"
                );
            }
            Ok(keys)
        }
    }
}

/// Some issuers pad their numbers' Base64, and those on Java may put a sign byte before them.
fn tidied(published: &Value) -> Value {
    let mut key = published.clone();
    for name in ["n", "e", "x", "y"] {
        let text = published[name].as_str().map(|text| text.trim_end_matches('='));
        if let Some(Ok(number)) = text.map(|text| URL_SAFE_NO_PAD.decode(text)) {
            // A point's coordinates have a fixed length.
            let zeros = number.iter().take_while(|&&byte| byte == 0 && matches!(name, "n" | "e"));
            key[name] = URL_SAFE_NO_PAD.encode(&number[zeros.count()..]).into();
        }
    }
    key
}

fn usable_key(published: &Value, settings: &Jwt) -> Result<Key, Unusable> {
    let jwk = Jwk::deserialize(tidied(published)).map_err(|_| Unusable::Unreadable)?;
    // A published shared secret is no secret.
    let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac);
    let own = jwk.common.key_algorithm.map(Algorithm::try_from).transpose();
    let own = own.map_err(|_| Unusable::UnknownAlgorithm)?;
    Key::new(jwk.common.key_id, key.ok_or(Unusable::Unreadable)?, own, settings)
}
