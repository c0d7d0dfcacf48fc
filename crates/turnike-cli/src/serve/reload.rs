//! Reading the files, off the threads that serve, and putting them in force.

use std::sync::Arc;

use tokio::{sync::mpsc, task::spawn_blocking};
use turnike::file::{ConfigFile, Watcher};

use super::{
    Args, Instance, Live,
    signals::{Signal, Signals},
};
use crate::error::{Context, Result};

/// Reloads on each change and each SIGHUP, until a signal says to stop.
pub(super) async fn until_stopped(
    args: &Args,
    instance: &Arc<Instance>,
    watcher: Watcher,
    signals: &mut Signals,
) -> Result {
    let shared = (args.clone(), Arc::clone(instance));
    let read = move |watcher: &mut Watcher| Reading::take(&shared.0, &shared.1, watcher);
    let (changes, mut changed) = mpsc::channel(1);
    let _watching = watcher
        .start(read.clone(), move |reading| _ = changes.blocking_send(reading))
        .context(|| "cannot watch the files")?;
    loop {
        let reading = tokio::select! {
            Some(reading) = changed.recv() => reading,
            signal = signals.next() => {
                if signal == Signal::Stop {
                    return Ok(());
                }
                let read = read.clone();
                spawn_blocking(move || read(&mut Watcher::new())).await.context(|| "cannot reload")?
            }
        };
        apply(reading, instance).await;
    }
}

/// The files as they were at one moment.
pub(super) struct Reading {
    file: Option<ConfigFile>,
    live: Live,
    awaiting_restart: Vec<&'static str>,
}

impl Reading {
    pub(super) fn take(args: &Args, instance: &Instance, watcher: &mut Watcher) -> Result<Self> {
        let running = instance.live.load_full();
        let mut setup = args.setup(watcher)?;
        let awaiting_restart = setup.serve.keep_fixed(&running.serve);
        // The new rules must also work in the mode that goes on running.
        setup.validate()?;
        setup.serve.refuse_loop(instance.address)?;
        setup.builder().in_memory().build()?;
        let live = Live::load(setup.serve, &setup.config, Some(&running))?;
        Ok(Self { file: setup.file, live, awaiting_restart })
    }

    /// Tells whether the limiter took the rules. It reports a refusal itself.
    async fn put_in_force(self, instance: &Instance) -> bool {
        let Self { file, live, awaiting_restart } = self;
        live.identity.start().await;
        // Callers first: new rules over old keys could take a new key's holder for anonymous.
        let previous = instance.live.swap(Arc::new(live));
        let earlier =
            std::mem::replace(&mut *instance.awaiting_restart.lock(), awaiting_restart.clone());
        if file.is_some_and(|file| instance.turnike.reload_from(&file).is_err()) {
            instance.live.store(previous);
            *instance.awaiting_restart.lock() = earlier;
            return false;
        }
        if !awaiting_restart.is_empty() {
            tracing::warn!(
                settings = awaiting_restart.join(", "),
                "a restart is needed for these settings to change"
            );
        }
        true
    }
}

/// On an error, which is logged and counted, the running rules and settings stay in force.
pub(super) async fn apply(reading: Result<Reading>, instance: &Instance) {
    let unreported = match reading {
        Ok(reading) => match reading.put_in_force(instance).await {
            true => return,
            false => None,
        },
        Err(error) => Some(error.to_string()),
    };
    // Under the running settings, each file that is valid still takes effect: a slip elsewhere must
    // not keep a revoked key or an expiring certificate in force.
    let (running, config) = (instance.live.load_full(), instance.turnike.config());
    let refresh = move || Live::load_each(running.serve.clone(), &config, Some(&running));
    if let Ok((live, errors)) = spawn_blocking(refresh).await {
        instance.live.store(Arc::new(live));
        for error in errors.iter().map(ToString::to_string) {
            if Some(&error) != unreported.as_ref() {
                tracing::error!(
                    error,
                    "a file was not reloaded, and its earlier content stays in force"
                );
            }
        }
    }
    if let Some(error) = unreported {
        instance.turnike.report_failed_reload(&error);
    }
}
