//! Noticing a proxy that is taken for the only client.
//!
//! Google's external load balancer appends the client and then its own public address, which is not
//! the one that it connects from. Unless both are trusted, everyone shares that address's budget.

use std::{
    net::IpAddr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;

/// This many different entries before the same client make it look like a proxy.
const ENTRIES_BEFORE_WARNING: usize = 5;

#[derive(Debug, Default)]
pub(super) struct HiddenProxy {
    is_settled: AtomicBool,
    seen: Mutex<Seen>,
}

#[derive(Debug, Default)]
struct Seen {
    client: Option<IpAddr>,
    entries_before: Vec<IpAddr>,
}

impl HiddenProxy {
    #[inline]
    pub(super) fn is_possible(&self) -> bool {
        !self.is_settled.load(Relaxed)
    }

    /// Notes a forwarded request. Returns true once, if every one so far has had this `client`,
    /// after differing entries.
    pub(super) fn is_revealed_by(&self, client: IpAddr, entry_before: Option<IpAddr>) -> bool {
        let mut seen = self.seen.lock();
        let is_same_client = *seen.client.get_or_insert(client) == client;
        let Some(entry) = entry_before.filter(|_| is_same_client && self.is_possible()) else {
            self.is_settled.store(true, Relaxed);
            return false;
        };
        if !seen.entries_before.contains(&entry) {
            seen.entries_before.push(entry);
        }
        let is_revealed = seen.entries_before.len() == ENTRIES_BEFORE_WARNING;
        self.is_settled.store(is_revealed, Relaxed);
        is_revealed
    }
}
