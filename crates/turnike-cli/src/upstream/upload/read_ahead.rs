//! These methods read a request body before the upstream asks for it, or when it never will.

use std::{
    future::{pending, poll_fn},
    task::Poll,
    time::Duration,
};

use http_body::Body;
use tokio::time::{sleep, timeout};

use super::{RequestBody, Upload, UploadPhase};
use crate::net::discard;

/// A refused body is read up to this size and for this long, so that its connection can be reused.
const MAX_DISCARDED: u64 = 64 * 1024;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// This much of an HTTP/2 body is read before the upstream asks for it. A shorter body then counts
/// for its own size, and not for its whole flow-control window.
const READ_AHEAD: usize = 16 * 1024;

/// A queued request's body is read this far on admission, to find a hang-up behind it. The size
/// exceeds the kernels' default socket buffers.
const CATCH_UP_BYTES: usize = 16 * 1024 * 1024;
const CATCH_UP_SILENCE: Duration = Duration::from_millis(250);
const CATCH_UP_IN_ALL: Duration = Duration::from_secs(1);

impl Upload {
    /// Runs `work`, and meanwhile reads the start of an HTTP/2 body that no connection has asked for.
    pub(crate) async fn reading_ahead<T>(&self, work: impl Future<Output = T>) -> T {
        let read = poll_fn(|cx| {
            let mut state = self.0.lock();
            if state.phase == UploadPhase::Unstarted {
                let is_waiting = loop {
                    match state.poll_ahead(READ_AHEAD, cx) {
                        Poll::Ready(true) => {}
                        poll => break poll.is_pending(),
                    }
                };
                state.weigh(is_waiting, 0);
            }
            Poll::<()>::Pending
        });
        tokio::select! {
            biased;
            output = work => output,
            () = read => pending().await,
        }
    }

    /// Reads what a queued client has sent, so that a hang-up shows before anything is forwarded.
    pub(crate) async fn catch_up(&self) {
        let next = || poll_fn(|cx| self.0.lock().poll_ahead(CATCH_UP_BYTES, cx));
        let read = async {
            while timeout(CATCH_UP_SILENCE, next()).await == Ok(true)
                && !self.0.lock().is_short_of_memory()
            {}
        };
        let _ = timeout(CATCH_UP_IN_ALL, read).await;
        // hyper checks for a closed connection only after the body's end, so give it time to run.
        sleep(Duration::from_millis(1)).await;
    }

    /// Returns whether the body will be read to its end, and starts to discard a small unread one.
    pub(crate) fn will_be_read(&self, expects_continue: bool) -> bool {
        let state = self.0.lock();
        let Some(body) = &state.body else { return state.has_ended() };
        let is_small = body.size_hint().exact().is_some_and(|size| size <= MAX_DISCARDED);
        if state.phase != UploadPhase::Unstarted
            || state.downloaded.is_some()
            || expects_continue
            || !is_small
        {
            return false;
        }
        drop(state);
        tokio::spawn(discard(RequestBody::new(Some(self)), DISCARD_TIMEOUT));
        true
    }
}
