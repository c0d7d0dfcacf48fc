//! A request guard links a handler to the connection that its request came on.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::{activity::ClientActivity, hang_up::WaitGuard, pacer::FRAGMENT_BYTES};
use crate::bounds::{Account, Allocation};

/// Until it is dropped, the guard marks its connection as busy and counts the request's memory.
#[derive(Debug)]
pub(crate) struct RequestGuard {
    activity: Arc<ClientActivity>,
    allocation: Allocation,
    /// The request counts toward this client's share of the bounds.
    pub(crate) client: IpAddr,
    is_refused: AtomicBool,
    is_stalled: bool,
}

impl RequestGuard {
    pub(super) fn new(
        activity: &Arc<ClientActivity>,
        client: IpAddr,
        allocation: Allocation,
    ) -> Self {
        activity.begin_request();
        let activity = Arc::clone(activity);
        Self { activity, allocation, client, is_refused: false.into(), is_stalled: false }
    }

    pub(crate) fn activity(&self) -> &Arc<ClientActivity> {
        &self.activity
    }

    pub(crate) fn account(&self) -> &Arc<Account> {
        self.allocation.account()
    }

    /// Returns another guard, for a part of the request that may outlast its response.
    pub(crate) fn fork(&self) -> Self {
        Self::new(&self.activity, self.client, self.account().allocate(0))
    }

    pub(crate) fn set_weight(&mut self, bytes: usize) {
        self.allocation.set(bytes);
    }

    /// Records whether an HTTP/2 body may pile up in hyper, because nobody is reading it.
    pub(crate) fn set_stalled(&mut self, is_stalled: bool) {
        if std::mem::replace(&mut self.is_stalled, is_stalled) != is_stalled {
            self.activity.fragments.change(self.account(), |it| {
                if is_stalled { it.stalled += 1 } else { it.stalled -= 1 }
            });
        }
    }

    /// Records that a chunk of an HTTP/2 body has been read, so it is no longer an unread fragment.
    pub(crate) fn note_piece(&self, bytes: usize) {
        if (1..FRAGMENT_BYTES).contains(&bytes) {
            self.activity
                .fragments
                .change(self.account(), |it| it.unread = it.unread.saturating_sub(1));
        }
    }

    /// Has the socket watch for a hang-up while the request waits.
    pub(crate) fn begin_wait(&self) -> WaitGuard<'_> {
        self.activity.hang_up.begin_wait(self.activity.is_http2())
    }

    /// Returns whether the client may have hung up unnoticed while the request waited.
    pub(crate) fn may_have_left(&self) -> bool {
        self.activity.hang_up.take_read_ahead()
    }

    /// Marks the request as refused, so its response gets little time and memory.
    pub(crate) fn note_refused(&self) {
        self.is_refused.store(true, Relaxed);
    }

    pub(super) fn is_refused(&self) -> bool {
        self.is_refused.load(Relaxed)
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        self.set_stalled(false);
        self.activity.end_request();
    }
}
