//! Noticing that files have changed, and waiting until they are whole.
//!
//! Changes are found by looking at what each path leads to, which works through any symbolic link
//! and on file systems that send no events. Events only tell whether a writer has finished.

mod pending;
#[cfg_attr(not(target_os = "linux"), path = "no_writers.rs")]
mod writers;

use std::{
    fs, io, mem,
    path::{self, Path, PathBuf},
    sync::{
        Arc, Weak,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant, SystemTime},
};

use self::{
    pending::{LONGEST_WAIT, Look, PendingChange, Readiness, Writing},
    writers::Writers,
};
use super::ConfigFile;
use crate::{
    ConfigError, Turnike,
    document::{
        Document, MAX_BYTES,
        text::{about, read_bytes},
    },
    instance::TurnikeState,
    observe::WaitingReload,
};

const TICK: Duration = Duration::from_millis(200);

/// The polling interval while files are rewritten constantly, and are complete only for moments.
const QUICK_TICK: Duration = Duration::from_millis(10);

/// The polling interval when `QUICK_TICK` has missed every such moment. It is only for files that
/// may revoke a credential.
const QUICKEST_TICK: Duration = Duration::from_micros(100);

/// Calls closures when files change, on a thread of its own. For the rules alone, use
/// [`Turnike::watch_file`].
///
/// It follows writes in place, renames, deletions and swapped symbolic links. A change counts once
/// the files have stayed the same for a second and, on Linux, their writers have closed them.
/// Files that keep changing are read every three seconds, between two writes.
///
/// A watcher's files are read together, as a certificate and its key must be. Give a file that
/// should not wait for those a watcher of its own.
///
/// ```no_run
/// use turnike::file::{ConfigFile, Watcher};
///
/// let read = |watcher: &mut Watcher| {
///     watcher.add("turnike.toml"); // before reading, so that no change is missed
///     ConfigFile::read("turnike.toml")
/// };
/// let mut watcher = Watcher::new();
/// let turnike = read(&mut watcher)?.builder().build()?;
/// watcher.report_to(&turnike);
/// let guard = watcher.start(read, move |file| match file {
///     Ok(file) => _ = turnike.reload_from(&file),
///     Err(error) => turnike.report_failed_reload(&error),
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
pub struct Watcher {
    files: Vec<(PathBuf, Option<FileStamp>)>,
    writers: Writers,
    pending: Option<PendingChange>,
    reads_open_files: bool,
    /// The file whose change was seen last.
    latest: PathBuf,
    waiting: Option<WaitingReload>,
    reported_to: Weak<TurnikeState>,
}

/// A running [`Watcher`], which stops when this is dropped.
#[derive(Debug)]
#[must_use = "dropping it stops the watcher"]
pub struct WatcherGuard {
    _alive: mpsc::Sender<()>,
}

impl Watcher {
    /// A watcher of no files yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Watches `path` for changes from now on, unless it is watched already. It need not exist.
    pub fn add(&mut self, path: impl AsRef<Path>) {
        let path = path::absolute(&path).unwrap_or_else(|_| path.as_ref().to_owned());
        if self.files.iter().all(|(known, _)| *known != path) {
            self.writers.follow(&path);
            let stamp = FileStamp::of(&path);
            self.files.push((path, stamp));
        }
    }

    /// Also reads files that their writer keeps open: every three seconds if they have outgrown the
    /// version that was read last, or else once they have not grown for that long and are not
    /// empty. That suits a file whose change may revoke a credential. The price is that a slow
    /// writer may have its first half read.
    pub fn read_open_files(&mut self) {
        self.reads_open_files = true;
    }

    /// Shows a change that is held back in the [statistics](Turnike::statistics) of `turnike`.
    pub fn report_to(&mut self, turnike: &Turnike) {
        self.reported_to = Arc::downgrade(&turnike.0);
    }

    /// After each change, calls `read`, which may [`add`](Self::add) files. Its result goes to
    /// `apply` unless a file changed again meanwhile, so `read` itself should put nothing in force.
    /// Leave slow work to `apply`, or a file that changes often is never read in time.
    pub fn start<T>(
        mut self,
        mut read: impl FnMut(&mut Self) -> T + Send + 'static,
        mut apply: impl FnMut(T) + Send + 'static,
    ) -> io::Result<WatcherGuard> {
        let (alive, dropped) = mpsc::channel();
        thread::Builder::new().name("turnike-watch".to_owned()).spawn(move || {
            while dropped.recv_timeout(self.tick()) == Err(RecvTimeoutError::Timeout) {
                self.step(Instant::now(), &mut read).into_iter().for_each(&mut apply);
            }
        })?;
        Ok(WatcherGuard { _alive: alive })
    }

    fn tick(&self) -> Duration {
        let now = Instant::now();
        match &self.pending {
            Some(pending) if self.reads_open_files && pending.is_elusive(now) => QUICKEST_TICK,
            Some(pending) if pending.is_restless(now) => QUICK_TICK,
            _ => TICK,
        }
    }

    /// The length of the shortest file at the last look. A missing file counts as 0.
    fn length(&self) -> u64 {
        let lengths = self.files.iter().map(|(_, stamp)| stamp.as_ref().map_or(0, |it| it.length));
        lengths.min().unwrap_or(0)
    }

    fn step<T>(&mut self, now: Instant, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.readiness(now).0?;
        let contents = read(self);
        let (readiness, look) = self.readiness(now);
        match readiness.filter(|_| !look.has_changed)? {
            Readiness::Overdue => self.pending.as_mut()?.was_read(now, look.length),
            Readiness::Settled => {
                self.pending = None;
                self.report(None);
            }
        }
        Some(contents)
    }

    /// Looks at the files, and tells whether there is a change that is ready to be read.
    fn readiness(&mut self, now: Instant) -> (Option<Readiness>, Look) {
        let (mut has_changed, earlier_length) = (false, self.length());
        for (path, stamp) in &mut self.files {
            if mem::replace(stamp, FileStamp::of(path)) != *stamp {
                self.writers.follow(path);
                self.latest.clone_from(path);
                has_changed = true;
            }
        }
        let Writing { has_written, unfinished } = self.writers.look();
        let look = Look {
            has_changed: has_changed || has_written,
            is_open: unfinished.is_some(),
            length: self.length(),
        };
        if has_changed {
            self.pending.get_or_insert_with(|| PendingChange::new(now, earlier_length));
        }
        let Some(pending) = &mut self.pending else { return (None, look) };
        let readiness = pending.see(now, look, self.reads_open_files);
        if now - pending.since >= LONGEST_WAIT {
            let path = unfinished.unwrap_or_else(|| self.latest.clone());
            self.report(Some(WaitingReload { path, is_open: look.is_open }));
        }
        (readiness, look)
    }

    /// Logs the start of a wait, and keeps the statistics in step with it.
    fn report(&mut self, waiting: Option<WaitingReload>) {
        if waiting == self.waiting {
            return;
        }
        if let (None, Some(waiting)) = (&self.waiting, &waiting) {
            tracing::warn!(target: "turnike", path = ?waiting.path, "a reload is waiting, since the file {}", waiting.reason());
        }
        let earlier = mem::replace(&mut self.waiting, waiting.clone());
        if let Some(instance) = self.reported_to.upgrade() {
            instance.reloads.lock().replace_waiting(earlier.as_ref(), waiting);
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.report(None);
    }
}

/// What tells one version of a file from the next.
#[derive(Debug, PartialEq, Eq)]
struct FileStamp {
    length: u64,
    modified: Option<SystemTime>,
    /// The inode and its change time, since tools such as `cp -p` and Nix keep the modification
    /// time.
    #[cfg(unix)]
    inode: (u64, i64, i64),
}

impl FileStamp {
    fn of(path: &Path) -> Option<Self> {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;

        let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some(Self {
            length: file.len(),
            modified: file.modified().ok(),
            #[cfg(unix)]
            inode: (file.ino(), file.ctime(), file.ctime_nsec()),
        })
    }
}

impl Turnike {
    /// [Reloads](Self::reload_file) the file at `path` about a second after each change, for as
    /// long as this Turnike lives, and in place of any file that it watched before. It needs no
    /// async runtime. A bad file is logged and counted, and the running rules stay in force.
    ///
    /// ```no_run
    /// let turnike = turnike::Turnike::from_file("turnike.toml")?.build()?;
    /// turnike.watch_file("turnike.toml")?;
    /// # Ok::<(), turnike::ConfigError>(())
    /// ```
    pub fn watch_file(&self, path: impl AsRef<Path>) -> Result<(), ConfigError> {
        let given = path.as_ref();
        let failed = |error| about(given, format_args!("cannot be watched: {error}"));
        if !fs::metadata(given).map_err(failed)?.is_file() {
            return Err(failed(io::Error::other("it is not a regular file")).into());
        }
        let path = path::absolute(given).map_err(failed)?;
        let mut watcher = Watcher::new();
        watcher.add(&path);
        watcher.report_to(self);
        // The file may have changed since it was read.
        if !ConfigFile::read(&path).is_ok_and(|file| self.runs_on(&file)) {
            watcher.pending = Some(PendingChange::new(Instant::now(), watcher.length()));
        }
        let instance = Arc::downgrade(&self.0);
        let watched = path.clone();
        let apply = move |bytes: Result<Vec<u8>, ConfigError>| {
            let Some(turnike) = instance.upgrade().map(Turnike) else { return };
            match bytes.and_then(|bytes| Document::from_bytes(&path, bytes)?.try_into()) {
                Ok(file) => _ = turnike.reload_from(&file),
                Err(error) => turnike.report_failed_reload(&error),
            }
        };
        let guard =
            watcher.start(move |_| read_bytes(&watched, MAX_BYTES), apply).map_err(failed)?;
        *self.0.file_watcher.lock() = Some(Box::new(guard));
        Ok(())
    }

    fn runs_on(&self, file: &ConfigFile) -> bool {
        self.0.source.lock().as_ref().is_some_and(|source| source.document.has_same_text(file))
    }
}

#[cfg(test)]
mod tests;
