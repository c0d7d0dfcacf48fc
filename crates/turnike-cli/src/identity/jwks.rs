//! The JWKS client fetches the keys that an issuer publishes.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use arc_swap::ArcSwap;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::Request;
use http_body_util::LengthLimitError;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, jwk::Jwk};
use serde::Deserialize;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::{
    jwt_key::{JwtKey, KeyError},
    key_ring::KeyRing,
};
use crate::{
    error::{BoxError, Result},
    net::Endpoint,
    settings::{HttpUrl, Jwt},
};

const MAX_BYTES: usize = 1 << 20;
const FETCH_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct JwksClient {
    endpoint: Endpoint,
    /// A token last caused a fetch at this time. Fetches hold the lock, so one runs at a time.
    pub(super) asked: Arc<Mutex<Option<Instant>>>,
    /// The last usable key set is kept, to detect changes and to survive a reload.
    document: parking_lot::Mutex<Bytes>,
    /// The latest fetch failed with this error, which `turnike explain` shows.
    pub(super) error: parking_lot::Mutex<Option<String>>,
    pub(super) started: OnceLock<()>,
}

#[derive(Deserialize)]
struct KeySet {
    /// Keys are parsed one by one, so that one of an unknown kind does not spoil the others.
    keys: Vec<Value>,
}

impl JwksClient {
    pub(super) fn new(url: HttpUrl, earlier: Option<&Self>) -> Result<Self> {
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

    pub(super) fn known_keys(&self, settings: &Jwt) -> Vec<JwtKey> {
        usable_keys(&self.document.lock(), settings).unwrap_or_default()
    }

    /// Replaces the keys in `ring` if the published set has changed. A failure leaves them in force.
    pub(super) async fn refresh(&self, ring: &ArcSwap<KeyRing>, settings: &Jwt) {
        let fetched = self.fetch().await.and_then(|document| {
            if document != *self.document.lock() || ring.load().keys.is_empty() {
                ring.store(Arc::new(KeyRing::of(usable_keys(&document, settings)?)));
                *self.document.lock() = document;
            }
            Ok(())
        });
        if let Err(error) = &fetched {
            let (url, keys) = (&self.endpoint.url, ring.load().keys.len());
            tracing::error!(%url, %error, keys, "cannot fetch the JWT keys; those already known stay in force");
        }
        *self.error.lock() = fetched.err().map(|error| error.to_string());
    }

    async fn fetch(&self) -> Result<Bytes, BoxError> {
        let request = Request::get(self.endpoint.url.target().as_str()).body(Default::default())?;
        let response = match self.endpoint.fetch(request, MAX_BYTES, FETCH_TIMEOUT).await {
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

fn usable_keys(document: &[u8], settings: &Jwt) -> Result<Vec<JwtKey>, BoxError> {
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

/// Normalises a key's numbers, since some issuers pad their Base64 or prepend Java's sign byte.
fn tidied(published: &Value) -> Value {
    let mut key = published.clone();
    for name in ["n", "e", "x", "y"] {
        let text = published[name].as_str().map(|text| text.trim_end_matches('='));
        if let Some(Ok(number)) = text.map(|text| URL_SAFE_NO_PAD.decode(text)) {
            // A point's coordinates have a fixed length, so only RSA numbers lose leading zeros.
            let zeros = number.iter().take_while(|&&byte| byte == 0 && matches!(name, "n" | "e"));
            key[name] = URL_SAFE_NO_PAD.encode(&number[zeros.count()..]).into();
        }
    }
    key
}

fn usable_key(published: &Value, settings: &Jwt) -> Result<JwtKey, KeyError> {
    let jwk = Jwk::deserialize(tidied(published)).map_err(|_| KeyError::Unreadable)?;
    // HMAC keys are refused, because anyone could sign with a published secret.
    let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac);
    let own = jwk.common.key_algorithm.map(Algorithm::try_from).transpose();
    let own = own.map_err(|_| KeyError::UnknownAlgorithm)?;
    JwtKey::new(jwk.common.key_id, key.ok_or(KeyError::Unreadable)?, own, settings)
}
