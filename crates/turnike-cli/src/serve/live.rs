//! What a running server shares, and the part of it that a reload replaces.

use std::{net::SocketAddr, sync::Arc};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use turnike::{Config, Turnike};

use crate::{
    deciding::DecidingHeaders,
    error::{Context, Error, Result, or_kept},
    identity::{self, Hash, Identity},
    log::Seldom,
    proxy::Upstream,
    server::Server,
    settings::Serve,
    tls,
};

pub(crate) struct Instance {
    pub(crate) turnike: Turnike,
    pub(crate) live: ArcSwap<Live>,
    pub(crate) server: Arc<Server>,
    /// Where it listens.
    pub(super) address: SocketAddr,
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
    pub(crate) upstream: Option<Arc<Upstream>>,
    pub(crate) admin_token: Option<Hash>,
    pub(super) tls: Option<TlsAcceptor>,
}

impl Live {
    pub(super) fn load(serve: Serve, config: &Config, running: Option<&Self>) -> Result<Self> {
        let (live, errors) = Self::load_each(serve, config, running);
        errors.into_iter().next().map_or(Ok(live), Err)
    }

    /// Reads each file and secret by itself, and connects to nothing. One that fails adds an error
    /// and stays as it is in `running`.
    pub(crate) fn load_each(
        serve: Serve,
        config: &Config,
        running: Option<&Self>,
    ) -> (Self, Vec<Error>) {
        let mut errors = Vec::new();
        let upstream = serve.upstream.as_ref().map(|url| Upstream::new(url, &serve).map(Arc::new));
        let tls = serve.tls.as_ref().map(tls::acceptor);
        let live = Self {
            deciding: DecidingHeaders::new(config, &serve),
            identity: Identity::load(&serve, running.map(|it| &it.identity), &mut errors),
            upstream: or_kept(upstream, running.map(|it| &it.upstream), &mut errors),
            admin_token: or_kept(
                admin_token(&serve).transpose(),
                running.map(|it| &it.admin_token),
                &mut errors,
            ),
            tls: or_kept(tls, running.map(|it| &it.tls), &mut errors),
            serve,
        };
        (live, errors)
    }
}

/// The admin listener's token, which it must have unless it is on loopback.
fn admin_token(serve: &Serve) -> Result<Option<Hash>> {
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
