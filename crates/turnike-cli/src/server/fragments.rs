//! Counting the small pieces of HTTP/2 bodies that nobody is reading.
//!
//! Each one keeps alive the whole read buffer that it arrived in. A client that spreads a body
//! thinly among other frames can so take many times its flow-control window. hyper tells nothing of
//! unread frames, so the socket counts them as they pass.

use parking_lot::Mutex;

use super::pacer::FRAMES_PER_TURN;
use crate::bounds::{Account, weights};

/// Those of one connection.
#[derive(Debug, Default)]
pub(super) struct Fragments(Mutex<FragmentCounts>);

#[derive(Debug, Default)]
pub(super) struct FragmentCounts {
    /// Too many by those of refused requests, which are dropped unseen.
    pub(super) unread: usize,
    /// How many bodies nobody is reading.
    pub(super) stalled: usize,
}

impl Fragments {
    /// Applies `change` to the counts, and counts their new weight against `account`.
    pub(super) fn change(&self, account: &Account, change: impl FnOnce(&mut FragmentCounts)) {
        let mut counts = self.0.lock();
        let before = counts.weight();
        change(&mut counts);
        if counts.stalled == 0 {
            // This many can arrive before the connection's new streams have started.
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
