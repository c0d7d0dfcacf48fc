//! Three resources are bounded: client connections, upstream connections and memory.

use std::time::Duration;

/// A connection may be idle this long while the server is full or stopping. Closing it sooner would
/// lose a request that a busy client has already sent.
pub(crate) const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bound {
    Connections,
    UpstreamConnections,
    Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Client,
    Upstream,
}

impl Bound {
    pub(crate) const ALL: [Self; 3] = [Self::Connections, Self::UpstreamConnections, Self::Memory];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Connections => "connections",
            Self::UpstreamConnections => "upstream_connections",
            Self::Memory => "memory",
        }
    }

    pub(super) fn setting(self) -> &'static str {
        match self {
            Self::Connections | Self::UpstreamConnections => "serve.max_connections",
            Self::Memory => "serve.max_buffered_bytes",
        }
    }
}

impl Side {
    pub(super) fn bound(self) -> Bound {
        match self {
            Self::Client => Bound::Connections,
            Self::Upstream => Bound::UpstreamConnections,
        }
    }
}
