//! The live settings are the part of an instance that a reload replaces.

use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use turnike::Config;

use super::Component;
use crate::{
    error::{Error, Result, ResultExt},
    identity::{self, Authenticator, SecretHash},
    messages::IdentityHeaders,
    net::tls,
    settings::Serve,
    upstream::Upstream,
};

/// These are the settings in force, with the files and secrets that they name already loaded.
#[derive(Clone)]
pub(crate) struct LiveSettings {
    pub(crate) serve: Serve,
    pub(crate) identity_headers: Arc<IdentityHeaders>,
    pub(crate) identity: Authenticator,
    /// Forward-auth has no upstream.
    pub(crate) upstream: Option<Arc<Upstream>>,
    pub(crate) admin_token: Option<SecretHash>,
    pub(crate) tls: Option<TlsAcceptor>,
}

impl LiveSettings {
    pub(crate) fn load(serve: Serve, config: &Config, running: Option<&Self>) -> Result<Self> {
        let (live, errors) = Self::load_each(serve, config, running);
        errors.into_iter().next().map_or(Ok(live), Err)
    }

    /// Loads the files and secrets of each component whose settings differ from `running`, and
    /// connects to nothing. Each component that fails adds an error.
    pub(crate) fn load_each(
        serve: Serve,
        config: &Config,
        running: Option<&Self>,
    ) -> (Self, Vec<Error>) {
        let admin_token = admin_token(&serve);
        let mut live = Self {
            identity_headers: IdentityHeaders::new(config, &serve).into(),
            identity: running.map(|it| it.identity.clone()).unwrap_or_default(),
            upstream: running.and_then(|it| it.upstream.clone()),
            admin_token: admin_token.as_ref().ok().copied().flatten(),
            tls: running.and_then(|it| it.tls.clone()),
            serve,
        };
        let mut errors = Vec::new();
        for component in Component::ALL {
            if running.is_none_or(|it| component.differs(&it.serve, &live.serve)) {
                errors.extend(live.load_component(component, None).err());
            }
        }
        errors.extend(admin_token.err());
        (live, errors)
    }

    /// Loads one component from its files. For API keys, `contents` may stand in for the file.
    pub(crate) fn load_component(
        &mut self,
        component: Component,
        contents: Option<Vec<u8>>,
    ) -> Result {
        let serve = &self.serve;
        match component {
            Component::ApiKeys => self.identity.load_keys(serve.api_keys.as_ref(), contents)?,
            Component::Jwt => self.identity.load_tokens(serve.jwt.as_ref())?,
            Component::Upstream => {
                let upstream = serve.upstream.as_ref().map(|url| Upstream::new(url, serve));
                self.upstream = upstream.transpose()?.map(Arc::new);
            }
            Component::Tls => self.tls = serve.tls.as_ref().map(tls::acceptor).transpose()?,
        }
        Ok(())
    }
}

/// Returns the admin token's hash. A token is required unless the listener is on loopback.
fn admin_token(serve: &Serve) -> Result<Option<SecretHash>> {
    let Some(address) = &serve.admin else { return Ok(None) };
    if let Some(token) = serve.admin_token()? {
        return Ok(Some(identity::hash(token.as_bytes())));
    }
    if !address.resolve().context(|| format!("cannot listen on {address}"))?.ip().is_loopback() {
        return Err(Error::Unset {
            setting: "serve.admin, which needs a token off loopback",
            name: "TURNIKE_ADMIN_TOKEN".into(),
        });
    }
    Ok(None)
}
