//! Noticing that files have changed, and waiting until they are whole.
//!
//! Changes are found by looking at what each path leads to, which works through any symbolic link
//! and on file systems that send no events. Events only tell whether a writer has finished.

#[cfg_attr(not(target_os = "linux"), path = "no_writers.rs")]
mod writers;

use std::{
    fs, io, mem,
    path::{self, Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant, SystemTime},
};

use self::writers::Writers;
use super::{ConfigFile, document::about};
use crate::{ConfigError, Turnike};

const TICK: Duration = Duration::from_millis(200);

/// How long files must stay as they are before they are read. It is also the coarsest step of
/// common file systems' timestamps, so that no change hides behind an earlier one's.
const SETTLE: Duration = Duration::from_secs(1);

/// How long a change is held back before the log says why.
const PATIENCE: Duration = Duration::from_secs(10);

/// Calls closures when files change, on a thread of its own. For the rules alone, use
/// [`Turnike::watch_file`].
///
/// It follows writes in place, renames, deletions and swapped symbolic links. A change counts once
/// the files have stayed the same for a second and, on Linux, their writers have closed them.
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
/// let guard = watcher.start(read, move |file| match file {
///     Ok(file) => _ = turnike.reload_from(&file),
///     Err(error) => turnike.report_failed_reload(&error),
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
pub struct Watcher {
    files: Vec<(PathBuf, Option<Stamp>)>,
    writers: Writers,
    /// When the latest change that has not been acted on was seen.
    changed: Option<Instant>,
    /// When a writer was last seen at work.
    busy: Option<Instant>,
    has_warned: bool,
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
            let stamp = Stamp::of(&path);
            self.files.push((path, stamp));
        }
    }

    /// After each change, calls `read`, which may [`add`](Self::add) files. Its result goes to
    /// `apply` unless a file changed again meanwhile, so `read` itself should put nothing in force.
    pub fn start<T>(
        mut self,
        mut read: impl FnMut(&mut Self) -> T + Send + 'static,
        mut apply: impl FnMut(T) + Send + 'static,
    ) -> io::Result<WatcherGuard> {
        let (alive, dropped) = mpsc::channel();
        thread::Builder::new().name("turnike-watch".to_owned()).spawn(move || {
            while dropped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                self.step(Instant::now(), &mut read).into_iter().for_each(&mut apply);
            }
        })?;
        Ok(WatcherGuard { _alive: alive })
    }

    fn step<T>(&mut self, now: Instant, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if !self.has_settled(now) {
            return None;
        }
        let contents = read(self);
        self.has_settled(now).then(|| {
            (self.changed, self.has_warned) = (None, false);
            contents
        })
    }

    /// Whether there is a change that is ready to be read.
    fn has_settled(&mut self, now: Instant) -> bool {
        for (path, stamp) in &mut self.files {
            if mem::replace(stamp, Stamp::of(path)) != *stamp {
                self.writers.follow(path);
                self.changed = Some(now);
            }
        }
        let open = self.writers.unfinished();
        self.busy = open.map(|_| now).or(self.busy);
        let Some(changed) = self.changed else { return false };
        if let Some(path) = open
            && now - changed >= PATIENCE
            && !mem::replace(&mut self.has_warned, true)
        {
            tracing::warn!(target: "turnike", ?path, "the file has changed, and is not reloaded until its writer closes it");
        }
        now - self.busy.map_or(changed, |busy| busy.max(changed)) >= SETTLE
    }
}

/// What tells one version of a file from the next.
#[derive(Debug, PartialEq, Eq)]
struct Stamp {
    length: u64,
    modified: Option<SystemTime>,
    /// Tools such as `cp -p` and Nix keep the time of modification.
    #[cfg(unix)]
    inode: (u64, i64, i64),
}

impl Stamp {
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
        // The file may have changed since it was read.
        if !ConfigFile::read(&path).is_ok_and(|file| self.runs_on(&file)) {
            watcher.changed = Some(Instant::now());
        }
        let shared = Arc::downgrade(&self.0);
        let apply = move |file: Result<ConfigFile, ConfigError>| {
            let Some(turnike) = shared.upgrade().map(Turnike) else { return };
            match file {
                Ok(file) => _ = turnike.reload_from(&file),
                Err(error) => turnike.report_failed_reload(&error),
            }
        };
        let guard = watcher.start(move |_| ConfigFile::read(&path), apply).map_err(failed)?;
        *self.0.file_watcher.lock() = Some(guard);
        Ok(())
    }

    fn runs_on(&self, file: &ConfigFile) -> bool {
        self.0.source.lock().as_ref().is_some_and(|source| source.document.has_same_text(file))
    }
}

#[cfg(test)]
mod tests;
