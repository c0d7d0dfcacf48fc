//! A key ring verifies JWTs against one set of keys, and caches the tokens that pass.

use hashbrown::HashMap;
use jsonwebtoken::{decode_header, get_current_timestamp};
use parking_lot::Mutex;
use serde_json::Value;
use turnike::Caller;

use super::{
    AuthError, SecretHash, claims, hash,
    jwt_key::{JwtKey, LEEWAY},
};
use crate::settings::Jwt;

/// The cache is cleared at this many tokens, or at this total length.
const MAX_REMEMBERED: usize = 16_384;
const MAX_REMEMBERED_BYTES: usize = 32 << 20;

/// The cache lives with the keys, so that replacing them also forgets what they verified.
pub(super) struct KeyRing {
    pub(super) keys: Vec<JwtKey>,
    verified: Mutex<TokenCache>,
}

/// Tokens are cached because checking a signature costs more than proxying a request.
#[derive(Default)]
struct TokenCache {
    /// Each caller is stored with its token's expiry time.
    callers: HashMap<SecretHash, (Caller<'static>, u64)>,
    token_bytes: usize,
}

impl KeyRing {
    pub(super) fn of(keys: Vec<JwtKey>) -> Self {
        Self { keys, verified: Mutex::default() }
    }

    pub(super) fn verify(
        &self,
        token: &[u8],
        settings: &Jwt,
    ) -> Result<Caller<'static>, AuthError> {
        let fingerprint = hash(token);
        if let Some((caller, expiry)) = self.verified.lock().callers.get(&fingerprint) {
            let is_current = expiry.saturating_add(LEEWAY) >= get_current_timestamp();
            return is_current.then(|| caller.clone()).ok_or(AuthError::Expired);
        }
        let claims = self.open(token)?;
        let caller = claims::caller(&claims, settings)?;
        let expiry = claims["exp"].as_f64().map_or(u64::MAX, |seconds| seconds as u64);
        let mut verified = self.verified.lock();
        if verified.callers.len() >= MAX_REMEMBERED || verified.token_bytes > MAX_REMEMBERED_BYTES {
            *verified = TokenCache::default();
        }
        verified.token_bytes += token.len();
        verified.callers.insert(fingerprint, (caller.clone(), expiry));
        Ok(caller)
    }

    /// Returns a token's claims or, if every key fails, the error of the key that came closest.
    fn open(&self, token: &[u8]) -> Result<Value, AuthError> {
        let header = decode_header(token).map_err(|_| AuthError::Malformed)?;
        let may_fit =
            |key: &&JwtKey| header.kid.is_none() || key.id.is_none() || key.id == header.kid;
        let mut closest = AuthError::UnknownKey;
        for key in self.keys.iter().filter(may_fit) {
            match key.open(token, header.alg) {
                Err(AuthError::Algorithm(_)) if matches!(closest, AuthError::Signature) => {}
                Err(failure) if failure.is_about_keys() => closest = failure,
                outcome => return outcome,
            }
        }
        Err(closest)
    }
}
