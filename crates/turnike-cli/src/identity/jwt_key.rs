//! These keys check a JWT's signature. One that could verify nothing is refused on loading.

use std::{panic, path::Path, thread};

use aws_lc_rs::{
    rsa,
    signature::{ECDSA_P256_SHA256_FIXED, ECDSA_P384_SHA384_FIXED, ED25519, ParsedPublicKey},
};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey, DecodingKeyKind, Validation, decode, errors::ErrorKind,
};
use serde_json::Value;

use super::AuthError;
use crate::{
    error::{Error, Result, ResultExt},
    net::tls::read_pem,
    settings::{EnvVar, Jwt, SecretEncoding},
};

/// The issuer's clock may differ from ours by this many seconds.
pub(super) const LEEWAY: u64 = 5;

/// The key parser recurses without a limit. So a key's size is bounded, and it is parsed on a stack
/// that is large enough for the deepest key of that size.
const MAX_PEM_BLOCK_BYTES: usize = 8 << 10;
const PARSER_STACK_BYTES: usize = 64 << 20;

pub(super) struct JwtKey {
    pub(super) id: Option<String>,
    key: DecodingKey,
    validation: Validation,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum KeyError {
    #[error("it is no RSA, EC or Ed25519 public key")]
    Unreadable,
    #[error("it is over the limit of 8 KiB for one key or certificate")]
    TooLarge,
    #[error("it has {0} bits, and an RSA key must have from 2048 to 8192")]
    RsaSize(usize),
    #[error("its curve is none of P-256, P-384 and Ed25519")]
    Curve,
    #[error("its alg is none of RS, PS, ES256, ES384 and EdDSA")]
    UnknownAlgorithm,
    #[error("it is not for the algorithm {0:?}")]
    Algorithm(Algorithm),
}

impl JwtKey {
    /// The key and the settings choose the algorithms, and the token never does. `own` is the
    /// algorithm that the key was published for.
    pub(super) fn new(
        id: Option<String>,
        key: DecodingKey,
        own: Option<Algorithm>,
        settings: &Jwt,
    ) -> Result<Self, KeyError> {
        let mut algorithms = algorithms_of(&key)?;
        for pinned in own.into_iter().chain(settings.algorithm) {
            if !algorithms.contains(&pinned) {
                return Err(KeyError::Algorithm(pinned));
            }
            algorithms = vec![pinned];
        }
        let validation = Validation {
            algorithms,
            leeway: LEEWAY,
            validate_nbf: true,
            validate_aud: false,
            required_spec_claims: settings.require_exp.then(|| "exp".into()).into_iter().collect(),
            ..Validation::default()
        };
        Ok(Self { id, key, validation })
    }

    /// Returns a token's claims, if this key signed it with `algorithm` and it is currently valid.
    pub(super) fn open(&self, token: &[u8], algorithm: Algorithm) -> Result<Value, AuthError> {
        let opened = decode(token, &self.key, &self.validation);
        opened.map(|token| token.claims).map_err(|error| match error.into_kind() {
            ErrorKind::InvalidAlgorithm => AuthError::Algorithm(algorithm),
            ErrorKind::InvalidSignature => AuthError::Signature,
            ErrorKind::ExpiredSignature => AuthError::Expired,
            ErrorKind::ImmatureSignature => AuthError::NotYetValid,
            ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
                AuthError::Time(name)
            }
            _ => AuthError::Malformed,
        })
    }
}

/// Validates a key and lists its algorithms. The JWT library would accept any bytes as a key.
fn algorithms_of(key: &DecodingKey) -> Result<Vec<Algorithm>, KeyError> {
    let bytes = key.try_get_as_bytes().unwrap_or_default();
    let curve = |algorithm, kind| ParsedPublicKey::new(kind, bytes).map(|_| vec![algorithm]);
    match key.family() {
        AlgorithmFamily::Hmac => Ok(AlgorithmFamily::Hmac.algorithms().to_vec()),
        AlgorithmFamily::Rsa => match rsa_bits(key).ok_or(KeyError::Unreadable)? {
            2048..=8192 => Ok(AlgorithmFamily::Rsa.algorithms().to_vec()),
            bits => Err(KeyError::RsaSize(bits)),
        },
        AlgorithmFamily::Ec => curve(Algorithm::ES256, &ECDSA_P256_SHA256_FIXED)
            .or_else(|_| curve(Algorithm::ES384, &ECDSA_P384_SHA384_FIXED))
            .map_err(|_| KeyError::Curve),
        AlgorithmFamily::Ed => curve(Algorithm::EdDSA, &ED25519).map_err(|_| KeyError::Curve),
    }
}

/// Returns the length of the modulus, rounded up to whole bytes.
fn rsa_bits(key: &DecodingKey) -> Option<usize> {
    let bytes = match key.kind() {
        DecodingKeyKind::SecretOrDer(der) => rsa::PublicKey::from_der(der).ok()?.modulus_len(),
        DecodingKeyKind::RsaModulusExponent { n, .. } => n.len(),
    };
    Some(8 * bytes)
}

/// Loads the keys from `secret_env` or `public_key_file`.
pub(super) fn configured(settings: &Jwt) -> Result<Vec<JwtKey>> {
    match (&settings.secret_env, &settings.public_key_file) {
        (Some(variable), _) => from_secret(variable, settings),
        (_, Some(path)) => thread::scope(|scope| {
            let parser = thread::Builder::new().stack_size(PARSER_STACK_BYTES);
            let parser = parser.spawn_scoped(scope, || from_file(path, settings));
            let parser = parser.context(|| format!("cannot read {}", path.display()))?;
            parser.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
        }),
        _ => Ok(Vec::new()),
    }
}

fn from_secret(variable: &EnvVar, settings: &Jwt) -> Result<Vec<JwtKey>> {
    const SETTING: &str = "serve.jwt.secret_env";
    let unusable = || format!("cannot use the secret of {SETTING}");
    let failed = |why| Error::Failed(format!("{}: {why}", unusable()));
    let (whole, line) = (variable.read_whole(SETTING)?, variable.read(SETTING)?);
    if whole.contains("-----BEGIN") {
        return Err(failed("it is a PEM key, whose public half belongs in public_key_file"));
    }
    let mut secrets = match settings.secret_encoding {
        // A secret from a file often ends in a line break, and some programs sign with it included.
        SecretEncoding::Text => vec![line.into_bytes(), whole.into_bytes()],
        SecretEncoding::Base64 => vec![base64(&whole).ok_or_else(|| failed("it is not base64"))?],
    };
    secrets.dedup();
    let key = |secret: &Vec<u8>| {
        let key = DecodingKey::from_secret(secret).context(unusable)?;
        JwtKey::new(None, key, None, settings).context(unusable)
    };
    secrets.iter().map(key).collect()
}

/// Decodes either Base64 alphabet, with or without padding and line breaks. The library's error is
/// dropped, because it quotes a byte of the secret.
fn base64(text: &str) -> Option<Vec<u8>> {
    let text = String::from_iter(text.split_whitespace()).replace('-', "+").replace('_', "/");
    STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()
}

/// Loads every public key in the file, which allows rotation. Only the first certificate counts,
/// because the rest are its authorities.
fn from_file(path: &Path, settings: &Jwt) -> Result<Vec<JwtKey>> {
    let (pem, name) = (read_pem(path)?, path.display());
    let pem = String::from_utf8_lossy(&pem);
    if pem.contains("PRIVATE KEY") {
        let fix = "give its public half, from `openssl pkey -pubout`";
        return Err(Error::Failed(format!("{name} holds a private key: {fix}")));
    }
    let blocks = |label: &'static str| {
        pem.split("-----BEGIN ").skip(1).filter(move |block| block.contains(label))
    };
    let blocks = blocks("PUBLIC KEY-----").chain(blocks("CERTIFICATE-----").take(1));
    let keys = blocks.map(|block| {
        let key = from_pem(&format!("-----BEGIN {block}"));
        key.and_then(|key| JwtKey::new(None, key, None, settings))
            .context(|| format!("cannot verify tokens with the key in {name}"))
    });
    let keys = keys.collect::<Result<Vec<_>>>()?;
    if keys.is_empty() {
        return Err(Error::Failed(format!("{name} holds no public key or certificate as PEM")));
    }
    Ok(keys)
}

fn from_pem(block: &str) -> Result<DecodingKey, KeyError> {
    if block.find("-----END").is_some_and(|length| length > MAX_PEM_BLOCK_BYTES) {
        return Err(KeyError::TooLarge);
    }
    let readers = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
    readers.iter().find_map(|read| read(block.as_bytes()).ok()).ok_or(KeyError::Unreadable)
}
