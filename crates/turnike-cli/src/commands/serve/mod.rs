//! `turnike serve` starts the listeners, reloads their settings and stops them.

mod args;
mod reload;
mod signals;
mod watchers;

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwap;
use tokio::{
    task::JoinHandle,
    time::{sleep, timeout},
};

pub(crate) use self::args::ServeArgs;
use self::{
    signals::{Signal, Signals},
    watchers::Watchers,
};
use crate::{
    bounds::{self, Bounds},
    error::{Result, ResultExt},
    instance::{Instance, LiveSettings},
    listeners::{admin, forward_auth::ForwardAuth, proxy::Proxy},
    log,
    server::{self, ConnectionConfig, Server, ShutdownHandle, Workers},
    settings::Serve,
};

/// Requests that are still queued when a drain ends get this long to receive their responses.
const LAST_ANSWERS: Duration = Duration::from_millis(250);

const IDENTITY_ADVICE: &str = "callers are verified under [serve.api_keys] and [serve.jwt], and \
    `turnike explain` with --header tells why a credential fails";

pub(crate) async fn run(args: &ServeArgs) -> Result {
    let (setup, watchers) = Watchers::first_setup(args)?;
    let serve = &setup.serve;
    let _log = log::start(serve.log_format, serve.log_level).context(|| "cannot start the log")?;
    let mut signals = Signals::new().context(|| "cannot listen for signals")?;
    let turnike = setup.builder().build()?;
    turnike.advise_on_unidentified(IDENTITY_ADVICE);
    let live = LiveSettings::load(serve.clone(), &setup.config, None)?;
    let listener = server::bind(&serve.address())?;
    let admin = serve.admin.as_ref().map(server::bind).transpose()?;
    let address = local_address(&listener)?;
    let admin_address = admin.as_ref().map(local_address).transpose()?;
    serve.refuse_loop(address)?;
    live.identity.start().await;

    let bounds = Bounds::new(connection_capacity(serve), serve.max_buffered_bytes);
    let instance = Arc::new(Instance {
        server: Server::new(bounds, turnike.clone()),
        turnike,
        live: ArcSwap::from_pointee(live),
        address,
        awaiting_restart: Default::default(),
        bad_checks: Default::default(),
        dismissal: Default::default(),
    });
    let (workers, shutdown) =
        Workers::start(serve.workers().into()).context(|| "cannot start the workers")?;
    let serving = start(&instance, listener, workers).context(|| "cannot start listening")?;
    if let Some(listener) = admin {
        admin::start(&instance, listener).context(|| "cannot start the admin listener")?;
    }
    tracing::info!(
        %address,
        mode = if serve.upstream.is_some() { "proxy" } else { "forward-auth" },
        upstream = serve.upstream.as_ref().map(tracing::field::display),
        admin = admin_address.map(tracing::field::display),
        workers = serve.workers(),
        "listening"
    );

    reload::until_stopped(args, &instance, watchers, &mut signals).await?;
    drain(&instance, serving, shutdown, signals).await;
    Ok(())
}

fn start(
    instance: &Arc<Instance>,
    listener: TcpListener,
    workers: Workers,
) -> std::io::Result<JoinHandle<()>> {
    let runtime = workers.first().clone();
    let _entered = runtime.enter();
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let (server, instance) = (Arc::clone(&instance.server), Arc::clone(instance));
    let connection_config = {
        let instance = Arc::clone(&instance);
        move || connection_config(&instance.live.load())
    };
    if instance.live.load().upstream.is_none() {
        let open = |peer, _, _| ForwardAuth { instance, peer };
        return Ok(runtime.spawn(server.run(listener, workers, connection_config, open)));
    }
    let open = move |peer, is_tls, worker| Proxy::new(&instance, peer, is_tls, worker);
    Ok(runtime.spawn(server.run(listener, workers, connection_config, open)))
}

fn connection_config(live: &LiveSettings) -> ConnectionConfig {
    let Serve { timeouts, max_header_bytes, proxy_protocol, .. } = live.serve;
    ConnectionConfig { timeouts, max_header_bytes, proxy_protocol, tls: live.tls.clone() }
}

/// Lets requests finish, until the drain timeout passes or a second signal arrives.
async fn drain(
    instance: &Instance,
    mut serving: JoinHandle<()>,
    shutdown: ShutdownHandle,
    mut signals: Signals,
) {
    let server = &instance.server;
    server.drain();
    tracing::info!(connections = server.connections(), "draining");
    // Reserve time for the last responses and log lines, so the process exits within the timeout.
    let time = *instance.live.load().serve.timeouts.drain;
    let time = time.saturating_sub(2 * (LAST_ANSWERS + log::LAST_LINES)).max(time / 2);
    let mut is_drained = tokio::select! {
        _ = &mut serving => true,
        () = sleep(time) => false,
        () = async { while signals.next().await != Signal::Stop {} } => false,
    };
    if !is_drained && instance.dismiss_waiters() {
        is_drained = timeout(LAST_ANSWERS, serving).await.is_ok();
    }
    let connections = server.connections();
    shutdown.stop().await;
    if let Some(redis) = instance.turnike.redis() {
        redis.flush().await;
    }
    instance.turnike.flush_log();
    if is_drained {
        tracing::info!("stopped");
    } else {
        tracing::warn!(connections, "stopped with connections still open");
    }
}

fn local_address(listener: &TcpListener) -> Result<SocketAddr> {
    listener.local_addr().context(|| "cannot read the listener's address")
}

/// Returns `max_connections`, or fewer if the limit on open files cannot give each two descriptors.
fn connection_capacity(serve: &Serve) -> u32 {
    // These descriptors are reserved for files, name lookups and Redis.
    const OTHERS: u32 = 112;
    let reserve =
        OTHERS + admin::MAX_CONNECTIONS + 3 * bounds::CLOSING + 4 * u32::from(serve.workers());
    let reserve = u64::from(reserve);
    let wanted = 2 * u64::from(serve.max_connections) + reserve;
    // Ask for the maximum, because a Redis Cluster may need more than its part of the reserve.
    let open_files = rlimit::increase_nofile_limit(u64::MAX).unwrap_or(wanted);
    if open_files >= wanted {
        return serve.max_connections;
    }
    let connections =
        u32::try_from(open_files.saturating_sub(reserve) / 2).unwrap_or(u32::MAX).max(1);
    tracing::info!(
        open_files,
        connections,
        "the limit on open files allows fewer connections than max_connections"
    );
    connections
}
