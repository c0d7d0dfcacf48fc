//! A component is a group of settings that name other files. Each is reloaded independently.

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

    /// Returns the name that the log uses for the component.
    pub(crate) fn setting(self) -> &'static str {
        match self {
            Self::ApiKeys => "serve.api_keys",
            Self::Jwt => "serve.jwt",
            Self::Upstream => "serve.upstream_ca_file",
            Self::Tls => "serve.tls",
        }
    }

    /// Returns the component's files, which must be loaded together.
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

    /// Returns whether a change may revoke a credential, in which case it must not wait for ever.
    pub(crate) fn can_revoke(self) -> bool {
        matches!(self, Self::ApiKeys | Self::Jwt)
    }

    /// Returns whether going from `old` to `new` requires the component to be rebuilt.
    pub(crate) fn differs(self, old: &Serve, new: &Serve) -> bool {
        match self {
            Self::ApiKeys => old.api_keys != new.api_keys,
            Self::Jwt => old.jwt != new.jwt,
            // The upstream client depends on many settings, so any change rebuilds it.
            Self::Upstream => old != new,
            Self::Tls => old.tls != new.tls,
        }
    }
}
