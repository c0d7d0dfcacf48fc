//! Callers are identified by a verified API key or JWT. A request with a bad credential counts as
//! anonymous, because refusing it is the upstream's job.

pub(crate) mod api_keys;
mod claims;
mod failure;
mod hash;
mod jwks;
mod jwt;
mod jwt_key;
mod key_ring;

use std::sync::Arc;

use http::{HeaderMap, HeaderName, header};
use turnike::Caller;

use self::{api_keys::ApiKeyTable, failure::FailureCounts, jwt::JwtVerifier};
pub(crate) use self::{
    failure::AuthError,
    hash::{SecretHash, hash},
};
use crate::{
    error::Result,
    settings::{self, Jwt},
};

/// Clones share the failure counts, so that the counts survive a reload.
#[derive(Clone, Default)]
pub(crate) struct Authenticator {
    keys: Option<(HeaderName, Arc<ApiKeyTable>)>,
    tokens: Option<Arc<JwtVerifier>>,
    failures: Arc<FailureCounts>,
}

impl Authenticator {
    /// Reads the file of keys, unless its `contents` are given. An error changes nothing.
    pub(crate) fn load_keys(
        &mut self,
        settings: Option<&settings::ApiKeys>,
        contents: Option<Vec<u8>>,
    ) -> Result {
        let load = |settings::ApiKeys { header, file }: &_| -> Result<_> {
            let contents = contents.map_or_else(|| api_keys::read(file), Ok)?;
            Ok((header.0.clone(), Arc::new(ApiKeyTable::parse(file, contents)?)))
        };
        self.keys = settings.map(load).transpose()?;
        Ok(())
    }

    /// Reads the secret or the public keys, and connects to nothing. An error changes nothing.
    pub(crate) fn load_tokens(&mut self, settings: Option<&Jwt>) -> Result {
        let load = |jwt: &Jwt| match &self.tokens {
            Some(same) if jwt.jwks_url.is_some() && same.settings == *jwt => Ok(Arc::clone(same)),
            earlier => JwtVerifier::new(jwt, earlier.as_deref()).map(Arc::new),
        };
        self.tokens = settings.map(load).transpose()?;
        Ok(())
    }

    /// Fetches the keys at `jwks_url`, if one is set, and keeps refreshing them.
    pub(crate) async fn start(&self) {
        if let Some(tokens) = &self.tokens {
            tokens.start().await;
        }
    }

    /// Returns the caller, if any, and counts and logs each credential that fails.
    pub(crate) async fn verify(&self, headers: &HeaderMap) -> Option<Caller<'static>> {
        self.identify(headers, |failure| self.failures.record(&failure)).await
    }

    /// Returns the caller, and reports bad credentials to `failed`. A valid token beats a key.
    pub(crate) async fn identify(
        &self,
        headers: &HeaderMap,
        mut failed: impl FnMut(AuthError),
    ) -> Option<Caller<'static>> {
        let mut bad_token = None;
        if let Some(tokens) = &self.tokens
            && let Some(token) = token(headers)
        {
            match Box::pin(tokens.verify(token)).await {
                Ok(caller) => return Some(caller),
                Err(failure) => bad_token = Some(failure),
            }
        }
        let mut key = self.keys.as_ref().and_then(|(name, keys)| {
            let in_scheme = (name == header::AUTHORIZATION).then(|| bearer(headers)).flatten();
            let key = in_scheme.or_else(|| Some(headers.get(name)?.as_bytes().trim_ascii()))?;
            Some((name, keys.find(key)))
        });
        // If tokens and keys share a header, its value is only one of them, so report one failure.
        if let Some((name, caller)) = &key
            && *name == header::AUTHORIZATION
        {
            bad_token.take_if(|it| caller.is_some() || matches!(it, AuthError::Malformed));
            key.take_if(|_| bad_token.is_some());
        }
        bad_token.into_iter().for_each(&mut failed);
        let (_, caller) = key?;
        if caller.is_none() {
            failed(AuthError::UnknownApiKey);
        }
        caller
    }

    /// Returns whether `text` is the secret of an API key, and not also its id.
    pub(crate) fn is_key(&self, text: &str) -> bool {
        let holder = self.keys.as_ref().and_then(|(_, keys)| keys.find(text.as_bytes()));
        holder.is_some_and(|holder| holder.id() != text)
    }

    /// Returns how many credentials have failed since the start, for each reason.
    pub(crate) fn failures(&self) -> Vec<(&'static str, u64)> {
        if self.keys.is_none() && self.tokens.is_none() {
            Vec::new()
        } else {
            self.failures.totals()
        }
    }

    /// Returns why the latest fetch of `jwks_url` failed, if it did.
    pub(crate) fn fetch_error(&self) -> Option<String> {
        self.tokens.as_ref()?.jwks.as_ref()?.error.lock().clone()
    }
}

/// Returns the JWT in `Authorization`. Some APIs use a scheme other than `Bearer`, or none, so a
/// token is also recognised by its prefix, which is `{"` in Base64.
pub(crate) fn token(headers: &HeaderMap) -> Option<&[u8]> {
    bearer(headers).or_else(|| {
        let value = headers.get(header::AUTHORIZATION)?.as_bytes().trim_ascii();
        let last_word = value.rsplit(u8::is_ascii_whitespace).next()?;
        (last_word.starts_with(b"eyJ") && last_word.contains(&b'.')).then_some(last_word)
    })
}

/// Returns the token of `Authorization: Bearer`.
pub(crate) fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(6)?;
    let is_bearer = scheme.eq_ignore_ascii_case(b"bearer") && token.first()?.is_ascii_whitespace();
    is_bearer.then(|| token.trim_ascii())
}
