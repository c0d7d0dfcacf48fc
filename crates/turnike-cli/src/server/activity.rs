//! What a connection is doing, and so when it has waited long enough for its client.
//!
//! hyper's own header timeout also runs between requests, so it cannot be short for a slow header
//! and long for keep-alive, and it has none for a client that stops reading.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::fragments::{self, Fragments};
use crate::{
    bounds::{Charge, GRACE, Holding},
    settings::Timeouts,
};

/// A wait this short, as for Redis, is no reason to look for a hang-up before forwarding.
const NO_WAIT: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(crate) struct Activity {
    state: Mutex<State>,
    /// Only the connection's own task writes and reads it.
    is_parked: AtomicBool,
    /// Whether a waiter has sent more than hyper takes in, so that a hang-up may be stuck behind it.
    pub(super) has_read_ahead: AtomicBool,
    /// Pieces of responses that HTTP/2 has taken and not yet sent.
    pub(super) unsent: AtomicUsize,
    fragments: Mutex<Fragments>,
}

#[derive(Debug)]
struct State {
    requests: usize,
    is_http2: bool,
    /// When the head that is now arriving began.
    head_since: Option<Instant>,
    head_bytes: usize,
    /// When the client stopped taking what is written.
    blocked_since: Option<Instant>,
    /// When a request last ended or a part of a response went out.
    quiet_since: Instant,
    last_read: Instant,
}

/// Marks a connection as serving a request, and counts the request's memory, until it is dropped.
#[derive(Debug)]
pub(crate) struct Busy {
    activity: Arc<Activity>,
    charge: Charge,
    /// Whose share of the bounds the request takes.
    pub(crate) client: IpAddr,
    is_refused: AtomicBool,
    is_stalled: bool,
}

/// Marks an HTTP/1 connection as waiting for its request's turn, until it is dropped.
#[derive(Debug)]
pub(crate) struct Parked<'a>(&'a Activity, Instant);

impl Activity {
    pub(super) fn new() -> Arc<Self> {
        let now = Instant::now();
        let state = Mutex::new(State {
            requests: 0,
            is_http2: false,
            head_since: Some(now),
            head_bytes: 0,
            blocked_since: None,
            quiet_since: now,
            last_read: now,
        });
        Arc::new(Self {
            state,
            is_parked: false.into(),
            has_read_ahead: false.into(),
            unsent: 0.into(),
            fragments: Mutex::default(),
        })
    }

    pub(super) fn begin(self: &Arc<Self>, client: IpAddr, charge: Charge) -> Busy {
        let mut state = self.state.lock();
        state.requests += 1;
        (state.head_since, state.head_bytes) = (None, 0);
        Busy {
            activity: Arc::clone(self),
            charge,
            client,
            is_refused: false.into(),
            is_stalled: false,
        }
    }

    pub(super) fn is_parked(&self) -> bool {
        self.is_parked.load(Relaxed)
    }

    /// Such a client may connect long before its first request.
    pub(super) fn note_http2(&self) {
        let mut state = self.state.lock();
        state.is_http2 = true;
        state.head_since = None;
    }

    pub(super) fn is_reading_head(&self) -> bool {
        self.state.lock().head_since.is_some()
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.state.lock().blocked_since.is_some()
    }

    /// Gives the size so far of the HTTP/1 head that is arriving, if one is.
    pub(super) fn note_read(&self, bytes: usize) -> usize {
        let now = Instant::now();
        let mut state = self.state.lock();
        state.last_read = now;
        if state.requests == 0 && !state.is_http2 {
            state.head_since.get_or_insert(now);
            state.head_bytes += bytes;
        }
        state.head_bytes
    }

    pub(super) fn change_fragments(&self, holding: &Holding, change: impl FnOnce(&mut Fragments)) {
        let (before, after) = self.fragments.lock().reweigh(change);
        if before != after {
            holding.resize(before, after);
        }
    }

    pub(super) fn note_written(&self) {
        let mut state = self.state.lock();
        state.blocked_since = None;
        // HTTP/2 also writes to answer pings, which must not keep a connection for ever.
        if !state.is_http2 {
            state.quiet_since = Instant::now();
        }
    }

    /// On HTTP/2, a write that is worth waiting for.
    pub(super) fn note_progress(&self) {
        self.state.lock().quiet_since = Instant::now();
    }

    pub(super) fn note_blocked(&self) {
        self.state.lock().blocked_since.get_or_insert_with(Instant::now);
    }

    /// When to give up on the client, if nothing more happens. `None` while it is being served.
    pub(super) fn deadline(&self, timeouts: &Timeouts, is_hurried: bool) -> Option<Instant> {
        let state = self.state.lock();
        if let Some(since) = state.blocked_since {
            // Nor must answers to pings that are read slowly.
            let is_resting = state.is_http2 && state.requests == 0;
            let since = if is_resting { state.quiet_since } else { since };
            return Some(since + *timeouts.client);
        }
        let (since, patience) = match state.head_since {
            Some(since) => (since, *timeouts.header),
            None => (state.quiet_since, *timeouts.idle),
        };
        let shortest = if self.unsent.load(Relaxed) > 0 { *timeouts.client } else { GRACE };
        let patience = if is_hurried { patience.min(shortest) } else { patience };
        (state.requests == 0).then(|| since + patience)
    }

    /// The same for a connection that has been upgraded.
    pub(crate) fn tunnel_deadline(&self, timeouts: &Timeouts) -> Instant {
        let state = self.state.lock();
        match state.blocked_since {
            Some(since) => since + *timeouts.client,
            None => state.quiet_since.max(state.last_read) + *timeouts.stream,
        }
    }
}

impl Busy {
    pub(crate) fn activity(&self) -> &Arc<Activity> {
        &self.activity
    }

    pub(crate) fn holding(&self) -> &Arc<Holding> {
        self.charge.holding()
    }

    /// Another for a part of the request that may outlast its response.
    pub(crate) fn fork(&self) -> Self {
        self.activity.begin(self.client, self.holding().charge(0))
    }

    pub(crate) fn set_weight(&mut self, bytes: usize) {
        self.charge.set(bytes);
    }

    /// Notes whether an HTTP/2 body may pile up, because nobody is reading it.
    pub(crate) fn set_stalled(&mut self, is_stalled: bool) {
        if std::mem::replace(&mut self.is_stalled, is_stalled) != is_stalled {
            let change =
                |it: &mut Fragments| if is_stalled { it.stalled += 1 } else { it.stalled -= 1 };
            self.activity.change_fragments(self.holding(), change);
        }
    }

    /// Notes that a piece of an HTTP/2 body has been read.
    pub(crate) fn note_piece(&self, bytes: usize) {
        if (1..fragments::SMALL).contains(&bytes) {
            self.activity
                .change_fragments(self.holding(), |it| it.unread = it.unread.saturating_sub(1));
        }
    }

    /// Has the socket look out for a hang-up. On HTTP/2, hyper never stops reading, and sees it.
    pub(crate) fn park(&self) -> Parked<'_> {
        self.activity.is_parked.store(!self.activity.state.lock().is_http2, Relaxed);
        Parked(&self.activity, Instant::now())
    }

    /// Whether the client may have left unseen while the request waited.
    pub(crate) fn may_have_left(&self) -> bool {
        self.activity.has_read_ahead.swap(false, Relaxed)
    }

    /// Gives the client little time and memory for reading the answer.
    pub(crate) fn note_refused(&self) {
        self.is_refused.store(true, Relaxed);
    }

    pub(super) fn is_refused(&self) -> bool {
        self.is_refused.load(Relaxed)
    }
}

impl Drop for Parked<'_> {
    fn drop(&mut self) {
        let Self(activity, since) = self;
        activity.is_parked.store(false, Relaxed);
        if activity.has_read_ahead.load(Relaxed) && since.elapsed() < NO_WAIT {
            activity.has_read_ahead.store(false, Relaxed);
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.set_stalled(false);
        let mut state = self.activity.state.lock();
        state.requests -= 1;
        state.quiet_since = Instant::now();
    }
}

/// Returns once `deadline` has passed. It is asked every `shortest` at least, and whatever moves it
/// sets it no less than that ahead, so nobody has to wake this future or reset a timer.
pub(crate) async fn expiry(shortest: Duration, deadline: impl Fn() -> Option<Instant>) {
    loop {
        let now = Instant::now();
        let next_look = match deadline() {
            Some(deadline) if deadline <= now => return,
            Some(deadline) => deadline.min(now + shortest),
            None => now + shortest,
        };
        tokio::time::sleep_until(next_look).await;
    }
}
