//! The settings that name other files. Each is read and reloaded by itself.

use std::path::PathBuf;

use crate::settings::Serve;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Component {
    ApiKeys,
    Jwt,
    Upstream,
    Tls,
}

impl Component {
    pub(crate) const ALL: [Self; 4] = [Self::ApiKeys, Self::Jwt, Self::Upstream, Self::Tls];

    /// How the log names it.
    pub(crate) fn setting(self) -> &'static str {
        match self {
            Self::ApiKeys => "serve.api_keys",
            Self::Jwt => "serve.jwt",
            Self::Upstream => "serve.upstream_ca_file",
            Self::Tls => "serve.tls",
        }
    }

    /// Its files, which are only of use together.
    pub(crate) fn files(self, serve: &Serve) -> Vec<PathBuf> {
        match self {
            Self::ApiKeys => serve.api_keys.iter().map(|keys| keys.file.clone()).collect(),
            Self::Jwt => serve.jwt.iter().filter_map(|jwt| jwt.public_key_file.clone()).collect(),
            Self::Upstream => serve.upstream_ca_file.iter().cloned().collect(),
            Self::Tls => {
                serve.tls.iter().flat_map(|tls| [&tls.cert_file, &tls.key_file]).cloned().collect()
            }
        }
    }

    /// Whether a change to its files may revoke a credential, and so must not wait for ever.
    pub(crate) fn can_revoke(self) -> bool {
        matches!(self, Self::ApiKeys | Self::Jwt)
    }

    /// Whether going from `old` to `new` has to make it anew.
    pub(crate) fn differs(self, old: &Serve, new: &Serve) -> bool {
        match self {
            Self::ApiKeys => old.api_keys != new.api_keys,
            Self::Jwt => old.jwt != new.jwt,
            // It is made from many of the settings.
            Self::Upstream => old != new,
            Self::Tls => old.tls != new.tls,
        }
    }
}
