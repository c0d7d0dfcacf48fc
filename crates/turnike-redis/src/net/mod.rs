//! Finds the right server and connects to it.

#[cfg(feature = "tls")]
mod certificates;
mod connection;
mod dial;
mod fault;
mod login;
mod pool;
mod servers;
#[cfg(feature = "tls")]
mod tls;

pub(crate) use connection::Connection;
pub(crate) use fault::{Fault, FaultKind};
pub(crate) use servers::Servers;
