//! The config file and each component have their own watcher, so that none waits for another.

use std::{path::PathBuf, time::Instant};

use tokio::sync::mpsc;
use turnike::{
    Turnike,
    file::{Watcher, WatcherGuard},
};

use super::ServeArgs;
use crate::{
    error::{Result, ResultExt},
    identity::api_keys,
    instance::Component,
    settings::{Serve, Setup},
};

#[derive(Clone, PartialEq, Eq)]
pub(super) enum WatchTarget {
    Config(PathBuf),
    Component(Component, Vec<PathBuf>),
}

/// A change reports that a new version of a target's files is ready.
pub(super) struct FileChange {
    pub(super) target: WatchTarget,
    pub(super) read_at: Instant,
    /// A TOML file is read at once, because it may be rewritten during parsing and half of it may
    /// still be valid. A PEM file is read later, when it is applied.
    pub(super) contents: Result<Option<Vec<u8>>>,
}

pub(super) struct Watchers {
    /// These watchers already record changes, but have no thread to report them yet.
    unstarted: Vec<(WatchTarget, Watcher)>,
    started: Vec<(WatchTarget, WatcherGuard)>,
    sender: mpsc::Sender<FileChange>,
    changes: mpsc::Receiver<FileChange>,
}

impl Watchers {
    /// Reads the settings. Each file is watched before it is read, so that no change is missed.
    pub(super) fn first_setup(args: &ServeArgs) -> Result<(Setup, Self)> {
        let (sender, changes) = mpsc::channel(1);
        let mut watchers = Self { unstarted: Vec::new(), started: Vec::new(), sender, changes };
        if let Some(path) = args.path()? {
            watchers.add(WatchTarget::Config(path.to_owned()));
        }
        let setup = args.setup(None)?;
        watchers.follow(&[&setup.serve]);
        Ok((setup, watchers))
    }

    /// Watches the files that these settings name, and stops watching those of other settings.
    pub(super) fn follow(&mut self, settings: &[&Serve]) {
        let named =
            settings.iter().flat_map(|serve| Component::ALL.map(|it| (it, it.files(serve))));
        let named = named.filter(|(_, files)| !files.is_empty());
        let targets = Vec::from_iter(
            named.map(|(component, files)| WatchTarget::Component(component, files)),
        );
        self.started.retain(|(it, _)| matches!(it, WatchTarget::Config(_)) || targets.contains(it));
        targets.into_iter().for_each(|target| self.add(target));
    }

    fn add(&mut self, target: WatchTarget) {
        let unstarted = self.unstarted.iter().map(|(known, _)| known);
        if unstarted.chain(self.started.iter().map(|(known, _)| known)).any(|it| *it == target) {
            return;
        }
        let mut watcher = Watcher::new();
        match &target {
            WatchTarget::Config(path) => watcher.add(path),
            WatchTarget::Component(component, files) => {
                files.iter().for_each(|path| watcher.add(path));
                if component.can_revoke() {
                    watcher.read_open_files();
                }
            }
        }
        self.unstarted.push((target, watcher));
    }

    /// Starts the new watchers. They tell `turnike` when a reload is waiting for a file.
    pub(super) fn start(&mut self, turnike: &Turnike) -> Result {
        for (target, mut watcher) in self.unstarted.drain(..) {
            watcher.report_to(turnike);
            let (watched, sender) = (target.clone(), self.sender.clone());
            let guard = watcher
                .start(move |_| watched.read(), move |change| _ = sender.blocking_send(change))
                .context(|| "cannot watch the files")?;
            self.started.push((target, guard));
        }
        Ok(())
    }

    pub(super) async fn next(&mut self) -> Option<FileChange> {
        self.changes.recv().await
    }
}

impl WatchTarget {
    fn read(&self) -> FileChange {
        let read_at = Instant::now();
        let contents = match self {
            Self::Config(path) => Some(Setup::contents(path)),
            Self::Component(Component::ApiKeys, files) => {
                files.first().map(|path| api_keys::read(path))
            }
            Self::Component(..) => None,
        };
        FileChange { target: self.clone(), read_at, contents: contents.transpose() }
    }
}
