//! Deciding when a change is ready to be read. This module reads no clock and no file.

use std::time::{Duration, Instant};

/// What the events since the last look tell of the files' writers.
#[derive(Debug, Default)]
pub(super) struct Writing {
    /// Whether any file was written to. Timestamps are too coarse to show each of many quick
    /// writes.
    pub(super) has_written: bool,
    /// A file whose writer is still at work.
    pub(super) unfinished: Option<std::path::PathBuf>,
}

/// How long files must stay as they are before they are read. It is also the coarsest step of
/// common file systems' timestamps, so that no change hides behind an earlier one's.
pub(super) const SETTLE: Duration = Duration::from_secs(1);

/// How long files that never settle are waited for.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// The files at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Look {
    /// Whether any file has changed since the last look.
    pub(super) has_changed: bool,
    /// Whether a writer has written to one and not closed it.
    pub(super) is_open: bool,
    /// The length of the shortest file. A missing file counts as 0.
    pub(super) length: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Readiness {
    Settled,
    /// The files look complete and have been waited for long enough, but have not settled.
    Overdue,
}

/// Changes whose last version has not been read.
#[derive(Debug)]
pub(super) struct PendingChange {
    pub(super) since: Instant,
    changed: Instant,
    /// When a writer was last seen at work.
    busy: Instant,
    /// When the files were first seen closed, since they were last read.
    closed: Option<Instant>,
    peak: Peak,
    /// When the files were last read, or first seen to change, and the length of the version in
    /// force.
    in_force: (Instant, u64),
    /// Whether the files have been read as they are, although they are open.
    is_read: bool,
}

/// The greatest recent length. A writer that is part of the way through is above or below it.
#[derive(Debug)]
struct Peak {
    length: u64,
    first_seen: Instant,
    last_seen: Instant,
}

impl PendingChange {
    pub(super) fn new(now: Instant, length_in_force: u64) -> Self {
        let peak = Peak { length: 0, first_seen: now, last_seen: now };
        Self {
            since: now,
            changed: now,
            busy: now,
            closed: None,
            peak,
            in_force: (now, length_in_force),
            is_read: false,
        }
    }

    pub(super) fn see(&mut self, now: Instant, look: Look, reads_open: bool) -> Option<Readiness> {
        if look.has_changed {
            (self.changed, self.is_read) = (now, false);
        }
        if look.has_changed || look.is_open {
            self.busy = now;
        }
        if !look.is_open {
            self.closed.get_or_insert(now);
        }
        self.peak.see(now, look.length);
        if now - self.busy >= SETTLE {
            return Some(Readiness::Settled);
        }
        let whole_since = match look.is_open {
            true if !reads_open || look.length != self.peak.length => None,
            // A file that only ever grows would never be read otherwise.
            true if look.length > self.in_force.1 => Some(self.in_force.0),
            true => Some(self.peak.first_seen),
            false => self.closed,
        };
        // A file is empty from when its writer opens it, which may be before any event says so.
        let is_overdue = whole_since.is_some_and(|it| now - it >= LONGEST_WAIT) && look.length > 0;
        (is_overdue && !self.is_read).then_some(Readiness::Overdue)
    }

    /// Starts the longest wait anew, after the files were read before they had settled.
    pub(super) fn was_read(&mut self, now: Instant, length: u64) {
        (self.closed, self.peak.first_seen, self.in_force) = (None, now, (now, length));
        self.is_read = now - self.changed >= SETTLE;
    }

    /// Whether a version should have been read by now, and none was whole at any look.
    pub(super) fn is_elusive(&self, now: Instant) -> bool {
        self.is_restless(now) && now - self.in_force.0 > LONGEST_WAIT
    }

    /// Whether the files have been changing for long, so that a whole version may be brief.
    pub(super) fn is_restless(&self, now: Instant) -> bool {
        now - self.since >= SETTLE && now - self.changed < SETTLE
    }
}

impl Peak {
    fn see(&mut self, now: Instant, length: u64) {
        if length == self.length {
            self.last_seen = now;
        } else if length > self.length || now - self.last_seen >= SETTLE {
            *self = Self { length, first_seen: now, last_seen: now };
        }
    }
}
