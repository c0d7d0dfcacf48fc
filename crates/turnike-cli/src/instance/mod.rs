//! An instance is the state that the listeners of a running server share.

mod component;
mod decision;
mod live;

use std::{net::SocketAddr, sync::Arc};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::watch;
use turnike::Turnike;

use crate::{log::LogThrottle, server::Server};

pub(crate) use self::{component::Component, decision::FinalVerdict, live::LiveSettings};

pub(crate) struct Instance {
    pub(crate) turnike: Turnike,
    pub(crate) live: ArcSwap<LiveSettings>,
    pub(crate) server: Arc<Server>,
    /// The main listener is bound to this address.
    pub(crate) address: SocketAddr,
    /// These settings have changed in the file, but take effect only after a restart.
    pub(crate) awaiting_restart: Mutex<Vec<&'static str>>,
    pub(crate) bad_checks: LogThrottle,
    /// This is set when the drain timeout passes. Each waiting request holds a receiver.
    pub(crate) dismissal: watch::Sender<bool>,
}
