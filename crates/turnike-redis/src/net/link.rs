//! The background thread's connection to one server.

use std::net::SocketAddr;

use redis::aio::MultiplexedConnection;
use tokio_util::sync::CancellationToken;

use super::Address;
use crate::shortcut::Shortcuts;

/// It closes, with its shortcuts, when it is dropped.
#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) address: Address,
    /// Where the name led, so that shortcuts go to the very same server.
    pub(crate) peers: Vec<SocketAddr>,
    pub(crate) connection: MultiplexedConnection,
    /// Cancelled when the connection ends, and to end it.
    pub(crate) closed: CancellationToken,
    pub(crate) shortcuts: Shortcuts,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}
