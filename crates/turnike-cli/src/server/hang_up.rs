//! The detector notices an HTTP/1 client that hangs up while its request waits in a queue.
//!
//! hyper stops reading while nobody takes the request's body, so the socket reads ahead instead.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;

/// A wait this short, as for Redis, is no reason to look for a hang-up before forwarding.
const NO_WAIT: Duration = Duration::from_millis(10);

/// Only the connection's own task uses these flags, so their ordering can be relaxed.
#[derive(Debug, Default)]
pub(super) struct HangUpDetector {
    is_waiting: AtomicBool,
    /// The socket has read ahead, so a hang-up may be hidden behind more unread bytes.
    has_read_ahead: AtomicBool,
}

/// This guard marks a connection's request as waiting, until it is dropped.
#[derive(Debug)]
pub(crate) struct WaitGuard<'a>(&'a HangUpDetector, Instant);

impl HangUpDetector {
    /// HTTP/2 needs no reading ahead, because there hyper never stops reading.
    pub(super) fn begin_wait(&self, is_http2: bool) -> WaitGuard<'_> {
        self.is_waiting.store(!is_http2, Relaxed);
        WaitGuard(self, Instant::now())
    }

    pub(super) fn should_read_ahead(&self) -> bool {
        self.is_waiting.load(Relaxed)
    }

    pub(super) fn note_read_ahead(&self) {
        self.has_read_ahead.store(true, Relaxed);
    }

    pub(super) fn take_read_ahead(&self) -> bool {
        self.has_read_ahead.swap(false, Relaxed)
    }
}

impl Drop for WaitGuard<'_> {
    fn drop(&mut self) {
        let Self(detector, since) = self;
        detector.is_waiting.store(false, Relaxed);
        if detector.has_read_ahead.load(Relaxed) && since.elapsed() < NO_WAIT {
            detector.has_read_ahead.store(false, Relaxed);
        }
    }
}
