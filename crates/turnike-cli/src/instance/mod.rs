//! What the listeners of a running server share.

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
    /// Where it listens.
    pub(crate) address: SocketAddr,
    /// The settings that the file has changed and only a restart will.
    pub(crate) awaiting_restart: Mutex<Vec<&'static str>>,
    pub(crate) bad_checks: LogThrottle,
    /// Set when the time to drain is up. Each waiting request holds a receiver.
    pub(crate) dismissal: watch::Sender<bool>,
}
