//! The one function that turns a request into a decision, for adapters to other frameworks and for
//! tools. The tower layer is built on it, and most programs need only that.

mod admission;
mod explain;
mod plan;
mod select;
mod subject;

use std::{
    borrow::Borrow,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::Response;
use turnike_core::{
    Refusal,
    engine::{Claim, Counter, Decided, Grant, Outcome, Patience, Pending},
    key::Key,
};

pub(crate) use self::{admission::Receipts, plan::Plans, select::Applied, subject::Subject};
pub use self::{
    admission::{Admission, Hold},
    explain::{AppliedLimit, Explanation, PathReading},
};
use self::{
    plan::{Plan, Slot},
    select::{AppliedList, Selection},
};
use crate::{
    Rejection, RequestHead, Turnike,
    instance::Shared,
    response,
    routes::Match,
    rules::{Rules, Who},
};

/// What to do with a request.
#[derive(Debug)]
#[must_use]
pub enum Verdict {
    /// Pass it on.
    Admit(Admission),
    /// Answer it with [`Turnike::respond`].
    Refuse(Rejection),
    /// Await this, and give the result to [`Turnike::resume`].
    Wait(Waiting),
    /// A limit needs the peer's address and the server gave none. The fix has been logged; answer
    /// with [`no_peer_response`].
    NoPeer,
}

/// A request that waits in a queue or for the store. Dropping it frees its place.
#[derive(Debug)]
pub struct Waiting {
    pending: Pending<Decided>,
    context: Arc<WaitContext>,
}

/// The end of a wait, for [`Turnike::resume`].
#[derive(Debug)]
pub struct Turn {
    decided: Decided,
    context: Arc<WaitContext>,
}

#[derive(Debug)]
struct WaitContext {
    rules: Arc<Rules>,
    applied: AppliedList,
}

impl Future for Waiting {
    type Output = Turn;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Turn> {
        Pin::new(&mut self.pending)
            .poll(cx)
            .map(|decided| Turn { decided, context: Arc::clone(&self.context) })
    }
}

/// A cost that a request is about to claim, for [`Turnike::decide_observed`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Claimed {
    /// The limit's place in [`Statistics::limits`](crate::observe::Statistics::limits).
    pub limit: usize,
    /// Whose budget it is.
    pub key: Key,
    /// Permits.
    pub cost: u64,
}

/// What one layer decides on.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scope<'a> {
    /// One policy, instead of the global one and the route table.
    pub(crate) policy: Option<&'a str>,
    /// The policies that outer layers have charged, if layers are stacked.
    pub(crate) charged: Option<&'a [Arc<str>]>,
}

impl Scope<'_> {
    /// Whether an inner layer's refusal undoes this layer's charges. A policy layer keeps them: what
    /// it guards, such as authentication, has run, and free tries would let a client guess keys.
    #[inline]
    fn gives_back(&self) -> bool {
        self.charged.is_some() && self.policy.is_none()
    }
}

/// The 500 for [`Verdict::NoPeer`].
pub fn no_peer_response() -> Response<Bytes> {
    response::no_peer()
}

impl Turnike {
    /// Applies the global policy and the route table to a request, and counts and logs the result.
    pub fn decide(&self, head: &RequestHead<'_>) -> Verdict {
        self.0.decide(&self.0.rules.load(), head, Scope::default())
    }

    /// [`decide`](Self::decide), which also tells `observe` of each claim before it is decided.
    pub fn decide_observed(
        &self,
        head: &RequestHead<'_>,
        mut observe: impl FnMut(Claimed),
    ) -> Verdict {
        self.0.decide_observed(&self.0.rules.load(), head, Scope::default(), Some(&mut observe))
    }

    /// Finishes the decision of a request that has waited. If the rules changed meanwhile, it may
    /// have to wait again.
    pub fn resume(&self, head: &RequestHead<'_>, turn: Turn) -> Verdict {
        self.0.resume(head, Scope::default(), turn)
    }
}

/// A request, and the policies that apply to it.
#[derive(Clone, Copy)]
struct Case<'a, 'h> {
    rules: &'a Arc<Rules>,
    head: &'a RequestHead<'h>,
    subject: &'a Subject<'h>,
    scope: Scope<'a>,
    applied: &'a [Applied],
}

impl Case<'_, '_> {
    /// A waiter counts as its sender's, who may wait under many keys of its own choice.
    #[inline]
    fn patience(&self, claims: &[Claim<&Counter>]) -> Patience {
        let may_wait = claims.iter().any(|claim| self.rules.limits[claim.tag()].limit.queue > 0);
        let sender = may_wait.then(|| self.subject.key(Who::Caller, &self.rules.keys));
        sender.flatten().map_or(Patience::Queue, Patience::QueueAs)
    }
}

impl Shared {
    pub(crate) fn decide(
        &self,
        rules: &Arc<Rules>,
        head: &RequestHead<'_>,
        scope: Scope<'_>,
    ) -> Verdict {
        self.decide_observed(rules, head, scope, None)
    }

    #[inline(always)]
    fn decide_observed(
        &self,
        rules: &Arc<Rules>,
        head: &RequestHead<'_>,
        scope: Scope<'_>,
        observe: Option<&mut dyn FnMut(Claimed)>,
    ) -> Verdict {
        let mut subject = Subject::nobody();
        subject.learn(rules, &self.hooks, head);
        self.watch.notice(rules, head, &subject, scope.policy.is_none());
        let sole = (!subject.is_allowed).then(|| rules.table.sole_match(head));
        let sole = sole.flatten();
        let is_usual = scope.policy.is_none() && scope.charged.is_none() && observe.is_none();
        let slot = sole.filter(|_| is_usual).and_then(|it| rules.plans.slot(head, &subject, &it));
        if let Some(Some(plan)) = slot.and_then(Slot::get)
            && let Some(quota) = plan.admit(&self.engine, &rules.keys, &subject)
        {
            return Verdict::Admit(Admission::plain(self, rules, quota));
        }
        let case = Case { rules, head, subject: &subject, scope, applied: &[] };
        self.select_and_decide(case, sole, slot, observe)
    }

    /// Goes on from the path's `sole` reading, if it is known to have one, and fills an empty `slot`.
    #[inline(never)]
    fn select_and_decide(
        &self,
        case: Case<'_, '_>,
        sole: Option<Match<'_>>,
        slot: Option<&Slot>,
        observe: Option<&mut dyn FnMut(Claimed)>,
    ) -> Verdict {
        let Case { rules, head, subject, scope, .. } = case;
        let mut selection = Selection::new(rules, &self.hooks, head, subject, scope);
        match sole {
            Some(sole) => selection.add_reading(&sole),
            None => selection.gather(|_| ()),
        }
        if selection.lacks_peer {
            self.watch.no_peer();
            return Verdict::NoPeer;
        }
        if let Some(observe) = observe {
            for (want, &limit) in selection.wants.iter().zip(&selection.tags) {
                observe(Claimed { limit, key: want.key, cost: want.cost });
            }
        }
        // The usual request needs nothing of the decision but its tightest quota.
        let is_plain = !selection.needs_receipts
            && scope.charged.is_none()
            && !rules.wording.sends_ietf
            && !self.hooks.exposes_decision;
        let was_turned_down = slot.and_then(Slot::get).is_some_and(Option::is_some);
        if let Some(slot) = slot {
            slot.get_or_init(|| Plan::of(rules, &selection).filter(|_| is_plain));
        }
        if is_plain
            && !was_turned_down
            && let Some(quota) = self.engine.admit_directly(&selection.wants)
        {
            count_admission(rules, &selection.applied);
            return Verdict::Admit(Admission::plain(self, rules, Some(quota)));
        }
        let (claims, applied) = (&mut selection.claims(), &selection.applied);
        self.decide_claims(claims, &Case { applied, ..case })
    }

    #[inline(never)]
    fn decide_claims(&self, claims: &mut [Claim<&Counter>], case: &Case<'_, '_>) -> Verdict {
        if claims.is_empty() {
            return Verdict::Admit(self.admit(case, claims, Grant::default()));
        }
        match self.engine.decide(claims, case.patience(claims)) {
            Outcome::Admitted(grant) => Verdict::Admit(self.admit(case, claims, grant)),
            Outcome::Refused(refusal) => Verdict::Refuse(self.refuse(case, claims, refusal)),
            Outcome::Pending(pending) => {
                let context =
                    WaitContext { rules: Arc::clone(case.rules), applied: case.applied.into() };
                Verdict::Wait(Waiting { pending, context: Arc::new(context) })
            }
        }
    }

    pub(crate) fn resume(&self, head: &RequestHead<'_>, scope: Scope<'_>, turn: Turn) -> Verdict {
        let (claims, result) = match turn.decided {
            Decided::Admitted(claims, grant) => (claims, Ok(grant)),
            Decided::Refused(claims, refusal) => (claims, Err(refusal)),
            Decided::Outdated => return self.decide(&self.rules.load(), head, scope),
        };
        let WaitContext { rules, applied } = &*turn.context;
        if !self.still_applies(rules, head, scope, &claims) {
            result.into_iter().for_each(Grant::give_back);
            return self.decide(&self.rules.load(), head, scope);
        }
        let subject = &Subject::of(rules, &self.hooks, head);
        let case = Case { rules, head, subject, scope, applied };
        match result {
            Ok(grant) => Verdict::Admit(self.admit(&case, &claims, grant)),
            Err(refusal) => Verdict::Refuse(self.refuse(&case, &claims, refusal)),
        }
    }

    /// Whether a request that made its claims under `then` would make the same ones now.
    fn still_applies(
        &self,
        then: &Arc<Rules>,
        head: &RequestHead<'_>,
        scope: Scope<'_>,
        claims: &[Claim],
    ) -> bool {
        let rules = &*self.rules.load();
        if Arc::ptr_eq(rules, then) {
            return true;
        }
        let subject = Subject::of(rules, &self.hooks, head);
        let mut selection = Selection::new(rules, &self.hooks, head, &subject, scope);
        selection.gather(|_| ());
        selection.wants.len() == claims.len()
            && claims.iter().all(|claim| selection.wants.contains(&claim.want()))
    }

    #[inline]
    fn admit<C: Borrow<Counter>>(
        &self,
        case: &Case<'_, '_>,
        claims: &[Claim<C>],
        grant: Grant,
    ) -> Admission {
        count_admission(case.rules, case.applied);
        if let Some(claim) = claims.iter().find(|claim| claim.would_block()) {
            self.watch.shadow_refusal(
                case.rules,
                &case.rules.limits[claim.tag()],
                case.head,
                case.subject,
            );
        }
        Admission::new(self, case, claims, grant)
    }

    #[cold]
    fn refuse<C: Borrow<Counter>>(
        &self,
        case: &Case<'_, '_>,
        claims: &[Claim<C>],
        refusal: Refusal,
    ) -> Rejection {
        let rejection = Rejection::new(case.rules, claims, refusal, self.engine.clock());
        self.watch.refusal(case.rules, &rejection, Some((case.head, case.subject, case.applied)));
        rejection
    }
}

#[inline]
fn count_admission(rules: &Rules, applied: &[Applied]) {
    applied.iter().for_each(|applied| rules.policies[applied.policy].tally.count_admission());
}
