//! The steps of a decision: identify the client, select its limits, acquire them, and conclude.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use arc_swap::ArcSwap;
use smallvec::SmallVec;
use turnike_core::{
    Reason, Refusal,
    engine::{Charge, Decided, Engine, Grant, Outcome, Pending, WaitPolicy},
    key::Key,
};

use super::{
    Admission, Decision, Input, Ledger,
    select::{Applied, AppliedList, Selection},
};
use crate::{
    Rejection,
    observe::{EventLog, SetupWarnings},
    request::spelling::Buffer,
    response::{IetfFields, QuotaHeaders},
    rules::{Hooks, KeyContext, KeySource, NO_ROUTE, Rules},
};

/// What to do with a request.
#[derive(Debug)]
#[must_use]
#[non_exhaustive]
pub enum Verdict {
    /// The request is admitted: pass it on.
    Admit(Admission),
    /// The request is refused: respond with [`Turnike::respond`](crate::Turnike::respond).
    Refuse(Rejection),
    /// The request must wait: await this, and give the result to
    /// [`Turnike::resume`](crate::Turnike::resume).
    Wait(Waiting),
    /// A limit needs the peer's address and the server gave none. The fix has been logged; respond
    /// with [`no_peer_response`](super::no_peer_response).
    NoPeer,
}

/// A request that waits in a queue or for the store. Dropping it frees its place.
#[derive(Debug)]
pub struct Waiting {
    pending: Pending,
    selected: Arc<Selected>,
}

/// The end of a wait, for [`Turnike::resume`](crate::Turnike::resume).
#[derive(Debug)]
pub struct WaitResult {
    decided: Decided,
    selected: Arc<Selected>,
}

/// What a waiting request's charges were selected from.
#[derive(Debug)]
struct Selected {
    rules: Arc<Rules>,
    applied: AppliedList,
}

impl Future for Waiting {
    type Output = WaitResult;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<WaitResult> {
        let decided = Pin::new(&mut self.pending).poll(cx);
        decided.map(|decided| WaitResult { decided, selected: Arc::clone(&self.selected) })
    }
}

/// A charge that a request is about to make, for
/// [`Turnike::decide_observed`](crate::Turnike::decide_observed).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ObservedCharge {
    /// The limit's place in [`Statistics::limits`](crate::observe::Statistics::limits).
    pub limit: usize,
    /// Whose budget it is.
    pub key: Key,
    /// The permits that it takes.
    pub cost: u64,
}

/// Everything that is needed to decide a request.
#[derive(Debug)]
pub(crate) struct Pipeline {
    pub(crate) engine: Engine,
    pub(crate) rules: ArcSwap<Rules>,
    pub(crate) hooks: Hooks,
    pub(crate) events: EventLog,
    pub(crate) warnings: SetupWarnings,
}

/// A request whose charges have been decided.
struct Conclusion<'a> {
    rules: &'a Rules,
    /// This is `None` for a direct call.
    request: Option<&'a KeyContext<'a>>,
    charges: &'a [Charge<'a>],
    applied: &'a [Applied],
}

impl Pipeline {
    /// Decides a request. It skips the policies in `ledger`, and adds those that it charges.
    pub(crate) fn decide(
        &self,
        input: &Input<'_>,
        ledger: &mut Ledger,
        observe: Option<&mut dyn FnMut(ObservedCharge)>,
    ) -> Verdict {
        let rules = &*self.rules.load();
        self.identify(rules, input, |request| {
            if let (Input::Request(head, scope), Some(request)) = (input, request) {
                // A policy layer may run before authentication, so a missing caller there is no
                // sign of a mistake.
                self.warnings.check(rules, head, request.client, scope.policy.is_none());
            }
            let mut selection = Selection::new(rules);
            selection.add(&self.hooks, input, request, ledger);
            let Selection { charges, applied, lacks_peer, has_queue, .. } = &mut selection;
            if *lacks_peer {
                self.events.no_peer();
                return Verdict::NoPeer;
            }
            if let Some(observe) = observe {
                for &Charge { tag: limit, key, cost, .. } in &*charges {
                    observe(ObservedCharge { limit, key, cost });
                }
            }
            // A waiter counts towards its sender's share of `max_waiters`, not its key's, because a
            // sender may be able to choose many keys.
            let sender = request.filter(|_| *has_queue).and_then(|request| {
                Some(KeySource::Caller.read(request, &mut Buffer::new())?.key(&rules.keys))
            });
            let wait = match input {
                Input::Direct(call) if !call.may_wait => WaitPolicy::Never,
                _ => sender.as_ref().map_or(WaitPolicy::Queue, WaitPolicy::QueueAs),
            };
            let outcome = self.engine.acquire(charges, wait);
            let conclusion = Conclusion { rules, request, charges, applied };
            match outcome {
                Outcome::Admitted(grant) => Verdict::Admit(self.admit(&conclusion, grant, ledger)),
                Outcome::Refused(refusal) => Verdict::Refuse(self.refuse(&conclusion, refusal)),
                Outcome::Pending(pending) => {
                    let selected = Selected { rules: Arc::clone(rules), applied: applied.clone() };
                    Verdict::Wait(Waiting { pending, selected: Arc::new(selected) })
                }
            }
        })
    }

    /// Concludes a request that has waited, or decides it afresh if its limits have changed.
    pub(crate) fn resume(
        &self,
        input: &Input<'_>,
        ledger: &mut Ledger,
        waited: WaitResult,
    ) -> Verdict {
        let (charges, result) = match waited.decided {
            Decided::Admitted(charges, grant) => (charges, Ok(grant)),
            Decided::Refused(charges, refusal) => (charges, Err(refusal)),
            Decided::Outdated => return self.decide(input, ledger, None),
        };
        let (Selected { rules, applied }, charges) = (&*waited.selected, &charges.get());
        let current = &*self.rules.load();
        let is_outdated = !Arc::ptr_eq(current, rules)
            && self.identify(current, input, |request| {
                let mut selection = Selection::new(current);
                selection.add(&self.hooks, input, request, ledger);
                !selection.has_same_charges(charges)
            });
        if is_outdated {
            result.into_iter().for_each(Grant::cancel);
            return self.decide(input, ledger, None);
        }
        self.identify(rules, input, |request| {
            let conclusion = Conclusion { rules, request, charges, applied };
            match result {
                Ok(grant) => Verdict::Admit(self.admit(&conclusion, grant, ledger)),
                Err(refusal) => Verdict::Refuse(self.refuse(&conclusion, refusal)),
            }
        })
    }

    /// Identifies the client of an HTTP request, and hands the request to `then`. A direct call has
    /// no request, so `then` gets `None`.
    #[inline]
    fn identify<T>(
        &self,
        rules: &Rules,
        input: &Input<'_>,
        then: impl FnOnce(Option<&KeyContext<'_>>) -> T,
    ) -> T {
        let (mut caller, mut client, mut request) = (None, None, None);
        if let Input::Request(head, scope) = *input {
            let client = client.insert(rules.identify(head, &self.hooks, &mut caller));
            let uses_router = scope.policy.is_some() || scope.routes.is_some();
            request = Some(KeyContext { uses_router, ..KeyContext::new(head, client) });
        }
        then(request.as_ref())
    }

    #[inline]
    fn admit(&self, conclusion: &Conclusion<'_>, grant: Grant, ledger: &mut Ledger) -> Admission {
        let Conclusion { rules, request, charges, applied } = *conclusion;
        for applied in applied {
            let counters = &rules.policies[applied.policy].counters;
            counters.count_admission();
            ledger.0.push(counters.id);
        }
        if let Some(charge) = charges.iter().find(|charge| charge.would_block()) {
            self.events.shadow_refusal(rules, &rules.limits[charge.tag], request);
        }
        let quota = grant.quota().filter(|_| request.is_some() && rules.format.sends_x_ratelimit);
        let headers =
            quota.map(|quota| QuotaHeaders::new(quota, self.engine.clock().coarse_wall()));
        let has_extras = rules.format.sends_ietf
            || self.hooks.exposes_decision
            || grant.holds_permits()
            || charges.iter().any(|charge| charge.is_refundable);
        let mut admission = Admission { grant, hold: None, headers, extras: None };
        if let Some(request) = request.filter(|_| has_extras) {
            self.add_extras(&mut admission, rules, request, charges);
        }
        admission
    }

    /// Adds what concurrency limits, `refund_on`, the IETF fields and `expose_decision` need.
    fn add_extras(
        &self,
        admission: &mut Admission,
        rules: &Rules,
        request: &KeyContext<'_>,
        charges: &[Charge<'_>],
    ) {
        let quota = admission.grant.quota();
        if admission.grant.holds_permits() {
            admission.share_grant();
        }
        if self.hooks.exposes_decision {
            let hold =
                charges.iter().any(|it| it.is_weighted).then(|| admission.share_grant().clone());
            admission.extras.get_or_insert_default().decision =
                Some(Decision::new(rules, request, quota, hold));
        }
        let limits = charges.iter().map(|charge| (charge, &rules.limits[charge.tag]));
        for (charge, bound) in limits.clone() {
            for statuses in &bound.limit.refund_on {
                admission
                    .extras
                    .get_or_insert_default()
                    .refund_on
                    .push((statuses.0.clone(), charge.tag));
            }
        }
        if rules.format.sends_ietf {
            let enforced = limits.filter(|(_, bound)| !bound.limit.shadow);
            let items = enforced.filter_map(|(charge, bound)| Some((&bound.ietf, charge.usage()?)));
            admission.extras.get_or_insert_default().ietf = IetfFields::admitted(items);
        }
    }

    fn refuse(&self, conclusion: &Conclusion<'_>, refusal: Refusal) -> Rejection {
        let Conclusion { rules, request, charges, applied } = *conclusion;
        let is_at_fault = |charge: &&Charge<'_>| match refusal.reason() {
            Reason::StoreUnavailable => {
                charge.usage().is_none() && !rules.limits[charge.tag].limit.shadow
            }
            _ => charge.is_blocking(),
        };
        let mut blockers = charges.iter().filter(is_at_fault);
        let mut policies =
            SmallVec::<[_; 2]>::from_iter(blockers.clone().map(|it| rules.limits[it.tag].policy));
        policies.sort_unstable();
        policies.dedup();
        let route_of = |policy| applied.iter().find(|it| it.policy == policy)?.route;
        for &policy in &policies {
            let path = route_of(policy).map_or(NO_ROUTE, |route| &rules.routes[route].path);
            rules.policies[policy].counters.count_refusal(path, request.map(|it| it.head.method()));
        }
        let limit = Charge::longest_blocker(charges)
            .or_else(|| blockers.next())
            .map(|it| &rules.limits[it.tag]);
        let names = policies.iter().map(|&policy| Arc::clone(&rules.policies[policy].name));
        let rejection = Rejection::new(
            &rules.format,
            refusal,
            names,
            limit.map(|it| &it.ietf),
            self.engine.clock().wall(),
        );
        self.events.refusal(
            rules,
            &rejection,
            limit,
            limit.and_then(|it| route_of(it.policy)),
            request,
        );
        rejection
    }
}
