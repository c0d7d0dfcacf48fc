//! The store's own thread. It connects, renews leases and keeps deadlines, whatever the callers'
//! runtimes are doing.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use tokio::{
    runtime::{Builder, Handle},
    spawn,
    sync::mpsc,
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use turnike_core::ManualClock;

use super::{
    dispatcher::Dispatcher,
    event_loop::{drive_partition, drive_runtime},
    runtime_connection::RuntimeConnections,
};
use crate::{
    batcher::Batcher,
    net::Servers,
    settings::{RedisSettings, SettingsError},
};

/// The pause between attempts to reach a server that is down.
const RETRY: Duration = Duration::from_millis(200);

/// The pause before reconnecting to a server that was up, in case it drops every connection at
/// once.
const RECONNECT: Duration = Duration::from_millis(1);

const UPKEEP: Duration = Duration::from_secs(1);

/// Starts the thread, and returns its runtime too. Once `stop` is cancelled, the thread sends what
/// is left and ends.
pub(crate) fn start(
    settings: RedisSettings,
    manual_clock: Option<ManualClock>,
    stop: CancellationToken,
) -> Result<(Arc<Dispatcher>, Handle), SettingsError> {
    let servers = Servers::new(&settings)?;
    let runtime =
        Builder::new_current_thread().enable_all().build().map_err(SettingsError::Thread)?;
    let (to_open, mut new_connections) = mpsc::unbounded_channel();
    let runtimes = RuntimeConnections::new(runtime.handle().id(), to_open);
    let dispatcher = Arc::new(Dispatcher::new(settings, servers, manual_clock, runtimes));
    let started = (Arc::clone(&dispatcher), runtime.handle().clone());
    let run = async move {
        for partition in 0..dispatcher.partitions.len() {
            spawn(keep_connected(Arc::clone(&dispatcher), partition));
            spawn(drive_partition(Arc::clone(&dispatcher), partition));
        }
        spawn(keep_deadlines(Arc::clone(&dispatcher)));
        spawn(renew_leases(Arc::clone(&dispatcher)));
        spawn(upkeep(Arc::clone(&dispatcher)));
        while let Some(Some(new)) = stop.run_until_cancelled(new_connections.recv()).await {
            new.handle.spawn(drive_runtime(Arc::clone(&dispatcher), Arc::clone(&new)));
        }
        drain(dispatcher).await;
    };
    let thread = thread::Builder::new().name("turnike-redis".to_owned());
    thread.spawn(move || runtime.block_on(run)).map_err(SettingsError::Thread)?;
    Ok(started)
}

/// Waits, for the timeout at most, until the partitions have sent all that they have.
pub(crate) async fn drain(dispatcher: Arc<Dispatcher>) {
    let deadline = Instant::now() + dispatcher.settings.timeout;
    for partition in &dispatcher.partitions {
        while !partition.read(Batcher::is_drained) && Instant::now() < deadline {
            sleep(Duration::from_millis(1)).await;
        }
    }
}

/// Connects a partition to its server, and again whenever the connection is lost or given up.
async fn keep_connected(dispatcher: Arc<Dispatcher>, index: usize) {
    let (partition, servers) = (&dispatcher.partitions[index], &dispatcher.servers);
    let probe = dispatcher.names.probe(index);
    loop {
        let (start, hint) = (Instant::now(), partition.read(|batcher| batcher.address.clone()));
        let connection = match servers.locate(&probe, hint).await {
            Ok(connection) => connection,
            Err(fault) => {
                dispatcher.update(index, |batcher| batcher.go_down(&fault));
                sleep(RETRY).await;
                continue;
            }
        };
        let (address, given_up) = (&connection.address, partition.reconnect.notified());
        dispatcher.update(index, |it| it.connect(Arc::clone(&connection), address.clone()));
        dispatcher.log.check_eviction(&connection);
        tokio::select! {
            () = given_up => {}
            () = connection.closed.cancelled() => {}
            () = servers.wait_for_failover(address) => {}
        }
        dispatcher.update(index, |batcher| batcher.disconnect(&connection));
        drop(connection);
        // A server that passes the probe but fails at once is retried no faster than a dead one.
        let was_up = partition.read(Batcher::health).is_ok() || start.elapsed() > RETRY;
        sleep(if was_up { RECONNECT } else { RETRY }).await;
    }
}

/// Ticks the batchers when one asks for it. Only a batcher with jobs does, so an idle store sleeps.
async fn keep_deadlines(dispatcher: Arc<Dispatcher>) {
    let interval = (dispatcher.settings.timeout / 20)
        .clamp(Duration::from_millis(1), Duration::from_millis(5));
    loop {
        dispatcher.tick_wanted.notified().await;
        let before = Instant::now();
        sleep(interval).await;
        // If the process was held up, the replies that arrived meanwhile must be read first.
        if before.elapsed() > 3 * interval {
            sleep(interval).await;
        }
        dispatcher.update_all(|batcher| batcher.tick(Instant::now(), interval));
    }
}

/// Renews four times a lease, so that a lease outlasts two renewals that fail.
async fn renew_leases(dispatcher: Arc<Dispatcher>) {
    loop {
        sleep(dispatcher.settings.lease / 4).await;
        dispatcher.update_all(Batcher::renew_leases);
    }
}

/// Logs the end of an outage, and looks after idle connections.
async fn upkeep(dispatcher: Arc<Dispatcher>) {
    loop {
        sleep(UPKEEP).await;
        if dispatcher.partitions.iter().all(|it| it.read(|batcher| batcher.connection().is_some()))
        {
            dispatcher.log.healthy(&dispatcher.partitions[0].read(|it| it.address.clone()));
        }
        dispatcher.runtimes.upkeep();
        dispatcher.update_all(Batcher::keep_alive);
    }
}
