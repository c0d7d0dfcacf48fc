//! Finding the right server and connecting to it.

#[cfg(feature = "tls")]
mod certificates;
mod dial;
mod fault;
mod link;
mod login;
mod servers;
#[cfg(feature = "tls")]
mod tls;

pub(crate) use fault::{Fault, Kind};
pub(crate) use link::Link;
pub(crate) use servers::Servers;

pub(crate) use crate::settings::Address;
