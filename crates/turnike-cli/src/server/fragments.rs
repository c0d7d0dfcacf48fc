//! Counting the small pieces of HTTP/2 bodies that nobody is reading.
//!
//! Each one keeps alive the whole read buffer that it arrived in. A client that spreads a body
//! thinly among other frames can so take many times its flow-control window. hyper tells nothing of
//! unread frames, so the socket counts them as they pass.

use super::pacer::FRAMES_A_TURN;
use crate::bounds::weights;

/// A piece below this size is a fragment. The weight of an unread body covers larger ones.
pub(super) const SMALL: usize = 8 * 1024;

/// Those of one connection.
#[derive(Debug, Default)]
pub(super) struct Fragments {
    /// Too many by those of refused requests, which are dropped unseen.
    pub(super) unread: usize,
    /// How many bodies nobody is reading.
    pub(super) stalled: usize,
}

impl Fragments {
    /// Applies `change`, and gives their weight before and after it.
    pub(super) fn reweigh(&mut self, change: impl FnOnce(&mut Self)) -> (usize, usize) {
        let before = self.weight();
        change(self);
        if self.stalled == 0 {
            // This many can arrive before the connection's new streams have started.
            self.unread = self.unread.min(FRAMES_A_TURN);
        }
        (before, self.weight())
    }

    fn weight(&self) -> usize {
        if self.stalled == 0 { 0 } else { self.unread * weights::FRAGMENT }
    }
}
