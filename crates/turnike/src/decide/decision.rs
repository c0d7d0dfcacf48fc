//! What a handler can learn of its request's admission.

use std::{iter, net::IpAddr, sync::Arc};

use turnike_core::Quota;

use super::Hold;
use crate::rules::{KeyContext, Rules};

/// How a request was admitted. With [`expose_decision`](crate::Builder::expose_decision) it is in
/// the request's extensions, and is an axum extractor.
///
/// ```
/// use turnike::Decision;
///
/// async fn complete(decision: Decision) -> String {
///     let answer = "as many tokens as it took".to_owned();
///     decision.settle(answer.split(' ').count() as u64);
///     answer
/// }
/// # let _: axum::Router = axum::Router::new().route("/", axum::routing::post(complete));
/// ```
#[derive(Clone, Debug)]
pub struct Decision(Arc<Facts>);

#[derive(Debug)]
struct Facts {
    address: Option<IpAddr>,
    caller: Option<String>,
    tier: String,
    quota: Option<Quota>,
    /// The request's grant, if a weighted limit applies.
    hold: Option<Hold>,
    /// The decision of the layer outside, if layers are stacked.
    outer: Option<Decision>,
}

impl Decision {
    /// The error message of an extractor when the request has no decision.
    #[cfg(any(feature = "axum", feature = "actix"))]
    pub(crate) const MISSING: &str = "no rate limit decision: call `expose_decision()` on Turnike's builder, and add its layer after this route";

    pub(super) fn new(
        rules: &Rules,
        request: &KeyContext<'_>,
        quota: Option<Quota>,
        hold: Option<Hold>,
    ) -> Self {
        let KeyContext { head, client, .. } = request;
        Self(Arc::new(Facts {
            address: client.address(),
            caller: client.caller.map(|caller| caller.id().to_owned()),
            tier: rules.tiers.name(client.tiers.tier).to_owned(),
            quota,
            hold,
            outer: head.extensions().get().cloned(),
        }))
    }

    /// The client's address, found behind trusted proxies.
    pub fn address(&self) -> Option<IpAddr> {
        self.0.address
    }

    /// The verified caller's id.
    pub fn caller(&self) -> Option<&str> {
        self.0.caller.as_deref()
    }

    /// The tier whose limits applied, in lower case; `*` for one that the rules do not mention.
    pub fn tier(&self) -> &str {
        &self.0.tier
    }

    /// The rate limit with the fewest permits left; `None` if no rate limit applied.
    pub fn quota(&self) -> Option<Quota> {
        self.layers().filter_map(|facts| facts.quota).reduce(Quota::tighter)
    }

    /// Replaces the cost that [weighted](crate::Limit::weighted) limits were charged with the true
    /// one. More is charged now, even past the limit; less is refunded. Only the first settlement
    /// or refund of a charge counts.
    ///
    /// It may be called after the response, from a streaming body or another task. Where a weighted
    /// limit applies, a clone kept for that keeps the request's concurrency permits too.
    pub fn settle(&self, true_cost: u64) {
        for hold in self.layers().filter_map(|facts| facts.hold.as_ref()) {
            hold.0.lock().settle(true_cost);
        }
    }

    fn layers(&self) -> impl Iterator<Item = &Facts> {
        iter::successors(Some(&*self.0), |facts| facts.outer.as_ref().map(|outer| &*outer.0))
    }
}
