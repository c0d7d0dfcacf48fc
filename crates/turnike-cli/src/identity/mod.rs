//! Who is calling, as far as that can be proved. A bad credential is anonymous: turning it away is
//! the upstream's job.

pub(crate) mod api_keys;
mod jwks;
mod jwt;

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use http::{HeaderMap, HeaderName, header};
use turnike::Caller;

use self::{api_keys::ApiKeys, jwt::Tokens};
use crate::{
    error::{Error, or_kept},
    settings::Serve,
};

pub(crate) type Hash = [u8; 32];

pub(crate) struct Identity {
    keys: Option<(HeaderName, Arc<ApiKeys>)>,
    tokens: Option<Arc<Tokens>>,
}

impl Identity {
    /// Reads the files that `serve` names. A part that fails adds to `errors`, and stays as it is
    /// in `running`.
    pub(crate) fn load(serve: &Serve, running: Option<&Self>, errors: &mut Vec<Error>) -> Self {
        let keys = serve
            .api_keys
            .as_ref()
            .map(|keys| Ok((keys.header.0.clone(), Arc::new(ApiKeys::read(&keys.file)?))));
        let tokens =
            serve.jwt.as_ref().map(|jwt| match running.and_then(|it| it.tokens.as_ref()) {
                Some(same) if jwt.jwks_url.is_some() && same.settings == *jwt => {
                    Ok(Arc::clone(same))
                }
                earlier => Tokens::new(jwt, earlier.map(Arc::as_ref)).map(Arc::new),
            });
        Self {
            keys: or_kept(keys, running.map(|it| &it.keys), errors),
            tokens: or_kept(tokens, running.map(|it| &it.tokens), errors),
        }
    }

    /// Fetches what has to be fetched, and keeps it fresh from then on.
    pub(crate) async fn start(&self) {
        if let Some(tokens) = &self.tokens {
            tokens.start().await;
        }
    }

    /// A valid token wins over a key.
    pub(crate) async fn verify(&self, headers: &HeaderMap) -> Option<Caller<'static>> {
        if let Some(tokens) = &self.tokens
            && let Some(token) = bearer(headers)
            && let Some(caller) = Box::pin(tokens.verify(token)).await
        {
            return Some(caller);
        }
        let (name, keys) = self.keys.as_ref()?;
        let in_scheme = (name == header::AUTHORIZATION).then(|| bearer(headers)).flatten();
        keys.find(in_scheme.or_else(|| Some(headers.get(name)?.as_bytes().trim_ascii()))?).cloned()
    }
}

/// The token of `Authorization: Bearer`.
pub(crate) fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(6)?;
    let is_bearer = scheme.eq_ignore_ascii_case(b"bearer") && token.first()?.is_ascii_whitespace();
    is_bearer.then(|| token.trim_ascii())
}

/// Secrets are stored and compared only as this, so timing tells nothing of them.
pub(crate) fn hash(secret: &[u8]) -> Hash {
    let mut hash = Hash::default();
    hash.copy_from_slice(digest(&SHA256, secret).as_ref());
    hash
}
