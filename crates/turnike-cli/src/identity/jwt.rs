//! Verifying JWTs.

use std::{borrow::Cow, fs, sync::Arc};

use arc_swap::ArcSwap;
use hashbrown::HashMap;
use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey, Validation, decode, decode_header,
    get_current_timestamp,
};
use parking_lot::Mutex;
use serde_json::Value;
use turnike::Caller;

use super::{Hash, hash, jwks::Publisher};
use crate::{
    error::{Context, Error, Result},
    settings::Jwt,
};

/// How far the issuer's clock may be from ours, in seconds.
const LEEWAY: u64 = 5;

/// The most verified tokens that are remembered.
const MAX_REMEMBERED: usize = 16_384;

pub(super) struct Tokens {
    pub(super) settings: Jwt,
    pub(super) ring: ArcSwap<Ring>,
    pub(super) publisher: Option<Publisher>,
}

/// The keys in force, and what they have verified, which goes when they do.
#[derive(Default)]
pub(super) struct Ring {
    pub(super) keys: Vec<Key>,
    /// Checking a signature costs more than proxying a request. Each has its time of expiry.
    verified: Mutex<HashMap<Hash, (Caller<'static>, u64)>>,
}

pub(super) struct Key {
    id: Option<String>,
    key: DecodingKey,
    validation: Validation,
}

impl Ring {
    pub(super) fn of(keys: Vec<Key>) -> Self {
        Self { keys, verified: Mutex::default() }
    }
}

impl Key {
    /// The key and the settings choose the algorithm, never the token. `None` if they disagree.
    pub(super) fn new(
        id: Option<String>,
        key: DecodingKey,
        own: Option<Algorithm>,
        settings: &Jwt,
    ) -> Option<Self> {
        let algorithms = match (settings.algorithm.or(own), key.family()) {
            (Some(pinned), family)
                if pinned.family() != family || own.is_some_and(|own| own != pinned) =>
            {
                return None;
            }
            (Some(pinned), _) => vec![pinned],
            (None, AlgorithmFamily::Hmac) => vec![Algorithm::HS256],
            (None, AlgorithmFamily::Rsa) => vec![Algorithm::RS256],
            // A curve fits only one.
            (None, family) => family.algorithms().to_vec(),
        };
        let mut validation = Validation {
            algorithms,
            leeway: LEEWAY,
            validate_nbf: true,
            validate_aud: settings.audience.is_some(),
            iss: settings.issuer.clone().map(|issuer| [issuer].into()),
            aud: settings.audience.clone().map(|audience| [audience].into()),
            ..Validation::default()
        };
        // The library lets a token that lacks them pass.
        validation.required_spec_claims.extend(settings.issuer.as_ref().map(|_| "iss".into()));
        validation.required_spec_claims.extend(settings.audience.as_ref().map(|_| "aud".into()));
        Some(Self { id, key, validation })
    }
}

impl Tokens {
    /// Starts from the keys that `earlier` fetched from the same URL: the issuer may be down.
    pub(super) fn new(settings: &Jwt, earlier: Option<&Self>) -> Result<Self> {
        let key = if let Some(variable) = &settings.secret_env {
            let secret = variable.read("serve.jwt.secret_env")?;
            Some(
                DecodingKey::from_secret(secret.as_bytes())
                    .context(|| "cannot use the JWT secret")?,
            )
        } else if let Some(path) = &settings.public_key_file {
            let pem =
                fs::read_to_string(path).context(|| format!("cannot read {}", path.display()))?;
            let readers =
                [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
            // The library takes a private RSA key too, and then verifies nothing.
            let key = readers
                .iter()
                .find_map(|read| read(pem.as_bytes()).ok())
                .filter(|_| !pem.contains("PRIVATE KEY"));
            Some(key.ok_or_else(|| {
                Error::Failed(format!(
                    "{} holds no RSA, EC or Ed25519 public key as PEM",
                    path.display()
                ))
            })?)
        } else {
            None
        };
        let mismatch = || {
            Error::Failed(
                "serve.jwt.algorithm is for another kind of key than the one given".into(),
            )
        };
        let keys =
            key.map(|key| Key::new(None, key, None, settings).ok_or_else(mismatch)).transpose()?;
        let earlier = earlier.and_then(|it| it.publisher.as_ref());
        let publisher =
            settings.jwks_url.clone().map(|url| Publisher::new(url, earlier)).transpose()?;
        let published = publisher.iter().flat_map(|it| it.known_keys(settings));
        Ok(Self {
            settings: settings.clone(),
            ring: ArcSwap::from_pointee(Ring::of(keys.into_iter().chain(published).collect())),
            publisher,
        })
    }

    pub(super) async fn verify(self: &Arc<Self>, token: &[u8]) -> Option<Caller<'static>> {
        let fingerprint = hash(token);
        let mut ring = self.ring.load_full();
        if let Some((caller, expiry)) = ring.verified.lock().get(&fingerprint) {
            return (expiry.saturating_add(LEEWAY) >= get_current_timestamp())
                .then(|| caller.clone());
        }
        let id = decode_header(token).ok()?.kid;
        let may_fit = |key: &&Key| id.is_none() || key.id.is_none() || key.id == id;
        if !ring.keys.iter().any(|key| may_fit(&key)) {
            self.refresh_for_new_key().await;
            ring = self.ring.load_full();
        }
        let verified = ring
            .keys
            .iter()
            .filter(may_fit)
            .find_map(|it| decode::<Value>(token, &it.key, &it.validation).ok());
        let claims = verified?.claims;
        let caller = self.caller(&claims)?;
        let mut remembered = ring.verified.lock();
        if remembered.len() >= MAX_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(fingerprint, (caller.clone(), claims["exp"].as_f64()? as u64));
        Some(caller)
    }

    fn caller(&self, claims: &Value) -> Option<Caller<'static>> {
        let Jwt { id_claim, tier_claim, attrs, .. } = &self.settings;
        let mut caller = Caller::new(text(claim(claims, id_claim))?);
        if let Some(tiers) = tier_claim.as_ref().map(|name| claim(claims, name)) {
            let tiers = tiers.as_array().map_or(std::slice::from_ref(tiers), Vec::as_slice);
            caller = tiers.iter().filter_map(text).fold(caller, Caller::tier);
        }
        let attrs = attrs
            .iter()
            .filter_map(|(attr, name)| Some((attr.clone(), text(claim(claims, name))?)));
        Some(attrs.fold(caller, |caller, (attr, value)| caller.attr(attr, value)))
    }
}

/// A claim by its whole name, which may be a URL, or else by a path such as `realm_access.roles`.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |value, step| &value[step]))
}

fn text(value: &Value) -> Option<Cow<'static, str>> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone().into()),
        Value::Number(number) => Some(number.to_string().into()),
        _ => None,
    }
}
