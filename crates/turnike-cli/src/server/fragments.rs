//! Fragments are the small frames of HTTP/2 bodies that nobody is reading.
//!
//! Each keeps alive the whole read buffer that it arrived in, so a client that spreads a body
//! thinly among other frames can take many times its flow-control window. hyper does not report
//! unread frames, so the socket counts them as they pass.

use parking_lot::Mutex;

use super::pacer::FRAMES_PER_TURN;
use crate::bounds::{Account, weights};

#[derive(Debug, Default)]
pub(super) struct Fragments(Mutex<FragmentCounts>);

#[derive(Debug, Default)]
pub(super) struct FragmentCounts {
    /// This may overcount, because the fragments of refused requests are dropped unseen.
    pub(super) unread: usize,
    /// Nobody is reading this many of the connection's bodies.
    pub(super) stalled: usize,
}

impl Fragments {
    /// Applies `change` to the counts, and counts their new weight against `account`.
    pub(super) fn change(&self, account: &Account, change: impl FnOnce(&mut FragmentCounts)) {
        let mut counts = self.0.lock();
        let before = counts.weight();
        change(&mut counts);
        if counts.stalled == 0 {
            // Only one turn's frames can arrive before the connection's new streams have started.
            counts.unread = counts.unread.min(FRAMES_PER_TURN);
        }
        let after = counts.weight();
        drop(counts);
        if before != after {
            account.resize(before, after);
        }
    }
}

impl FragmentCounts {
    fn weight(&self) -> usize {
        if self.stalled == 0 { 0 } else { self.unread * weights::FRAGMENT }
    }
}
