//! One policy's counts of requests.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use hashbrown::HashMap;
use http::Method;
use parking_lot::{Mutex, RwLock};
use thread_local::ThreadLocal;

/// The label for no route, and for no method when a handler used the policy.
pub(crate) const NO_ROUTE: &str = "*";

/// The method labels. A client can invent methods, so all unlisted ones share `OTHER`.
const METHODS: [&str; 11] = [
    "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT", "OTHER",
    NO_ROUTE,
];

/// A policy's refusals on one route with one method. No client chooses either value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusals {
    /// The route's pattern, or `*` without one.
    pub path: String,
    /// A standard method, `OTHER`, or `*` where a handler used the policy.
    pub method: &'static str,
    /// The number of refusals.
    pub count: u64,
}

/// A policy's id, which is unique in the process and stays the same through reloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PolicyId(u64);

impl Default for PolicyId {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// What a policy keeps through reloads.
#[derive(Debug, Default)]
pub(crate) struct PolicyCounters {
    pub(crate) id: PolicyId,
    /// The patterns of the framework's routes under which the policy has counted, for a reset.
    pub(crate) router_patterns: RwLock<BTreeSet<String>>,
    /// Each thread has its own count, so that an admission writes nothing that another thread reads
    /// often.
    admitted: ThreadLocal<Padded>,
    /// The refusals, by route pattern and then by method.
    refused: Mutex<HashMap<String, [u64; METHODS.len()]>>,
    is_used_by_code: AtomicBool,
}

#[derive(Debug, Default)]
#[repr(align(64))]
struct Padded(AtomicU64);

impl PolicyCounters {
    #[inline]
    pub(crate) fn count_admission(&self) {
        // Only this thread writes the count, so it needs no atomic addition.
        let Padded(count) = self.admitted.get_or_default();
        count.store(count.load(Relaxed) + 1, Relaxed);
    }

    pub(crate) fn count_refusal(&self, path: &str, method: Option<&Method>) {
        let (standard, other) = (&METHODS[..METHODS.len() - 2], METHODS.len() - 2);
        let method = method.map_or(other + 1, |method| {
            standard.iter().position(|name| method == name).unwrap_or(other)
        });
        self.refused.lock().entry_ref(path).or_default()[method] += 1;
    }

    pub(crate) fn admitted(&self) -> u64 {
        self.admitted.iter().map(|count| count.0.load(Relaxed)).sum()
    }

    pub(crate) fn refused(&self) -> Vec<Refusals> {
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

    pub(crate) fn note_router_pattern(&self, pattern: &str) {
        if !self.router_patterns.read().contains(pattern) {
            self.router_patterns.write().insert(pattern.to_owned());
        }
    }

    /// Whether a layer or a limiter was made for the policy.
    pub(crate) fn is_used_by_code(&self) -> bool {
        self.is_used_by_code.load(Relaxed)
    }

    pub(crate) fn mark_used_by_code(&self) {
        self.is_used_by_code.store(true, Relaxed);
    }
}
