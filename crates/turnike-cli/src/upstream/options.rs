//! The proxy gives the upstream client these options with each request.

use std::{net::IpAddr, sync::Arc};

use turnike::decide::Hold;

use super::{ConnectionAuth, Upload};
use crate::bounds::Bounds;

pub(crate) struct SendOptions<'a> {
    pub(crate) mode: SendMode,
    pub(crate) upload: Option<&'a Upload>,
    pub(crate) hold: Option<&'a Hold>,
    pub(crate) client: IpAddr,
    pub(crate) worker: usize,
    pub(crate) bounds: &'a Arc<Bounds>,
    pub(crate) auth: &'a ConnectionAuth,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SendMode {
    Http1,
    Http2,
    /// gRPC uses HTTP/2 with a longer timeout, as a response head may wait for the first message.
    Grpc,
}
