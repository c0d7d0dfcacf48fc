//! What an admitted request carries until its response has ended.

use std::{borrow::Borrow, mem, sync::Arc};

use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use turnike_core::{
    Limit, Quota,
    engine::{Claim, Counter, Grant},
};

use super::Case;
use crate::{
    Decision,
    instance::Shared,
    response::{IetfFields, QuotaHeaders, Refused},
    rules::Rules,
};

/// An admitted request. Keep it until the response is known, then call [`finish`](Self::finish).
/// Dropping it releases its concurrency permits and refunds nothing.
#[derive(Debug)]
pub struct Admission {
    headers: Option<QuotaHeaders>,
    /// Boxed, because most requests have none of it.
    extras: Option<Box<Extras>>,
}

#[derive(Debug)]
struct Extras {
    ietf: Option<IetfFields>,
    receipts: Option<Arc<Receipts>>,
    holds_permits: bool,
    gives_back: bool,
    may_refund: bool,
    decision: Option<Decision>,
    /// For inner layers.
    charged: Vec<Arc<str>>,
}

/// A request's concurrency permits, which return when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Hold(Arc<Receipts>);

impl Hold {
    /// False if all of the permits are of shadow limits, which must change nothing.
    pub fn is_enforced(&self) -> bool {
        self.0.grant.lock().holds_enforced_permits()
    }
}

#[derive(Debug)]
pub(crate) struct Receipts {
    grant: Mutex<Grant>,
    /// What the grant's tags refer to.
    rules: Arc<Rules>,
}

impl Receipts {
    /// Settles the charges of the limits that `is_chosen` picks.
    pub(crate) fn settle(&self, true_cost: u64, is_chosen: impl Fn(&Limit) -> bool) {
        self.grant
            .lock()
            .settle(|tag| is_chosen(&self.rules.limits[tag].limit).then_some(true_cost));
    }
}

impl Admission {
    /// That of a request which no limit applies to.
    pub(crate) const FREE: Self = Self { headers: None, extras: None };

    /// One that only has quota headers to send.
    #[inline]
    pub(super) fn plain(shared: &Shared, rules: &Rules, quota: Option<Quota>) -> Self {
        let quota = quota.filter(|_| rules.wording.sends_x_ratelimit);
        Self {
            headers: quota.map(|it| QuotaHeaders::new(it, shared.engine.clock().coarse_wall())),
            extras: None,
        }
    }

    pub(super) fn new<C: Borrow<Counter>>(
        shared: &Shared,
        case: &Case<'_, '_>,
        claims: &[Claim<C>],
        grant: Grant,
    ) -> Self {
        let quota = Claim::tightest(claims);
        let has_extras = !grant.is_empty()
            || case.rules.wording.sends_ietf
            || shared.hooks.exposes_decision
            || case.scope.charged.is_some();
        let extras = has_extras.then(|| Extras::new(shared, case, claims, grant, quota));
        Self { extras, ..Self::plain(shared, case.rules, quota) }
    }

    /// Whether it has nothing but quota headers.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.extras.is_none()
    }

    /// Its quota headers alone.
    #[inline]
    pub(crate) fn plain_copy(&self) -> Self {
        Self { headers: self.headers, extras: None }
    }

    /// What handlers may read, if [`expose_decision`](crate::Builder::expose_decision) is on.
    #[inline]
    pub fn decision(&self) -> Option<&Decision> {
        self.extras.as_ref()?.decision.as_ref()
    }

    /// The request's concurrency permits, if it has any.
    #[inline]
    pub fn hold(&self) -> Option<Hold> {
        let extras = self.extras.as_ref().filter(|extras| extras.holds_permits)?;
        extras.receipts.clone().map(Hold)
    }

    /// Forgoes the refunds that the response's status would earn. Use it when the client brought
    /// that status about after the work had begun, as with a request body that breaks off.
    #[must_use]
    pub fn without_refunds(mut self) -> Self {
        if let Some(extras) = &mut self.extras {
            extras.may_refund = false;
        }
        self
    }

    /// Adds the quota headers to the response and makes the refunds that its status earns. Keep
    /// what it returns until the response's body has ended.
    #[inline]
    #[must_use = "dropping it releases the request's concurrency permits"]
    pub fn finish(mut self, status: StatusCode, headers: &mut HeaderMap) -> Option<Hold> {
        self.finish_in_place(status, headers)
    }

    #[inline(always)]
    fn finish_in_place(&mut self, status: StatusCode, headers: &mut HeaderMap) -> Option<Hold> {
        if let Some(quota) = &self.headers {
            quota.merge_into(headers);
        }
        self.extras.as_ref()?;
        self.finish_extras(status, headers)
    }

    fn finish_extras(&mut self, status: StatusCode, headers: &mut HeaderMap) -> Option<Hold> {
        let hold = self.hold();
        let Extras { ietf, receipts, may_refund, .. } = *self.extras.take()?;
        if let Some(ietf) = ietf.filter(|_| !status.is_redirection()) {
            ietf.append_to(headers);
        }
        if let Some(receipts) = receipts.filter(|_| may_refund) {
            receipts.settle(0, |limit| {
                limit.refund_on.iter().any(|statuses| statuses.0.contains(&status.as_u16()))
            });
        }
        hold
    }

    /// [`finish`](Self::finish) for a response that may be one of our own refusals.
    #[inline(always)]
    pub(crate) fn finish_inside_layer(
        &mut self,
        refused: Option<Refused>,
        status: StatusCode,
        headers: &mut HeaderMap,
    ) -> Option<Hold> {
        match refused {
            None => self.finish_in_place(status, headers),
            Some(Refused::ByHandler) => self.finish_in_place(status, &mut HeaderMap::new()),
            Some(Refused::ByLayer) => {
                self.give_back();
                None
            }
        }
    }

    fn give_back(&mut self) {
        if let Some(receipts) =
            self.extras.take().filter(|extras| extras.gives_back).and_then(|extras| extras.receipts)
        {
            let grant = mem::take(&mut *receipts.grant.lock());
            grant.give_back();
        }
    }

    pub(crate) fn take_charged(&mut self) -> Vec<Arc<str>> {
        self.extras.as_mut().map(|extras| mem::take(&mut extras.charged)).unwrap_or_default()
    }
}

impl Extras {
    fn new<C: Borrow<Counter>>(
        shared: &Shared,
        case: &Case<'_, '_>,
        claims: &[Claim<C>],
        grant: Grant,
        quota: Option<Quota>,
    ) -> Box<Self> {
        let Case { rules, applied, .. } = *case;
        let holds_permits = grant.holds_permits();
        let receipts = (!grant.is_empty())
            .then(|| Arc::new(Receipts { grant: Mutex::new(grant), rules: Arc::clone(rules) }));
        let decision = shared.hooks.exposes_decision.then(|| {
            let is_weighted = claims.iter().any(|claim| rules.limits[claim.tag()].limit.weighted);
            Decision::new(
                rules,
                case.head,
                case.subject,
                quota,
                receipts.clone().filter(|_| is_weighted),
            )
        });
        let ietf = rules.wording.sends_ietf.then(|| IetfFields::admitted(rules, claims)).flatten();
        let names = applied.iter().map(|applied| Arc::clone(&rules.policies[applied.policy].name));
        let charged = if case.scope.charged.is_some() { names.collect() } else { Vec::new() };
        Box::new(Self {
            ietf,
            receipts,
            holds_permits,
            gives_back: case.scope.gives_back(),
            may_refund: true,
            decision,
            charged,
        })
    }
}
