//! What an admitted request carries until its response has ended.

use std::{mem, ops::RangeInclusive, sync::Arc};

use http::{HeaderMap, StatusCode};
use smallvec::SmallVec;
use turnike_core::engine::Grant;

use super::{Decision, Hold};
use crate::response::{IetfFields, QuotaHeaders};

/// An admitted request. Keep it until the response is known, then call [`finish`](Self::finish).
/// Dropping it releases its concurrency permits and refunds nothing.
#[derive(Debug)]
pub struct Admission {
    /// The grant is here unless it has moved into `hold`.
    pub(super) grant: Grant,
    pub(super) hold: Option<Hold>,
    pub(super) headers: Option<QuotaHeaders>,
    /// These are boxed because most requests have none of them.
    pub(super) extras: Option<Box<Extras>>,
}

#[derive(Debug, Default)]
pub(super) struct Extras {
    pub(super) ietf: Option<IetfFields>,
    pub(super) decision: Option<Decision>,
    /// The statuses that earn a refund, each with the tag of the charge that it is for.
    pub(super) refund_on: SmallVec<[(RangeInclusive<u16>, usize); 2]>,
}

impl Admission {
    /// What handlers may read, if [`expose_decision`](crate::Builder::expose_decision) is on.
    #[inline]
    pub fn decision(&self) -> Option<&Decision> {
        self.extras.as_ref()?.decision.as_ref()
    }

    /// The request's concurrency permits, if it has any.
    #[inline]
    pub fn hold(&self) -> Option<Hold> {
        self.hold.clone().filter(|hold| hold.0.lock().holds_permits())
    }

    /// Forgoes the refunds that the response's status would earn. Use it when the client brought
    /// that status about after the work had begun, as with a request body that breaks off.
    #[must_use]
    pub fn without_refunds(mut self) -> Self {
        self.extras.iter_mut().for_each(|extras| extras.refund_on.clear());
        self
    }

    /// Adds the quota headers to the response and makes the refunds that its status earns. Keep the
    /// returned hold until the response's body has ended.
    #[inline]
    #[must_use = "dropping it releases the request's concurrency permits"]
    pub fn finish(mut self, status: StatusCode, headers: &mut HeaderMap) -> Option<Hold> {
        self.finish_in_place(status, headers)
    }

    #[inline]
    pub(crate) fn finish_in_place(
        &mut self,
        status: StatusCode,
        headers: &mut HeaderMap,
    ) -> Option<Hold> {
        if let Some(quota) = &self.headers {
            quota.merge_into(headers);
        }
        if let Some(mut extras) = self.extras.take() {
            if let Some(ietf) = extras.ietf.take().filter(|_| !status.is_redirection()) {
                ietf.append_to(headers);
            }
            extras.refund_on.retain(|(statuses, _)| statuses.contains(&status.as_u16()));
            if !extras.refund_on.is_empty() {
                self.with_grant(|grant| {
                    grant.refund(|tag| extras.refund_on.iter().any(|it| it.1 == tag))
                });
            }
        }
        self.hold.take().filter(|hold| hold.0.lock().holds_permits())
    }

    /// Releases the permits of a request that got no response from the application. With
    /// `gives_back`, its charges are undone too.
    pub(crate) fn abandon(&mut self, gives_back: bool) {
        if gives_back {
            self.with_grant(|grant| mem::take(grant).cancel());
        }
        (self.hold, self.extras) = (None, None);
    }

    /// Moves the grant to where the response's body and the handler can share it.
    pub(super) fn share_grant(&mut self) -> &Hold {
        self.hold.get_or_insert_with(|| Hold(Arc::new(mem::take(&mut self.grant).into())))
    }

    /// The grant of a direct call, which is never shared.
    pub(crate) fn into_grant(self) -> Grant {
        self.grant
    }

    fn with_grant(&mut self, act: impl FnOnce(&mut Grant)) {
        match &self.hold {
            Some(hold) => act(&mut hold.0.lock()),
            None => act(&mut self.grant),
        }
    }
}
