//! The HTTP server bounds the time and the memory that any client can take.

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
