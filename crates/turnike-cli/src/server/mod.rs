//! An HTTP server that no client can hold up.

mod activity;
mod connection;
mod fragments;
mod handler;
mod hang_up;
mod listener;
mod oversized;
mod pacer;
mod proxy_protocol;
mod request_guard;
mod response;
mod socket;
mod streams;
mod workers;

pub(crate) use self::{
    handler::{ConnectionConfig, Handler},
    listener::{Server, bind},
    request_guard::RequestGuard,
    workers::{ShutdownHandle, Workers},
};
