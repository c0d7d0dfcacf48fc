//! What is logged and counted as requests go by.

use std::{
    net::IpAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

use http::header;
use percent_encoding::percent_encode_byte;
use sha2::{Digest, Sha256};
use tracing::{error, info, warn};
use turnike_core::clock::Clock;

use super::{
    RefusedClient,
    hidden_proxy::HiddenProxy,
    log::Throttle,
    most_refused::{Cause, MostRefused},
    naming::Refused,
    tally::ANY,
};
use crate::{
    Rejection, RequestHead, Turnike,
    client::{Address, Origin, Standing},
    decide::{Applied, Subject},
    rules::{BoundLimit, Part, Rules},
};

/// The most of a path, a method or an id that is logged or listed.
pub(super) const MAX_TEXT: usize = 256;

/// After this many requests with credentials and no caller, the set-up is in doubt.
const UNIDENTIFIED_BEFORE_WARNING: u32 = 50;

#[derive(Debug)]
pub(crate) struct Watch {
    clock: Clock,
    refusals: Arc<Throttle>,
    shadow_refusals: Arc<Throttle>,
    missing_peers: Arc<Throttle>,
    most_refused: Box<MostRefused>,
    has_warned_of_proxy: AtomicBool,
    hidden_proxy: HiddenProxy,
    /// 0 when no callers are expected, once one has been seen, and after the warning.
    unidentified_left: AtomicU32,
    pub(crate) identity_advice: OnceLock<&'static str>,
}

impl Watch {
    pub(crate) fn new(clock: &Clock) -> Self {
        Self {
            clock: clock.clone(),
            refusals: Throttle::new(clock, |unlogged, total| {
                warn!(target: "turnike", unlogged, total, "more requests were refused than are logged");
            }),
            shadow_refusals: Throttle::new(clock, |unlogged, total| {
                info!(target: "turnike", unlogged, total, "shadow limits would have refused more requests than are logged");
            }),
            missing_peers: Throttle::new(clock, |unlogged, total| {
                error!(target: "turnike", unlogged, total, "more requests had no peer address than are logged");
            }),
            most_refused: Box::default(),
            has_warned_of_proxy: AtomicBool::new(false),
            hidden_proxy: HiddenProxy::default(),
            unidentified_left: AtomicU32::new(0),
            identity_advice: OnceLock::new(),
        }
    }

    pub(crate) fn expect_callers(&self, expects: bool) {
        self.unidentified_left
            .store(if expects { UNIDENTIFIED_BEFORE_WARNING } else { 0 }, Relaxed);
    }

    /// Warns, once each, of the mistakes in a set-up that only traffic reveals.
    #[inline]
    pub(crate) fn notice(
        &self,
        rules: &Rules,
        head: &RequestHead<'_>,
        subject: &Subject<'_>,
        is_after_authentication: bool,
    ) {
        if subject.origin.is_some_and(|origin| origin.standing == Standing::UntrustedProxy)
            && !self.has_warned_of_proxy.load(Relaxed)
        {
            self.warn_of_proxy(rules, subject);
        }
        if self.hidden_proxy.is_possible()
            && let Some(client) = subject.origin.and_then(Origin::own_address)
            && head.peer != Some(client)
        {
            self.watch_for_hidden_proxy(rules, head, client);
        }
        if is_after_authentication && self.unidentified_left.load(Relaxed) > 0 {
            self.watch_for_callers(head, subject);
        }
    }

    #[cold]
    fn warn_of_proxy(&self, rules: &Rules, subject: &Subject<'_>) {
        if !self.has_warned_of_proxy.swap(true, Relaxed) {
            warn!(
                target: "turnike",
                peer = subject.address().map(display),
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

    fn watch_for_callers(&self, head: &RequestHead<'_>, subject: &Subject<'_>) {
        if subject.caller.is_some() {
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

    #[cold]
    pub(crate) fn no_peer(&self) {
        if self.missing_peers.admits() {
            error!(
                target: "turnike",
                "a limit counts by address and the server gave no peer address, so the request gets a 500; \
                 with axum serve `app.into_make_service_with_connect_info::<SocketAddr>()`, with tonic turn on \
                 the `tonic` feature, and with hyper use `TurnikeLayer::with_peer`"
            );
        }
    }

    /// `request` is `None` where a handler used a policy directly.
    pub(crate) fn refusal(
        &self,
        rules: &Rules,
        rejection: &Rejection,
        request: Option<(&RequestHead<'_>, &Subject<'_>, &[Applied])>,
    ) {
        let (head, subject) = request.map(|(head, subject, _)| (head, subject)).unzip();
        let route_of = |policy| request?.2.iter().find(|it| it.policy == policy)?.route;
        for &policy in rejection.policy_indexes() {
            let path = route_of(policy).map_or(ANY, |route| &rules.routes[route].path);
            rules.policies[policy].tally.count_refusal(path, head.map(RequestHead::method));
        }
        let (limit, refusal) = (rejection.limit(), rejection.refusal());
        if let Some(((head, subject, _), limit)) = request
            .zip(limit)
            .filter(|_| refusal.reason() != turnike_core::Reason::StoreUnavailable)
        {
            let route = route_of(limit.policy);
            self.count_client(&Refused { rules, limit, head, subject, route });
        }
        if self.refusals.admits() {
            warn!(
                target: "turnike",
                address = subject.and_then(Subject::address).map(display),
                caller = subject.and_then(caller).as_deref(),
                method = head.map(|head| clip(head.method().as_str())),
                path = head.map(path),
                policy = rejection.policies().collect::<Vec<_>>().join(","),
                key = head.zip(limit).and_then(|(head, limit)| hashed_header(head, limit)).as_deref(),
                "request refused: {refusal}"
            );
        }
    }

    #[cold]
    pub(crate) fn shadow_refusal(
        &self,
        rules: &Rules,
        limit: &BoundLimit,
        head: &RequestHead<'_>,
        subject: &Subject<'_>,
    ) {
        if self.shadow_refusals.admits() {
            info!(
                target: "turnike",
                address = subject.address().map(display),
                caller = caller(subject).as_deref(),
                method = clip(head.method().as_str()),
                path = path(head),
                policy = &*rules.policies[limit.policy].name,
                key = hashed_header(head, limit).as_deref(),
                "a shadow limit would have refused the request"
            );
        }
    }

    /// Lists the client whose reset would lift the refusal, or failing that, the sender.
    fn count_client(&self, refused: &Refused<'_, '_>) {
        let Refused { rules, limit, .. } = refused;
        let owner = if limit.counter.is_concurrency() { None } else { refused.owner() };
        let cause = Cause {
            policy: &rules.policies[limit.policy].name,
            limit: &limit.label,
            is_resettable: owner.is_some(),
        };
        if let Some(name) = owner.or_else(|| refused.sender()) {
            let (key, client) = (name.key(&rules.keys), || name.to_client(&rules.keys));
            self.most_refused.count(key, client, cause, self.clock.coarse_wall());
        }
    }
}

fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT)]
}

/// Percent-encodes what is neither printable ASCII nor part of a word. A log format escapes the ASCII
/// controls, but JSON passes on the others and the marks that reorder a line.
fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c <= '~' || c.is_alphanumeric() {
            shown.push(c);
        } else {
            shown.extend(c.encode_utf8(&mut [0; 4]).bytes().map(percent_encode_byte));
        }
    }
    shown
}

/// Without `;parameters`, where some servers keep a session id.
fn path(head: &RequestHead<'_>) -> String {
    printable(clip(head.path().split(';').next().unwrap_or_default()))
}

fn caller(subject: &Subject<'_>) -> Option<String> {
    subject.identity().map(|client| printable(clip(&client.to_string())))
}

/// The start of the SHA-256 of the header that the limit counts by, which may be a secret.
fn hashed_header(head: &RequestHead<'_>, limit: &BoundLimit) -> Option<String> {
    let value = limit.parts.iter().find_map(|part| {
        if let Part::Header(name) = part { head.headers().get(name) } else { None }
    })?;
    let hex: String = Sha256::digest(value.as_bytes().trim_ascii())[..6]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    Some(format!("sha256:{hex}"))
}

impl Turnike {
    /// Up to `count` of the clients refused most in this instance, the most refused first. At most
    /// 1,024 are remembered, each until it has not been refused for an hour.
    pub fn most_refused(&self, count: usize) -> Vec<RefusedClient> {
        self.0.watch.most_refused.top(count, self.0.watch.clock.coarse_wall())
    }

    /// Logs the summary of a flood now, instead of within ten seconds. Call it before exiting.
    pub fn flush_log(&self) {
        let Watch { refusals, shadow_refusals, missing_peers, .. } = &self.0.watch;
        for throttle in [refusals, shadow_refusals, missing_peers] {
            throttle.flush();
        }
    }
}
