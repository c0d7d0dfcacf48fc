//! A grant that several parts of a request share.

use std::sync::Arc;

use parking_lot::Mutex;
use turnike_core::engine::Grant;

/// A request's concurrency permits, which return when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Hold(pub(super) Arc<Mutex<Grant>>);

impl Hold {
    /// Whether any permit is of an enforced limit. Permits of shadow limits must change nothing.
    pub fn is_enforced(&self) -> bool {
        self.0.lock().holds_enforced_permits()
    }
}
