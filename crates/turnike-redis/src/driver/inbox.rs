//! How a driver is told that a partition has a batch for it.

use std::{mem, task::Waker};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

/// The partitions that one driver is to ask for batches.
#[derive(Default)]
pub(super) struct Inbox {
    partitions: Mutex<Vec<usize>>,
    waker: AtomicWaker,
}

impl Inbox {
    pub(super) fn push(&self, partition: usize) {
        self.partitions.lock().push(partition);
        self.waker.wake();
    }

    /// Empties the inbox, and has `waker` woken by the next push.
    pub(super) fn take(&self, waker: &Waker) -> Vec<usize> {
        self.waker.register(waker);
        mem::take(&mut self.partitions.lock())
    }

    /// Lets no push wake the driver until its next `take`.
    pub(super) fn mute(&self) {
        self.waker.take();
    }
}
