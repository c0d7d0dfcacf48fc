//! The store's own thread. It connects, sends, renews and keeps deadlines whatever the callers'
//! runtimes are doing.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::{Duration, Instant},
};

use tokio::{spawn, time::sleep};

use crate::{call::carry, net::Link, store::Shared};

/// Between attempts to reach a server that is down.
const RETRY: Duration = Duration::from_millis(200);

/// Before connecting again to one that was up, lest it drops every connection at once.
const RECONNECT: Duration = Duration::from_millis(1);

const UPKEEP: Duration = Duration::from_secs(1);

/// Runs until the store is dropped and has sent what it had left.
pub(crate) async fn run(shared: Arc<Shared>) {
    for lane in 0..shared.lanes.len() {
        spawn(keep_connected(Arc::clone(&shared), lane));
        spawn(send(Arc::clone(&shared), lane));
    }
    spawn(watch(Arc::clone(&shared)));
    spawn(renew(Arc::clone(&shared)));
    spawn(keep_up(Arc::clone(&shared)));
    shared.dropped.cancelled().await;
    drain(&shared).await;
}

/// Waits, for the timeout at most, until the lanes have sent what they have.
pub(crate) async fn drain(shared: &Shared) {
    let deadline = Instant::now() + shared.settings.timeout;
    for lane in &shared.lanes {
        while !lane.is_drained() && Instant::now() < deadline {
            sleep(Duration::from_millis(1)).await;
        }
    }
}

async fn keep_connected(shared: Arc<Shared>, lane: usize) {
    let (lane, probe) = (&shared.lanes[lane], shared.names.probe(lane));
    loop {
        let start = Instant::now();
        let is_located = match shared.servers.locate(&probe, lane.last_address()).await {
            Ok(link) => {
                lane.connected(&shared, Arc::clone(&link));
                let (checker, checked) = (Arc::clone(&shared), Arc::clone(&link));
                spawn(async move { checker.servers.check_eviction(&checked).await });
                let lost = async {
                    while lane.link().is_some() {
                        lane.lost_link.notified().await;
                    }
                };
                tokio::select! {
                    () = lost => {}
                    () = link.closed.cancelled() => lane.disconnect(&link),
                    () = shared.servers.until_deposed(&link.address) => lane.disconnect(&link),
                }
                true
            }
            Err(fault) => {
                lane.go_down(&shared, &fault);
                false
            }
        };
        let was_up = lane.health().is_ok() || (is_located && start.elapsed() > RETRY);
        sleep(if was_up { RECONNECT } else { RETRY }).await;
    }
}

async fn send(shared: Arc<Shared>, index: usize) {
    let lane = &shared.lanes[index];
    loop {
        lane.has_work.notified().await;
        while let Some(load) = lane.take(&shared) {
            shared.rouse_watch();
            let shared = Arc::clone(&shared);
            spawn(async move {
                let mut connection = load.link.connection.clone();
                carry(&shared, &shared.lanes[index], load, &mut connection).await.hand_out();
            });
        }
    }
}

/// Keeps the deadlines, by a tick that runs only while there is work.
async fn watch(shared: Arc<Shared>) {
    let tick =
        (shared.settings.timeout / 20).clamp(Duration::from_millis(1), Duration::from_millis(5));
    let tick_all = || shared.lanes.iter().filter(|lane| lane.tick(&shared, tick)).count() > 0;
    loop {
        let before = Instant::now();
        sleep(tick).await;
        // After the process was held up, answers that have arrived meanwhile are read first.
        if before.elapsed() > 3 * tick {
            sleep(tick).await;
        }
        if !tick_all() {
            shared.is_watching.store(false, SeqCst);
            if !tick_all() {
                shared.watch.notified().await;
            }
            shared.is_watching.store(true, SeqCst);
        }
    }
}

/// A lease outlasts two renewals that fail.
async fn renew(shared: Arc<Shared>) {
    loop {
        sleep(shared.settings.lease / 4).await;
        shared.lanes.iter().for_each(|lane| lane.renew_leases());
    }
}

async fn keep_up(shared: Arc<Shared>) {
    loop {
        sleep(UPKEEP).await;
        let mut links: Vec<Arc<Link>> =
            shared.lanes.iter().filter_map(|lane| lane.link()).collect();
        if links.len() == shared.lanes.len() {
            shared.log.healthy(&links[0].address);
        }
        links.sort_by_key(Arc::as_ptr);
        links.dedup_by_key(|link| Arc::as_ptr(link));
        links.iter().for_each(|link| link.shortcuts.tend());
        shared.lanes.iter().for_each(|lane| lane.keep_alive());
    }
}
