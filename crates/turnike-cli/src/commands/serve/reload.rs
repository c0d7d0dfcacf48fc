//! A reload reads files off the worker threads, and applies each file independently.

use std::{sync::Arc, time::Instant};

use tokio::{sync::Notify, task::spawn_blocking};

use super::{
    ServeArgs,
    signals::{Signal, Signals},
    watchers::{FileChange, WatchTarget, Watchers},
};
use crate::{
    error::{Result, ResultExt},
    instance::{Component, Instance, LiveSettings},
    settings::{Serve, Setup},
};

/// Reloads on each change and each SIGHUP, until a signal says to stop.
pub(super) async fn until_stopped(
    args: &ServeArgs,
    instance: &Arc<Instance>,
    mut watchers: Watchers,
    signals: &mut Signals,
) -> Result {
    watchers.start(&instance.turnike)?;
    let reloader = Reloader { args, instance, watchers, unmet: None, failing: Vec::new() };
    let hangup = Notify::new();
    let stopped = async {
        while signals.next().await != Signal::Stop {
            hangup.notify_one();
        }
    };
    // The two run concurrently, so that a slow reload does not delay the stop.
    tokio::select! {
        () = stopped => {}
        () = reloader.run(&hangup) => {}
    }
    Ok(())
}

/// The reloader is the only writer of `Instance::live`. If a reload fails, it logs and counts the
/// error, and the running settings stay in force.
struct Reloader<'a> {
    args: &'a ServeArgs,
    instance: &'a Arc<Instance>,
    watchers: Watchers,
    /// The latest config file is kept here if a file that it names failed to load. It is tried
    /// again when that file changes.
    unmet: Option<ConfigVersion>,
    /// The latest reload of these components failed.
    failing: Vec<Component>,
}

/// A version of the config file has passed validation, but the files that it names are unread.
#[derive(Clone)]
struct ConfigVersion {
    setup: Setup,
    awaiting_restart: Vec<&'static str>,
}

impl Reloader<'_> {
    async fn run(mut self, hangup: &Notify) {
        let mut last_hangup = None;
        loop {
            tokio::select! {
                Some(change) = self.watchers.next() => {
                    // A change that was read before the last SIGHUP would undo that reload.
                    if Some(change.read_at) > last_hangup {
                        self.apply(change).await;
                    }
                }
                () = hangup.notified() => {
                    last_hangup = Some(Instant::now());
                    // Credentials go first, or new rules could treat a new key as anonymous.
                    for component in Component::ALL {
                        self.reload_component(component, Ok(None)).await;
                    }
                    self.reload_config(Ok(None)).await;
                }
            }
        }
    }

    async fn apply(&mut self, FileChange { target, contents, .. }: FileChange) {
        let WatchTarget::Component(component, files) = target else {
            return self.reload_config(contents).await;
        };
        let is_named_by = |serve: &Serve| component.files(serve) == files;
        if is_named_by(&self.instance.live.load_full().serve) {
            self.reload_component(component, contents).await;
        }
        if let Some(version) = self.unmet.take_if(|it| is_named_by(&it.setup.serve))
            && let Err(error) = self.put_in_force(version).await
        {
            self.instance.turnike.report_failed_reload(&error);
        }
    }

    async fn reload_component(&mut self, component: Component, contents: Result<Option<Vec<u8>>>) {
        let mut live = LiveSettings::clone(&self.instance.live.load());
        let has_files = !component.files(&live.serve).is_empty();
        match off_thread(move || live.load_component(component, contents?).map(|()| live)).await {
            Ok(live) => {
                self.instance.live.store(Arc::new(live));
                self.report_success(component, has_files);
            }
            Err(error) => {
                self.failing.extend(Some(component).filter(|it| !self.failing.contains(it)));
                self.instance.turnike.report_file_reload(component.setting(), Err(&error));
            }
        }
    }

    /// Reports a success if it ends a run of failures, or if it `is_news`.
    fn report_success(&mut self, component: Component, is_news: bool) {
        if is_news || self.failing.contains(&component) {
            self.failing.retain(|it| *it != component);
            self.instance.turnike.report_file_reload(component.setting(), Ok(()));
        }
    }

    async fn reload_config(&mut self, contents: Result<Option<Vec<u8>>>) {
        self.unmet = None;
        let (args, instance) = (self.args.clone(), Arc::clone(self.instance));
        let outcome =
            match off_thread(move || ConfigVersion::take(&args, contents?, &instance)).await {
                Ok(version) => self.put_in_force(version).await,
                Err(error) => Err(error),
            };
        if let Err(error) = outcome {
            self.instance.turnike.report_failed_reload(&error);
        }
    }

    /// Applies a config version, reading only the files of components whose settings changed. The
    /// limiter reports the result of its own reload.
    async fn put_in_force(&mut self, version: ConfigVersion) -> Result {
        let instance = self.instance;
        let (running, ConfigVersion { setup, awaiting_restart }) =
            (instance.live.load_full(), version.clone());
        self.watchers.follow(&[&running.serve, &setup.serve]);
        self.watchers.start(&instance.turnike)?;
        let (Setup { file, config, serve }, earlier) = (setup, Arc::clone(&running));
        let live = off_thread(move || LiveSettings::load(serve, &config, Some(&earlier))).await;
        let live = Arc::new(live.inspect_err(|_| self.unmet = Some(version))?);
        live.identity.start().await;
        // Credentials go first, or the new rules could treat a new key's owner as anonymous.
        instance.live.store(Arc::clone(&live));
        let awaited =
            std::mem::replace(&mut *instance.awaiting_restart.lock(), awaiting_restart.clone());
        if file.is_some_and(|file| instance.turnike.reload_from(&file).is_err()) {
            instance.live.store(running);
            *instance.awaiting_restart.lock() = awaited;
            return Ok(());
        }
        self.watchers.follow(&[&live.serve]);
        for component in
            Component::ALL.into_iter().filter(|it| it.differs(&running.serve, &live.serve))
        {
            self.report_success(component, false);
        }
        if !awaiting_restart.is_empty() {
            tracing::warn!(
                settings = awaiting_restart.join(", "),
                "a restart is needed for these settings to change"
            );
        }
        Ok(())
    }
}

impl ConfigVersion {
    fn take(args: &ServeArgs, contents: Option<Vec<u8>>, instance: &Instance) -> Result<Self> {
        let mut setup = args.setup(contents)?;
        let awaiting_restart = setup.serve.keep_fixed(&instance.live.load().serve);
        // The new rules must also work with the settings that cannot change.
        setup.validate()?;
        setup.serve.refuse_loop(instance.address)?;
        setup.builder().in_memory().build()?;
        Ok(Self { setup, awaiting_restart })
    }
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    spawn_blocking(work).await.context(|| "cannot reload")?
}
