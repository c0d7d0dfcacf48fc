//! Opening a connection to the upstream within the bounds.

use std::{net::IpAddr, sync::Arc, time::Duration};

use super::{error::Failure, stream::Wire};
use crate::{
    bounds::{Bounds, Charge, Side, weights},
    net::{Endpoint, Protocol},
};

/// Opens a connection for a client, within the bounds.
#[derive(Clone, Copy)]
pub(super) struct Dialer<'a> {
    pub(super) endpoint: &'a Endpoint,
    pub(super) patience: Duration,
    pub(super) bounds: &'a Arc<Bounds>,
    pub(super) client: IpAddr,
}

impl Dialer<'_> {
    /// The charge keeps it from being closed as idle.
    pub(super) async fn dial(self, protocol: Protocol) -> Result<(Wire, Charge), Failure> {
        let place = self.bounds.admit(Side::Upstream, self.client).await.ok_or(Failure::Full)?;
        let holding = place.holding();
        let in_use = holding.charge(0);
        holding.grow(
            weights::UPSTREAM_CONNECTION
                + if self.endpoint.url.is_https() { weights::TLS } else { 0 },
        );
        let connected =
            holding.unless_evicted(self.endpoint.connect(protocol, self.patience)).await;
        Ok((Wire { stream: connected.ok_or(Failure::Full)??, place }, in_use))
    }
}
