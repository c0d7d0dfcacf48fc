//! Verifying JWTs.

use std::sync::Arc;

use arc_swap::ArcSwap;
use hashbrown::HashMap;
use jsonwebtoken::{decode_header, get_current_timestamp};
use parking_lot::Mutex;
use serde_json::Value;
use turnike::Caller;

use super::{
    Failure, Hash, claims, hash,
    jwks::Publisher,
    jwt_key::{self, Key, LEEWAY},
};
use crate::{error::Result, settings::Jwt};

/// The most verified tokens that are remembered, and their greatest length together.
const MAX_REMEMBERED: usize = 16_384;
const MAX_REMEMBERED_BYTES: usize = 32 << 20;

pub(super) struct Tokens {
    pub(super) settings: Jwt,
    pub(super) ring: ArcSwap<Ring>,
    pub(super) publisher: Option<Publisher>,
}

/// The keys in force, and what they have verified, which goes when they do.
pub(super) struct Ring {
    pub(super) keys: Vec<Key>,
    verified: Mutex<Verified>,
}

/// Checking a signature costs more than proxying a request.
#[derive(Default)]
struct Verified {
    /// Each has its time of expiry.
    callers: HashMap<Hash, (Caller<'static>, u64)>,
    token_bytes: usize,
}

impl Tokens {
    /// Starts from the keys that `earlier` fetched from the same URL: the issuer may be down.
    pub(super) fn new(settings: &Jwt, earlier: Option<&Self>) -> Result<Self> {
        let mut keys = jwt_key::configured(settings)?;
        let earlier = earlier.and_then(|it| it.publisher.as_ref());
        let publisher =
            settings.jwks_url.clone().map(|url| Publisher::new(url, earlier)).transpose()?;
        keys.extend(publisher.iter().flat_map(|it| it.known_keys(settings)));
        Ok(Self {
            settings: settings.clone(),
            ring: ArcSwap::from_pointee(Ring::of(keys)),
            publisher,
        })
    }

    pub(super) async fn verify(self: &Arc<Self>, token: &[u8]) -> Result<Caller<'static>, Failure> {
        let ring = self.ring.load_full();
        let outcome = ring.verify(token, &self.settings);
        // An issuer may rotate its key and keep the `kid`, or give none.
        if self.publisher.is_some() && outcome.as_ref().is_err_and(Failure::is_about_keys) {
            self.refresh_for_new_key().await;
            let newer = self.ring.load_full();
            if !Arc::ptr_eq(&ring, &newer) {
                return newer.verify(token, &self.settings);
            }
        }
        outcome
    }
}

impl Ring {
    pub(super) fn of(keys: Vec<Key>) -> Self {
        Self { keys, verified: Mutex::default() }
    }

    fn verify(&self, token: &[u8], settings: &Jwt) -> Result<Caller<'static>, Failure> {
        let fingerprint = hash(token);
        if let Some((caller, expiry)) = self.verified.lock().callers.get(&fingerprint) {
            let is_current = expiry.saturating_add(LEEWAY) >= get_current_timestamp();
            return is_current.then(|| caller.clone()).ok_or(Failure::Expired);
        }
        let claims = self.open(token)?;
        let caller = claims::caller(&claims, settings)?;
        let expiry = claims["exp"].as_f64().map_or(u64::MAX, |seconds| seconds as u64);
        let mut verified = self.verified.lock();
        if verified.callers.len() >= MAX_REMEMBERED || verified.token_bytes > MAX_REMEMBERED_BYTES {
            *verified = Verified::default();
        }
        verified.token_bytes += token.len();
        verified.callers.insert(fingerprint, (caller.clone(), expiry));
        Ok(caller)
    }

    /// Of several keys' failures, gives that of the key that came closest.
    fn open(&self, token: &[u8]) -> Result<Value, Failure> {
        let header = decode_header(token).map_err(|_| Failure::Malformed)?;
        let may_fit = |key: &&Key| header.kid.is_none() || key.id.is_none() || key.id == header.kid;
        let mut closest = Failure::UnknownKey;
        for key in self.keys.iter().filter(may_fit) {
            match key.open(token, header.alg) {
                Err(Failure::Algorithm(_)) if matches!(closest, Failure::Signature) => {}
                Err(failure) if failure.is_about_keys() => closest = failure,
                outcome => return outcome,
            }
        }
        Err(closest)
    }
}
