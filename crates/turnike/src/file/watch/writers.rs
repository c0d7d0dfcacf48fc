//! Which files have been written to and not yet closed. The first half of a config file is often
//! valid, and no length of silence proves that the second half is not coming.

use std::{
    collections::{HashMap, HashSet},
    ffi::{OsStr, OsString},
    io,
    path::{Path, PathBuf},
};

use inotify::{Event, EventMask, Inotify, WatchMask};

/// A watch's number and a name in its directory, or no name for a watch on the file itself.
type Entry = (i32, Option<OsString>);

#[derive(Debug, Default)]
pub(super) struct Writers {
    inotify: Option<Inotify>,
    /// Under what the events for each path arrive.
    entries: HashMap<PathBuf, Vec<Entry>>,
    open: HashSet<Entry>,
    /// The cookie of the latest rename of an open file.
    moving: Option<u32>,
    has_warned: bool,
}

impl Writers {
    /// Listens for writers of what `path` leads to now.
    pub(super) fn follow(&mut self, path: &Path) {
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        // The directory hears of a file that is made anew, and the file of writes through another
        // mount, such as from a container's host.
        let places = [(target.parent().unwrap_or(path), target.file_name()), (&target, None)];
        let entries = places.into_iter().filter_map(|(place, name)| match self.listen(place) {
            Ok(watch) => Some((watch, name.map(OsStr::to_owned))),
            Err(error) => {
                if error.kind() != io::ErrorKind::NotFound && !self.has_warned {
                    self.has_warned = true;
                    tracing::warn!(target: "turnike", ?place, %error, "inotify is unavailable, so a file that is written in place may be read before it is whole; replace it by a rename");
                }
                None
            }
        });
        let entries = entries.collect();
        self.entries.insert(path.to_owned(), entries);
    }

    fn listen(&mut self, place: &Path) -> io::Result<i32> {
        let inotify = self.inotify.take().map_or_else(Inotify::init, Ok)?;
        let writes = WatchMask::MODIFY | WatchMask::CLOSE_WRITE;
        let mask = writes | WatchMask::CREATE | WatchMask::MOVE;
        Ok(self.inotify.insert(inotify).watches().add(place, mask)?.get_watch_descriptor_id())
    }

    /// A path whose writer is still at work, if there is one.
    pub(super) fn unfinished(&mut self) -> Option<&Path> {
        // A busy log beside the file must not keep this reading for ever.
        const MAX_READS: usize = 256;
        let mut buffer = [0; 8192];
        for _ in 0..MAX_READS {
            let Ok(events) = self.inotify.as_mut()?.read_events(&mut buffer) else { break };
            events.for_each(|event| self.note(&event));
        }
        let is_open = |entries: &[Entry]| entries.iter().any(|entry| self.open.contains(entry));
        self.entries.iter().find(|(_, entries)| is_open(entries)).map(|(path, _)| path.as_path())
    }

    fn note(&mut self, event: &Event<&OsStr>) {
        let entry = (event.wd.get_watch_descriptor_id(), event.name.map(OsStr::to_owned));
        let is = |mask| event.mask.contains(mask);
        if is(EventMask::Q_OVERFLOW) {
            // A close that was lost would hold reloads back for good.
            self.open.clear();
        } else if is(EventMask::MODIFY)
            || (is(EventMask::MOVED_TO) && self.moving == Some(event.cookie))
        {
            self.open.insert(entry);
        } else if self.open.remove(&entry) && is(EventMask::MOVED_FROM) {
            self.moving = Some(event.cookie);
        }
    }
}
