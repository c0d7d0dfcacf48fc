//! The driver: the one loop that takes batches, sends them and reports how they ended. It runs on
//! the store's thread once for each partition, and on a caller's runtime once for each server.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, thread, time::Instant};

use futures_util::future::select;
use redis::aio::MultiplexedConnection;
use tokio::task::yield_now;

use super::{
    dispatcher::Dispatcher, inbox::Inbox, repoll::repoll, runtime_connection::RuntimeConnection,
    send::send,
};
use crate::{batcher::DriverId, net::FaultKind};

/// Drives one partition on the store's thread, over whichever connection the partition has.
pub(super) async fn drive_partition(dispatcher: Arc<Dispatcher>, partition: usize) {
    drive(&dispatcher, &dispatcher.partitions[partition].inbox, None).await;
}

/// Opens a runtime's connection and drives it until it closes.
pub(super) async fn drive_runtime(dispatcher: Arc<Dispatcher>, runtime: Arc<RuntimeConnection>) {
    let _on_end = RuntimeGuard(&dispatcher, &runtime);
    // The parent is not kept, because dropping it is what closes this connection.
    let server = runtime.parent.upgrade().map(|it| (it.address.clone(), it.peers.clone()));
    let serve = async {
        let (address, peers) = server?;
        let (redis, io) = dispatcher.servers.dial(&address, peers).await.ok()?;
        runtime.health.lock().is_open = true;
        let driver = pin!(drive(&dispatcher, &runtime.inbox, Some((&runtime, &redis))));
        repoll(select(driver, io)).await;
        Some(())
    };
    runtime.closed.run_until_cancelled(serve).await;
}

/// Runs for ever. A driver on a caller's runtime has its `own` connection for all batches.
async fn drive(
    dispatcher: &Arc<Dispatcher>,
    inbox: &Inbox,
    own: Option<(&Arc<RuntimeConnection>, &MultiplexedConnection)>,
) {
    let (runtime, own_redis) = own.unzip();
    let id = runtime.cloned().map_or(DriverId::StoreThread, DriverId::Runtime);
    let mut calls = Vec::new();
    loop {
        let (partition, batch, result) = poll_fn(|context| {
            let old_calls = calls.len();
            for partition in inbox.take(context.waker()) {
                while let Some(batch) =
                    dispatcher.update(partition, |it| it.next_batch(Instant::now(), &id))
                {
                    runtime.inspect(|runtime| runtime.health.lock().idle_rounds = 0);
                    let redis = own_redis.unwrap_or(&batch.connection.redis).clone();
                    calls.push(Box::pin(async move {
                        let result = send(dispatcher, partition, &batch, redis).await;
                        (partition, batch, result)
                    }));
                }
            }
            // New calls are written before old replies are handled, so that the server is kept
            // busy meanwhile. The connection writes only between two polls of this loop.
            let skipped = if calls.len() > old_calls { old_calls } else { 0 };
            if skipped > 0 {
                context.waker().wake_by_ref();
            }
            for index in skipped..calls.len() {
                if let Poll::Ready(ended) = calls[index].as_mut().poll(context) {
                    drop(calls.remove(index));
                    return Poll::Ready(ended);
                }
            }
            Poll::Pending
        })
        .await;

        // This loop looks at the inbox again anyway, and a wake-up would rouse a second worker
        // thread.
        inbox.mute();
        let has_many_callers = batch.operations.len() > 1;
        match result {
            Ok(results) => dispatcher.update(partition, |it| it.complete(&batch, results)),
            Err(fault) => {
                if fault.kind == FaultKind::ReadOnly {
                    dispatcher.servers.pool.forget(&batch.connection);
                }
                dispatcher.update(partition, |it| it.fail(Instant::now(), batch, &fault));
                // A closed connection fails each call at once, so without a yield this loop would
                // starve the task that reconnects.
                yield_now().await;
            }
        }
        // The callers may ask again at once, and a yield lets them all into the next batch. A
        // paused runtime is behind with its replies, and must handle them before it answers a ping.
        if has_many_callers && !runtime.is_some_and(|runtime| runtime.health.lock().is_paused) {
            yield_now().await;
        }
    }
}

/// Fails a runtime's batches when its driver ends, be it by a closed connection, a shutdown of the
/// runtime or a panic.
struct RuntimeGuard<'a>(&'a Arc<Dispatcher>, &'a Arc<RuntimeConnection>);

impl Drop for RuntimeGuard<'_> {
    fn drop(&mut self) {
        let Self(dispatcher, runtime) = self;
        let mut health = runtime.health.lock();
        (health.is_open, health.lacks_io) = (false, thread::panicking());
        drop(health);
        dispatcher.update_all(|batcher| batcher.abandon(runtime));
    }
}
