//! What the proxy tells the upstream client about one request.

use std::{net::IpAddr, sync::Arc};

use turnike::decide::Hold;

use super::{ConnectionAuth, Upload};
use crate::bounds::Bounds;

/// What goes with a request's head.
pub(crate) struct SendOptions<'a> {
    pub(crate) mode: ForwardMode,
    pub(crate) upload: Option<&'a Upload>,
    pub(crate) hold: Option<&'a Hold>,
    pub(crate) client: IpAddr,
    pub(crate) worker: usize,
    pub(crate) bounds: &'a Arc<Bounds>,
    pub(crate) connection_auth: &'a ConnectionAuth,
}

/// How a request is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ForwardMode {
    Http1,
    Http2,
    /// Over HTTP/2. A stream's head may come only with its first message.
    Grpc,
}
