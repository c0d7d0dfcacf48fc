//! The store thread's connections, one to each address.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use redis::RedisConnectionInfo;
use tokio::{sync::OnceCell, time};
use tokio_util::sync::CancellationToken;

use super::{
    connection::Connection,
    dial::{Dialer, resolve},
    fault::Fault,
};
use crate::settings::ServerAddress;

/// One attempt to connect, which the partitions that connect at the same time share.
type ConnectAttempt = OnceCell<Result<Arc<Connection>, Fault>>;

pub(crate) struct ConnectionPool {
    pub(super) dialer: Dialer,
    /// How long each step of connecting may take.
    pub(super) timeout: Duration,
    attempts: Mutex<HashMap<ServerAddress, Arc<ConnectAttempt>>>,
}

impl ConnectionPool {
    pub(super) fn new(dialer: Dialer, timeout: Duration) -> Self {
        Self { dialer, timeout, attempts: Mutex::default() }
    }

    /// The connection to `address`, which is opened if there is no live one.
    pub(super) async fn get(
        &self,
        address: &ServerAddress,
        login: &RedisConnectionInfo,
    ) -> Result<Arc<Connection>, Fault> {
        let attempt = {
            let mut attempts = self.attempts.lock();
            attempts.retain(|_, attempt| match attempt.get() {
                Some(result) => result.as_ref().is_ok_and(|it| !it.closed.is_cancelled()),
                None => true,
            });
            Arc::clone(attempts.entry(address.clone()).or_default())
        };
        attempt.get_or_init(|| self.open(address, login)).await.clone()
    }

    /// Stops handing out `connection`, because its name may lead to another server by now.
    pub(crate) fn forget(&self, connection: &Arc<Connection>) {
        let mut attempts = self.attempts.lock();
        attempts.retain(|_, attempt| !matches!(attempt.get(), Some(Ok(it)) if it == connection));
    }

    async fn open(
        &self,
        address: &ServerAddress,
        login: &RedisConnectionInfo,
    ) -> Result<Arc<Connection>, Fault> {
        // The resolver is left to its own time limits, which it may need to reach a second server.
        let mut peers = resolve(address).await?;
        let dialled = time::timeout(self.timeout, self.dialer.dial(address, login, &mut peers));
        let (redis, io) = dialled.await.map_err(|_| Fault::timed_out(address, self.timeout))??;
        let closed = CancellationToken::new();
        let connection =
            Connection { address: address.clone(), peers, redis, closed: closed.clone() };
        tokio::spawn(async move {
            let _on_end = closed.drop_guard_ref();
            closed.run_until_cancelled(io).await;
        });
        Ok(Arc::new(connection))
    }
}
