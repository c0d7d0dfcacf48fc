//! The connector opens an upstream connection for a client, within the bounds.

use std::{net::IpAddr, sync::Arc, time::Duration};

use super::{error::SendError, stream::UpstreamSocket};
use crate::{
    bounds::{Allocation, Bounds, Side, weights},
    net::{Endpoint, HttpVersion},
};

#[derive(Clone, Copy)]
pub(super) struct Connector<'a> {
    pub(super) endpoint: &'a Endpoint,
    pub(super) max_wait: Duration,
    pub(super) bounds: &'a Arc<Bounds>,
    pub(super) client: IpAddr,
}

impl Connector<'_> {
    /// Connects, and returns an allocation that keeps the connection from being evicted as idle.
    pub(super) async fn connect(
        self,
        protocol: HttpVersion,
    ) -> Result<(UpstreamSocket, Allocation), SendError> {
        let slot = self.bounds.admit(Side::Upstream, self.client).await.ok_or(SendError::Full)?;
        let account = slot.account();
        let in_use = account.allocate(0);
        account.grow(
            weights::UPSTREAM_CONNECTION
                + if self.endpoint.url.is_https() { weights::TLS } else { 0 },
        );
        let connected =
            account.unless_evicted(self.endpoint.connect(protocol, self.max_wait)).await;
        Ok((UpstreamSocket { stream: connected.ok_or(SendError::Full)??, slot }, in_use))
    }
}
