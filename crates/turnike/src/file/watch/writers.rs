//! Which files have been written to and not yet closed. The first half of a config file is often
//! valid, and no length of silence proves that the second half is not coming.
//!
//! `IN_MODIFY` alone does not mean that a close will follow: Linux also sends it when only the time
//! of modification is set. It counts as a write if the file is open, or has changed in length. The
//! latter finds a writer whose `IN_OPEN` came before the watch, or was merged with another.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    fs, io, mem,
    path::{Path, PathBuf},
};

use inotify::{Event, EventMask, Inotify, WatchMask};

use super::pending::Writing;

/// A watch's number and a name in its directory, or no name for a watch on the file itself.
type WatchedName = (i32, Option<OsString>);

#[derive(Debug, Default)]
pub(super) struct Writers {
    inotify: Option<Inotify>,
    followed: HashMap<PathBuf, Followed>,
    /// The activity of each file, and of its neighbours too, since one may be renamed into place
    /// while it is open.
    activity: HashMap<WatchedName, Activity>,
    /// The cookie of the latest rename, and the activity that the file takes to its new name.
    moving: Option<(u32, Activity)>,
    has_warned: bool,
}

#[derive(Debug)]
struct Followed {
    /// The watches and names under which the file's events arrive.
    entries: Vec<WatchedName>,
    /// The file's length when it was first seen, or last closed by a writer.
    whole_length: Option<u64>,
}

/// What has happened to a file since a writer last closed it.
#[derive(Clone, Copy, Debug, Default)]
struct Activity {
    /// The number of open handles. Readers count too, since `IN_OPEN` does not tell them from
    /// writers.
    handles: u32,
    is_modified: bool,
    /// Whether a writer's close is among the latest events.
    is_newly_closed: bool,
    /// Whether a write is among the latest events.
    is_newly_modified: bool,
}

impl Writers {
    /// Listens for writers of what `path` leads to now.
    pub(super) fn follow(&mut self, path: &Path) {
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        // The directory's watch sees a file that is created anew. The file's own watch sees writes
        // through another mount, such as from a container's host.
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
        let entries: Vec<_> = entries.collect();
        if self.followed.get(path).is_none_or(|known| known.entries != entries) {
            self.followed.insert(path.to_owned(), Followed { entries, whole_length: length(path) });
        }
    }

    fn listen(&mut self, place: &Path) -> io::Result<i32> {
        let inotify = self.inotify.take().map_or_else(Inotify::init, Ok)?;
        let uses = WatchMask::OPEN | WatchMask::MODIFY | WatchMask::CLOSE;
        let mask = uses | WatchMask::CREATE | WatchMask::DELETE | WatchMask::MOVE;
        Ok(self.inotify.insert(inotify).watches().add(place, mask)?.get_watch_descriptor_id())
    }

    pub(super) fn look(&mut self) -> Writing {
        self.read_events();
        let (mut writing, mut written) = (Writing::default(), Vec::new());
        for (path, Followed { entries, whole_length }) in &mut self.followed {
            let seen = || entries.iter().filter_map(|entry| self.activity.get(entry));
            writing.has_written |= seen().any(|it| it.is_newly_modified);
            if seen().any(|it| it.is_newly_closed) {
                *whole_length = length(path);
            }
            if seen().any(|it| it.is_modified && (it.handles > 0 || length(path) != *whole_length))
            {
                writing.unfinished = Some(path.clone());
                written.extend(&*entries);
            }
        }
        self.activity.retain(|entry, activity| {
            (activity.is_newly_closed, activity.is_newly_modified) = (false, false);
            activity.handles > 0 || written.contains(&entry)
        });
        writing
    }

    fn read_events(&mut self) {
        // A busy log beside the file must not keep this reading for ever.
        const MAX_READS: usize = 256;
        let mut buffer = [0; 8192];
        for _ in 0..MAX_READS {
            let Some(Ok(events)) = self.inotify.as_mut().map(|it| it.read_events(&mut buffer))
            else {
                break;
            };
            events.for_each(|event| self.note(&event));
        }
    }

    fn note(&mut self, event: &Event<&OsStr>) {
        let is = |mask| event.mask.contains(mask);
        if is(EventMask::Q_OVERFLOW) {
            // A close that was lost would hold reloads back for good.
            self.activity.clear();
            self.followed.iter_mut().for_each(|(path, it)| it.whole_length = length(path));
            return;
        }
        let entry = (event.wd.get_watch_descriptor_id(), event.name.map(OsStr::to_owned));
        let activity = self.activity.entry(entry).or_default();
        if is(EventMask::OPEN) {
            activity.handles = activity.handles.saturating_add(1);
        } else if is(EventMask::CLOSE_NOWRITE) {
            activity.handles = activity.handles.saturating_sub(1);
        } else if is(EventMask::MODIFY) {
            (activity.is_modified, activity.is_newly_modified) = (true, true);
        } else if is(EventMask::CLOSE_WRITE) {
            let is_newly_modified = activity.is_newly_modified;
            *activity =
                Activity { is_newly_closed: true, is_newly_modified, ..Activity::default() };
        } else if is(EventMask::CREATE) {
            // Whoever made the file is its writer, also before the first write has ended.
            *activity = Activity { is_modified: true, ..Activity::default() };
        } else if is(EventMask::MOVED_FROM) {
            self.moving = Some((event.cookie, mem::take(activity)));
        } else {
            // The name now stands for another file, or for none.
            let moved = self.moving.take_if(|(cookie, _)| *cookie == event.cookie);
            *activity = moved.map(|(_, activity)| activity).unwrap_or_default();
        }
    }
}

fn length(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().map(|file| file.len())
}
