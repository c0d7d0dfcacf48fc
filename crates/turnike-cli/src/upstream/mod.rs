//! The HTTP client that sends admitted requests to the upstream, and streams their bodies.

mod body_timeout;
mod client;
mod connection_auth;
mod connector;
mod download;
mod error;
mod exchange;
mod multiplexer;
mod options;
mod pool;
mod send;
mod stream;
mod upload;
mod wind_down;

pub(crate) use self::{
    body_timeout::BodyTimeout,
    client::Upstream,
    connection_auth::ConnectionAuth,
    download::Download,
    error::SendError,
    options::{SendMode, SendOptions},
    upload::Upload,
};
