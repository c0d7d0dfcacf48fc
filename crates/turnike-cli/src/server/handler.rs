//! A listener gives the server a handler for its requests and a config for its connections.

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use tokio_rustls::TlsAcceptor;

use super::RequestGuard;
use crate::{error::BoxError, settings::Timeouts};

/// A handler answers the requests of one connection.
pub(crate) trait Handler: Send + Sync + 'static {
    type Body: Body<Data = Bytes, Error: Into<BoxError> + Send> + Send + 'static;

    fn handle(
        &self,
        request: Request<Incoming>,
        guard: &RequestGuard,
    ) -> impl Future<Output = Response<Self::Body>> + Send;
}

/// A connection keeps the config that it started with, even across a reload.
#[derive(Clone)]
pub(crate) struct ConnectionConfig {
    pub(crate) timeouts: Timeouts,
    pub(crate) max_header_bytes: usize,
    pub(crate) proxy_protocol: bool,
    pub(crate) tls: Option<TlsAcceptor>,
}
