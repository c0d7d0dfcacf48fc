//! The `[serve.api_keys]` and `[serve.jwt]` tables say how callers are verified.

use std::{collections::BTreeMap, path::PathBuf};

use http::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{DurationSetting, EnvVar, HeaderSetting, HttpUrl, NameList};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ApiKeys {
    /// The header that carries the key. Default: "x-api-key".
    #[serde(default = "ApiKeys::default_header")]
    pub(crate) header: HeaderSetting,
    /// The keys' hashes, which `turnike key new` writes.
    pub(crate) file: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Jwt {
    /// The environment variable that holds a shared secret.
    pub(crate) secret_env: Option<EnvVar>,
    /// How that secret is written. Default: "text".
    pub(crate) secret_encoding: SecretEncoding,
    /// Or RSA, P-256, P-384 or Ed25519 public keys, or a certificate, as PEM.
    pub(crate) public_key_file: Option<PathBuf>,
    /// Or where the issuer publishes its keys.
    pub(crate) jwks_url: Option<HttpUrl>,
    /// How often those are fetched, besides when none fits a token. Default: "5m".
    pub(crate) jwks_refresh: DurationSetting,
    /// The one algorithm that is accepted. Default: any that the key is for.
    #[schemars(with = "Option<String>")]
    pub(crate) algorithm: Option<jsonwebtoken::Algorithm>,
    /// What `iss` must be, or a list of which it must be one.
    pub(crate) issuer: Option<NameList>,
    /// What the token's audience must include, or a list of which it must include one.
    pub(crate) audience: Option<NameList>,
    /// The claim that holds the audience, or a list of them. Default: "aud".
    pub(crate) audience_claim: NameList,
    /// Whether a token must have `exp`.
    pub(crate) require_exp: bool,
    /// The claim that identifies the caller.
    pub(crate) id_claim: String,
    /// The claim that holds a tier, or a list of roles or scopes of which the first that a policy names counts.
    pub(crate) tier_claim: Option<String>,
    /// The caller's attributes, and the claim that each comes from.
    pub(crate) attrs: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum SecretEncoding {
    /// The text's own bytes sign the tokens.
    Text,
    /// The bytes that the text stands for do.
    Base64,
}

impl Default for Jwt {
    fn default() -> Self {
        Self {
            secret_env: None,
            secret_encoding: SecretEncoding::Text,
            public_key_file: None,
            jwks_url: None,
            jwks_refresh: DurationSetting::seconds(300),
            algorithm: None,
            issuer: None,
            audience: None,
            audience_claim: NameList(vec!["aud".into()]),
            require_exp: true,
            id_claim: "sub".into(),
            tier_claim: None,
            attrs: BTreeMap::new(),
        }
    }
}

impl ApiKeys {
    fn default_header() -> HeaderSetting {
        HeaderSetting(HeaderName::from_static("x-api-key"))
    }
}
