//! A watcher for the config file and one for each part's files, so that none waits for another.

use std::{path::PathBuf, time::Instant};

use tokio::sync::mpsc;
use turnike::{
    Turnike,
    file::{Watcher, WatcherGuard},
};

use super::Args;
use crate::{
    error::{Context, Result},
    identity::api_keys,
    instance::Part,
    settings::{Serve, Setup},
};

/// What is watched.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Subject {
    Config(PathBuf),
    Part(Part, Vec<PathBuf>),
}

/// A version of a subject's files that is ready.
pub(super) struct Change {
    pub(super) subject: Subject,
    pub(super) read_at: Instant,
    /// For the TOML files, whose first half may be valid and whose parsing may outlast their next
    /// change. A PEM file is read when it is put in force.
    pub(super) contents: Result<Option<Vec<u8>>>,
}

pub(super) struct Watchers {
    /// Those that already notice changes, and have no thread to report them yet.
    unstarted: Vec<(Subject, Watcher)>,
    started: Vec<(Subject, WatcherGuard)>,
    sender: mpsc::Sender<Change>,
    changes: mpsc::Receiver<Change>,
}

impl Watchers {
    /// Reads the settings. Each file is watched before it is read, so that no change is missed.
    pub(super) fn first_setup(args: &Args) -> Result<(Setup, Self)> {
        let (sender, changes) = mpsc::channel(1);
        let mut watchers = Self { unstarted: Vec::new(), started: Vec::new(), sender, changes };
        if let Some(path) = args.path()? {
            watchers.add(Subject::Config(path.to_owned()));
        }
        let setup = args.setup(None)?;
        watchers.follow(&[&setup.serve]);
        Ok((setup, watchers))
    }

    /// Watches the files that these settings name, and no longer those of any others.
    pub(super) fn follow(&mut self, settings: &[&Serve]) {
        let named = settings.iter().flat_map(|serve| Part::ALL.map(|it| (it, it.files(serve))));
        let named = named.filter(|(_, files)| !files.is_empty());
        let subjects = Vec::from_iter(named.map(|(part, files)| Subject::Part(part, files)));
        self.started.retain(|(it, _)| matches!(it, Subject::Config(_)) || subjects.contains(it));
        subjects.into_iter().for_each(|subject| self.add(subject));
    }

    fn add(&mut self, subject: Subject) {
        let unstarted = self.unstarted.iter().map(|(known, _)| known);
        if unstarted.chain(self.started.iter().map(|(known, _)| known)).any(|it| *it == subject) {
            return;
        }
        let mut watcher = Watcher::new();
        match &subject {
            Subject::Config(path) => watcher.add(path),
            Subject::Part(part, files) => {
                files.iter().for_each(|path| watcher.add(path));
                if part.can_revoke() {
                    watcher.read_open_files();
                }
            }
        }
        self.unstarted.push((subject, watcher));
    }

    /// Has the watchers that are new report their changes, and their waits to `turnike`.
    pub(super) fn start(&mut self, turnike: &Turnike) -> Result {
        for (subject, mut watcher) in self.unstarted.drain(..) {
            watcher.report_to(turnike);
            let (watched, sender) = (subject.clone(), self.sender.clone());
            let guard = watcher
                .start(move |_| watched.read(), move |change| _ = sender.blocking_send(change))
                .context(|| "cannot watch the files")?;
            self.started.push((subject, guard));
        }
        Ok(())
    }

    pub(super) async fn next(&mut self) -> Option<Change> {
        self.changes.recv().await
    }
}

impl Subject {
    fn read(&self) -> Change {
        let read_at = Instant::now();
        let contents = match self {
            Self::Config(path) => Some(Setup::contents(path)),
            Self::Part(Part::ApiKeys, files) => files.first().map(|path| api_keys::read(path)),
            Self::Part(..) => None,
        };
        Change { subject: self.clone(), read_at, contents: contents.transpose() }
    }
}
