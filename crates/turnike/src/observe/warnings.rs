//! Warning, once each, of the mistakes in a set-up that only traffic reveals.

use std::{
    net::IpAddr,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

use http::header;
use parking_lot::Mutex;
use tracing::warn;

use crate::{
    RequestHead,
    request::{Address, AddressSource, Origin},
    rules::{ClientInfo, Rules},
};

/// After this many requests with credentials and no caller, a warning is logged.
const UNIDENTIFIED_BEFORE_WARNING: u32 = 50;

/// A client looks like a proxy once this many different addresses have preceded it in the forwarded
/// header.
const ENTRIES_BEFORE_WARNING: usize = 5;

#[derive(Debug, Default)]
pub(crate) struct SetupWarnings {
    has_warned_of_proxy: AtomicBool,
    hidden_proxy: HiddenProxy,
    /// The unidentified requests left before the warning. It is 0 when no callers are expected,
    /// once one has been seen, and after the warning.
    unidentified_left: AtomicU32,
    pub(crate) identity_advice: OnceLock<&'static str>,
}

impl SetupWarnings {
    pub(crate) fn expect_callers(&self, expects: bool) {
        self.unidentified_left
            .store(if expects { UNIDENTIFIED_BEFORE_WARNING } else { 0 }, Relaxed);
    }

    pub(crate) fn check(
        &self,
        rules: &Rules,
        head: &RequestHead<'_>,
        info: &ClientInfo<'_>,
        is_after_authentication: bool,
    ) {
        if info.origin.is_some_and(|origin| origin.source == AddressSource::UntrustedProxy)
            && !self.has_warned_of_proxy.load(Relaxed)
        {
            self.warn_of_proxy(rules, info);
        }
        if self.hidden_proxy.is_possible()
            && let Some(client) = info.origin.and_then(Origin::own_address)
            && head.peer != Some(client)
        {
            self.watch_for_hidden_proxy(rules, head, client);
        }
        if is_after_authentication && self.unidentified_left.load(Relaxed) > 0 {
            self.watch_for_callers(head, info);
        }
    }

    #[cold]
    fn warn_of_proxy(&self, rules: &Rules, info: &ClientInfo<'_>) {
        if !self.has_warned_of_proxy.swap(true, Relaxed) {
            warn!(
                target: "turnike",
                peer = info.address().map(display),
                header = rules.clients.header().as_str(),
                "a peer that is not in trusted_proxies sent the forwarded header, which is ignored; \
                 if it is your proxy, add it to trusted_proxies, or all of its clients share one budget"
            );
        }
    }

    #[cold]
    fn watch_for_hidden_proxy(&self, rules: &Rules, head: &RequestHead<'_>, client: Address) {
        // A header that names only proxies, as that of a health check may, says nothing.
        if rules.clients.is_trusted(client) {
            return;
        }
        let entry_before = rules.clients.entry_before_client(head.headers());
        if self.hidden_proxy.is_revealed_by(client.into(), entry_before) {
            warn!(
                target: "turnike",
                address = %IpAddr::from(client),
                header = rules.clients.header().as_str(),
                "every forwarded request has ended in this address, after differing ones, so all share its budget; \
                 if it is your load balancer's own, as Google's appends it, add it to trusted_proxies"
            );
        }
    }

    fn watch_for_callers(&self, head: &RequestHead<'_>, info: &ClientInfo<'_>) {
        if info.caller.is_some() {
            return self.unidentified_left.store(0, Relaxed);
        }
        let has_credentials = head.headers().contains_key(header::AUTHORIZATION)
            || head.headers().contains_key("x-api-key");
        if has_credentials
            && self.unidentified_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
                == Ok(1)
        {
            let advice = self.identity_advice.get().unwrap_or(
                &"the rate limiter must run after authentication, and `identify` must read what that leaves \
                  (in actix-web, through `reading`)",
            );
            warn!(
                target: "turnike",
                "requests carry credentials but no caller has been identified, so all are limited as anonymous; {advice}"
            );
        }
    }
}

/// Notices a proxy that is taken for the only client. Google's external load balancer appends the
/// client and then its own public address, which is not the one that it connects from. Unless both
/// are trusted, everyone shares that address's budget.
#[derive(Debug, Default)]
struct HiddenProxy {
    is_settled: AtomicBool,
    seen: Mutex<Seen>,
}

#[derive(Debug, Default)]
struct Seen {
    client: Option<IpAddr>,
    entries_before: Vec<IpAddr>,
}

impl HiddenProxy {
    fn is_possible(&self) -> bool {
        !self.is_settled.load(Relaxed)
    }

    /// Notes a forwarded request. Returns true once, if every one so far has had this `client`,
    /// after differing entries.
    fn is_revealed_by(&self, client: IpAddr, entry_before: Option<IpAddr>) -> bool {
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
