//! A connection's activity determines when its client times out.
//!
//! hyper's own header timeout also runs between requests, so it cannot be both short for a slow
//! header and long for keep-alive. hyper has no timeout for a client that stops reading.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{fragments::Fragments, hang_up::HangUpDetector};
use crate::{bounds::GRACE, settings::Timeouts};

#[derive(Debug)]
pub(crate) struct ClientActivity {
    state: Mutex<ActivityState>,
    /// HTTP/2 has taken this many response chunks and not yet sent them.
    pub(super) unsent: AtomicUsize,
    pub(super) fragments: Fragments,
    pub(super) hang_up: HangUpDetector,
}

#[derive(Debug)]
struct ActivityState {
    requests: usize,
    is_http2: bool,
    /// The request head that is now arriving began at this time.
    head_since: Option<Instant>,
    head_bytes: usize,
    /// Writes have been blocked since this time, because the client is not reading.
    blocked_since: Option<Instant>,
    /// A request last ended, or part of a response was last sent, at this time.
    quiet_since: Instant,
    last_read: Instant,
}

impl ClientActivity {
    pub(super) fn new() -> Arc<Self> {
        let now = Instant::now();
        let state = Mutex::new(ActivityState {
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

            unsent: 0.into(),
            fragments: Fragments::default(),
            hang_up: HangUpDetector::default(),
        })
    }

    pub(super) fn begin_request(&self) {
        let mut state = self.state.lock();
        state.requests += 1;
        (state.head_since, state.head_bytes) = (None, 0);
    }

    pub(super) fn end_request(&self) {
        let mut state = self.state.lock();
        state.requests -= 1;
        state.quiet_since = Instant::now();
    }

    pub(super) fn is_http2(&self) -> bool {
        self.state.lock().is_http2
    }

    /// Stops the header timeout, as an HTTP/2 client may connect long before its first request.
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

    /// Records a read, and returns the size so far of any HTTP/1 head that is arriving.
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

    pub(super) fn note_written(&self) {
        let mut state = self.state.lock();
        state.blocked_since = None;
        // HTTP/2 also writes to answer pings, which must not keep a connection open for ever.
        if !state.is_http2 {
            state.quiet_since = Instant::now();
        }
    }

    /// Restarts the idle timeout on HTTP/2, where not every write counts as progress.
    pub(super) fn note_progress(&self) {
        self.state.lock().quiet_since = Instant::now();
    }

    pub(super) fn note_blocked(&self) {
        self.state.lock().blocked_since.get_or_insert_with(Instant::now);
    }

    /// Returns the time at which the client times out, or `None` while it is being served.
    pub(super) fn deadline(&self, timeouts: &Timeouts, is_closing: bool) -> Option<Instant> {
        let state = self.state.lock();
        if let Some(since) = state.blocked_since {
            // Reading the answers to pings slowly must not keep an idle connection open.
            let is_idle = state.is_http2 && state.requests == 0;
            let since = if is_idle { state.quiet_since } else { since };
            return Some(since + *timeouts.client);
        }
        let (since, max_wait) = match state.head_since {
            Some(since) => (since, *timeouts.header),
            None => (state.quiet_since, *timeouts.idle),
        };
        let shortest = if self.unsent.load(Relaxed) > 0 { *timeouts.client } else { GRACE };
        let max_wait = if is_closing { max_wait.min(shortest) } else { max_wait };
        (state.requests == 0).then(|| since + max_wait)
    }

    /// Returns the time at which an upgraded connection times out if nothing more happens.
    pub(crate) fn tunnel_deadline(&self, timeouts: &Timeouts) -> Instant {
        let state = self.state.lock();
        match state.blocked_since {
            Some(since) => since + *timeouts.client,
            None => state.quiet_since.max(state.last_read) + *timeouts.stream,
        }
    }
}
