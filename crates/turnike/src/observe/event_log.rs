//! What is logged and listed of refused requests.

use std::sync::Arc;

use percent_encoding::percent_encode_byte;
use sha2::{Digest, Sha256};
use tracing::{error, info, warn};
use turnike_core::{Per, Reason, clock::Clock};

use super::{
    RefusedClient,
    most_refused::{Cause, MostRefused},
    throttle::Throttle,
};
use crate::{
    Client, Rejection, RequestHead,
    request::spelling::Buffer,
    routes::RouteMatch,
    rules::{BoundLimit, ClientInfo, KeyContext, KeySource, MAX_SHOWN_TEXT, Rules},
};

#[derive(Debug)]
pub(crate) struct EventLog {
    clock: Clock,
    refusals: Arc<Throttle>,
    shadow_refusals: Arc<Throttle>,
    missing_peers: Arc<Throttle>,
    most_refused: Box<MostRefused>,
}

/// In these methods, `request` is `None` if a handler used a policy directly.
impl EventLog {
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

    /// Logs and lists a refusal. `limit` is the one that blocks longest, and `route` is the one
    /// under which its policy applied.
    pub(crate) fn refusal(
        &self,
        rules: &Rules,
        rejection: &Rejection,
        limit: Option<&BoundLimit>,
        route: Option<usize>,
        request: Option<&KeyContext<'_>>,
    ) {
        let refusal = rejection.refusal();
        if let Some((request, limit)) = request.zip(limit)
            && refusal.reason() != Reason::StoreUnavailable
        {
            // The list names the client whose reset would lift the refusal, or else the sender.
            let owner = (!limit.counter.is_concurrency())
                .then(|| owner(rules, limit, route, request))
                .flatten();
            let cause = Cause {
                policy: &rules.policies[limit.policy].name,
                limit: &limit.label,
                is_resettable: owner.is_some(),
            };
            let sender = || {
                [KeySource::Caller, KeySource::Ip].iter().find_map(|it| name(rules, it, request))
            };
            if let Some(client) = owner.or_else(sender) {
                self.most_refused.count(client, cause, self.clock.coarse_wall());
            }
        }
        if self.refusals.admits() {
            let (head, client) = request.map(|it| (it.head, it.client)).unzip();
            warn!(
                target: "turnike",
                address = client.and_then(ClientInfo::address).map(display),
                caller = client.and_then(caller).as_deref(),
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
        request: Option<&KeyContext<'_>>,
    ) {
        if self.shadow_refusals.admits() {
            let (head, client) = request.map(|it| (it.head, it.client)).unzip();
            info!(
                target: "turnike",
                address = client.and_then(ClientInfo::address).map(display),
                caller = client.and_then(caller).as_deref(),
                method = head.map(|head| clip(head.method().as_str())),
                path = head.map(path),
                policy = &*rules.policies[limit.policy].name,
                key = head.and_then(|head| hashed_header(head, limit)).as_deref(),
                "a shadow limit would have refused the request"
            );
        }
    }

    pub(crate) fn most_refused(&self, count: usize) -> Vec<RefusedClient> {
        self.most_refused.top(count, self.clock.coarse_wall())
    }

    pub(crate) fn flush(&self) {
        for throttle in [&self.refusals, &self.shadow_refusals, &self.missing_peers] {
            throttle.flush();
        }
    }
}

/// The client whose budget under `limit` the request used, if a single name that may be shown
/// identifies it. Every way to read the request must agree, since any of them may be the refused
/// one.
fn owner(
    rules: &Rules,
    limit: &BoundLimit,
    route: Option<usize>,
    request: &KeyContext<'_>,
) -> Option<Client> {
    // Only a parameter can differ between the variants of a path that match one route.
    let has_param = limit.limit.per.iter().any(|per| matches!(per, Per::Param(_)));
    let (mut owner, mut is_read) = (Some(Client::Everyone), false);
    let mut read = |matched: &RouteMatch<'_>| {
        for context in limit.ways_to_read(rules.key_context(request, matched)) {
            for source in &limit.sources {
                owner = match owner.take().zip(name(rules, source, &context)) {
                    Some((Client::Everyone, name) | (name, Client::Everyone)) => Some(name),
                    both => both.filter(|(one, other)| one == other).map(|(one, _)| one),
                };
            }
        }
    };
    rules.table.each_match(request.head, |matched| {
        let enforced = || rules.table.without_shadow_only(&matched);
        let on_route = if matched.route() == route { matched } else { enforced() };
        if on_route.route() == route && (has_param || !is_read) {
            is_read = true;
            read(&on_route);
        }
    });
    owner
}

fn name(rules: &Rules, source: &KeySource, context: &KeyContext<'_>) -> Option<Client> {
    source.name(source.read(context, &mut Buffer::new())?, &rules.keys)
}

fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_SHOWN_TEXT)]
}

/// Percent-encodes what is neither printable ASCII nor part of a word. A log format escapes the
/// ASCII controls, but JSON passes on the others and the marks that reorder a line.
fn encoded_for_log(text: &str) -> String {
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

/// The path without its `;parameters`, where some servers keep a session id.
fn path(head: &RequestHead<'_>) -> String {
    encoded_for_log(clip(head.path().split(';').next().unwrap_or_default()))
}

fn caller(client: &ClientInfo<'_>) -> Option<String> {
    client.caller.map(|caller| encoded_for_log(clip(&caller.to_client().to_string())))
}

/// The start of the SHA-256 of the header that the limit counts by, which may be a secret.
fn hashed_header(head: &RequestHead<'_>, limit: &BoundLimit) -> Option<String> {
    let value = limit.sources.iter().find_map(|source| head.headers().get(source.header()?))?;
    let hex: String = Sha256::digest(value.as_bytes().trim_ascii())[..6]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    Some(format!("sha256:{hex}"))
}
