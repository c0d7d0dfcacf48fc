//! One request on one upstream connection, until its answer comes, also after its client has left.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use turnike::decide::Hold;

use super::{
    Call,
    multiplexer::Stream,
    pool::{Connection, Pool},
    upload::Upload,
};
use crate::bounds::Holding;

/// Dropping it closes its connection, or resets its stream, and lets go of its permits.
pub(super) struct Exchange {
    pub(super) lease: Lease,
    pub(super) upload: Option<Upload>,
    pub(super) hold: Option<Hold>,
    /// False if it has no permits, or only those of shadow limits, which must change nothing.
    pub(super) keeps_permit: bool,
    /// How long the upstream may take over each step, once nobody waits for it.
    pub(super) patience: Duration,
}

pub(super) enum Lease {
    /// With the pool that it goes back to.
    Alone(Connection, Weak<Pool>),
    Multiplexed(Stream),
}

impl Lease {
    pub(super) fn holding(&self) -> &Arc<Holding> {
        match self {
            Self::Alone(connection, _) => &connection.holding,
            Self::Multiplexed(stream) => stream.holding(),
        }
    }
}

impl Exchange {
    pub(super) fn new(lease: Lease, call: &Call<'_>, patience: Duration) -> Self {
        let keeps_permit = call.hold.is_some_and(Hold::is_enforced);
        if let Lease::Alone(connection, _) = &lease {
            connection.holding.assign(Some(call.client), keeps_permit);
        }
        Self {
            lease,
            upload: call.upload.cloned(),
            hold: call.hold.cloned(),
            keeps_permit,
            patience,
        }
    }

    /// Ends an exchange whose response is complete.
    pub(super) fn finish(self) {
        if let Lease::Alone(connection, pool) = self.lease
            && let Some(pool) = pool.upgrade()
        {
            pool.put(connection);
        }
    }
}
