//! The store thread's connection to one server.

use std::net::SocketAddr;

use redis::aio::MultiplexedConnection;
use tokio_util::sync::CancellationToken;

use crate::settings::ServerAddress;

/// A connection that closes when it is dropped.
#[derive(Debug)]
pub(crate) struct Connection {
    pub(crate) address: ServerAddress,
    /// The IP address that the name led to, so that further connections reach the same server.
    pub(crate) peers: Vec<SocketAddr>,
    pub(crate) redis: MultiplexedConnection,
    /// The token is cancelled when the connection ends, and cancelling it ends the connection.
    pub(crate) closed: CancellationToken,
}

/// A connection equals only itself, because an address may lead to a new server.
impl PartialEq for Connection {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}
