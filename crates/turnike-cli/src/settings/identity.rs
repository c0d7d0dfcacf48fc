//! The tables that say how callers are verified.

use std::{collections::BTreeMap, path::PathBuf};

use http::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Header, Span, Url, Variable};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ApiKeys {
    /// The header that carries the key. Default: "x-api-key".
    #[serde(default = "ApiKeys::default_header")]
    pub(crate) header: Header,
    /// The keys' hashes, which `turnike key new` writes.
    pub(crate) file: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Jwt {
    /// The environment variable that holds a shared secret.
    pub(crate) secret_env: Option<Variable>,
    /// Or an RSA, EC or Ed25519 public key, as PEM.
    pub(crate) public_key_file: Option<PathBuf>,
    /// Or where the issuer publishes its keys.
    pub(crate) jwks_url: Option<Url>,
    /// How often those are fetched, besides when a token names a new one. Default: "5m".
    pub(crate) jwks_refresh: Span,
    /// The one algorithm that is accepted. Default: HS256, RS256, the EC key's own, or EdDSA, by the key.
    #[schemars(with = "Option<String>")]
    pub(crate) algorithm: Option<jsonwebtoken::Algorithm>,
    /// What `iss` must be.
    pub(crate) issuer: Option<String>,
    /// What `aud` must include.
    pub(crate) audience: Option<String>,
    /// The claim that identifies the caller.
    pub(crate) id_claim: String,
    /// The claim that holds a tier, or a list of roles of which the first that a policy names counts.
    pub(crate) tier_claim: Option<String>,
    /// The caller's attributes, and the claim that each comes from.
    pub(crate) attrs: BTreeMap<String, String>,
}

impl Default for Jwt {
    fn default() -> Self {
        Self {
            secret_env: None,
            public_key_file: None,
            jwks_url: None,
            jwks_refresh: Span::seconds(300),
            algorithm: None,
            issuer: None,
            audience: None,
            id_claim: "sub".into(),
            tier_claim: None,
            attrs: BTreeMap::new(),
        }
    }
}

impl ApiKeys {
    fn default_header() -> Header {
        Header(HeaderName::from_static("x-api-key"))
    }
}
