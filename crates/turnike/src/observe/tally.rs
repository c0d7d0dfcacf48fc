//! One policy's counts of requests.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use hashbrown::HashMap;
use http::Method;
use parking_lot::Mutex;
use thread_local::ThreadLocal;

use super::Refusals;

/// Stands for no route, and for no method when a handler used the policy.
pub(super) const ANY: &str = "*";

/// A client can invent methods, so the rest share one name.
const METHODS: [&str; 11] =
    ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT", "OTHER", ANY];

#[derive(Debug, Default)]
pub(crate) struct Tally {
    /// One for each thread, so that an admission writes nothing that another thread reads often.
    admitted: ThreadLocal<Padded>,
    /// By route pattern, then by method.
    refused: Mutex<HashMap<String, [u64; METHODS.len()]>>,
    is_used_by_code: AtomicBool,
}

#[derive(Debug, Default)]
#[repr(align(64))]
struct Padded(AtomicU64);

impl Tally {
    #[inline]
    pub(crate) fn count_admission(&self) {
        // Only this thread writes it.
        let Padded(count) = self.admitted.get_or_default();
        count.store(count.load(Relaxed) + 1, Relaxed);
    }

    pub(super) fn count_refusal(&self, path: &str, method: Option<&Method>) {
        let (standard, other) = (&METHODS[..METHODS.len() - 2], METHODS.len() - 2);
        let method = method.map_or(other + 1, |method| {
            standard.iter().position(|name| method == name).unwrap_or(other)
        });
        self.refused.lock().entry_ref(path).or_default()[method] += 1;
    }

    pub(super) fn admitted(&self) -> u64 {
        self.admitted.iter().map(|count| count.0.load(Relaxed)).sum()
    }

    pub(super) fn refused(&self) -> Vec<Refusals> {
        let by_path = self.refused.lock().clone();
        let mut all = Vec::new();
        for (path, counts) in by_path {
            let counted = METHODS.into_iter().zip(counts).filter(|(_, count)| *count > 0);
            all.extend(counted.map(|(method, count)| Refusals {
                path: path.clone(),
                method,
                count,
            }));
        }
        all.sort_by(|a, b| (&a.path, a.method).cmp(&(&b.path, b.method)));
        all
    }

    /// Whether a layer or a limiter was made for the policy.
    pub(crate) fn is_used_by_code(&self) -> bool {
        self.is_used_by_code.load(Relaxed)
    }

    pub(crate) fn mark_used_by_code(&self) {
        self.is_used_by_code.store(true, Relaxed);
    }
}
