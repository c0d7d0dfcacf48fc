//! An exchange owns one request's upstream connection and permits, until the response ends.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use turnike::decide::Hold;

use super::{
    SendOptions,
    multiplexer::StreamLease,
    pool::{Http1Connection, Pool},
    upload::Upload,
};
use crate::bounds::Account;

/// Dropping an exchange closes its connection or resets its stream, and releases its permits.
pub(super) struct UpstreamExchange {
    pub(super) lease: Lease,
    pub(super) upload: Option<Upload>,
    pub(super) hold: Option<Hold>,
    /// This is true only for permits of enforced limits, as shadow limits must change nothing.
    pub(super) keeps_permit: bool,
    /// The upstream may take this long over each step, once no client is waiting for it.
    pub(super) max_wait: Duration,
}

pub(super) enum Lease {
    /// The connection returns to this pool when the exchange finishes.
    Http1(Http1Connection, Weak<Pool>),
    Http2(StreamLease),
}

impl Lease {
    pub(super) fn account(&self) -> &Arc<Account> {
        match self {
            Self::Http1(connection, _) => &connection.account,
            Self::Http2(stream) => stream.account(),
        }
    }
}

impl UpstreamExchange {
    pub(super) fn new(lease: Lease, options: &SendOptions<'_>, max_wait: Duration) -> Self {
        let keeps_permit = options.hold.is_some_and(Hold::is_enforced);
        if let Lease::Http1(connection, _) = &lease {
            connection.account.assign(Some(options.client), keeps_permit);
        }
        Self {
            lease,
            upload: options.upload.cloned(),
            hold: options.hold.cloned(),
            keeps_permit,
            max_wait,
        }
    }

    /// Ends an exchange whose response is complete.
    pub(super) fn finish(self) {
        if let Lease::Http1(connection, pool) = self.lease
            && let Some(pool) = pool.upgrade()
        {
            pool.put(connection);
        }
    }
}
