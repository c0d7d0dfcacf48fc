//! What a running server shares, and the part of it that a reload replaces.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use turnike::{Config, Turnike};

use crate::{
    deciding::DecidingHeaders,
    error::{Context, Error, Result},
    identity::{self, Hash, Identity},
    log::Seldom,
    proxy::Upstream,
    server::{Server, Terms},
    settings::Serve,
    tls,
};

pub(crate) struct Instance {
    pub(crate) turnike: Turnike,
    pub(crate) live: ArcSwap<Live>,
    pub(crate) server: Arc<Server>,
    /// The settings that the file has changed and only a restart will.
    pub(crate) awaiting_restart: Mutex<Vec<&'static str>>,
    pub(crate) bad_checks: Seldom,
    /// Set when the time to drain is up. Each waiting request holds a receiver.
    pub(super) dismissal: watch::Sender<bool>,
}

/// The settings in force, with the files and secrets that they name.
pub(crate) struct Live {
    pub(crate) serve: Serve,
    pub(crate) deciding: DecidingHeaders,
    pub(crate) identity: Identity,
    /// `None` under forward-auth.
    pub(crate) upstream: Option<Upstream>,
    pub(crate) admin_token: Option<Hash>,
    tls: Option<TlsAcceptor>,
}

impl Live {
    pub(super) fn load(serve: Serve, config: &Config, running: Option<&Self>) -> Result<Self> {
        Ok(Self {
            deciding: DecidingHeaders::new(config, &serve),
            identity: Identity::load(&serve, running.map(|live| &live.identity))?,
            upstream: serve.upstream.as_ref().map(|url| Upstream::new(url, &serve)).transpose()?,
            admin_token: admin_token(&serve)?,
            tls: serve.tls.as_ref().map(tls::acceptor).transpose()?,
            serve,
        })
    }

    pub(super) fn terms(&self) -> Terms {
        let Serve { timeouts, max_header_bytes, .. } = self.serve;
        Terms { timeouts, max_header_bytes, tls: self.tls.clone() }
    }
}

/// The admin listener's token, which it must have unless it is on loopback.
pub(crate) fn admin_token(serve: &Serve) -> Result<Option<Hash>> {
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
