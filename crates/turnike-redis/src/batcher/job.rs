//! The work that a batcher is given.

use std::time::Instant;

use turnike_core::{
    Algorithm,
    store::{Adjustment, Responder, StoreCharge, StoreRequest},
};

use crate::refusal_cache::AdjustmentGuard;

/// An operation, and whoever waits for its result.
pub(crate) struct Job {
    pub(crate) operation: Operation,
    pub(crate) recipient: Option<Recipient>,
}

/// Where a job's response goes, and when the job fails if Redis has not answered.
pub(crate) struct Recipient {
    pub(crate) responder: Responder,
    pub(crate) deadline: Instant,
}

/// What Redis is to do. The methods below tell the batcher how to treat each kind, and `merge.rs`
/// encodes it.
pub(crate) enum Operation {
    Decide(StoreRequest),
    /// The box keeps jobs small, since most of them are requests.
    Adjust(Box<(StoreCharge, Adjustment, AdjustmentGuard)>),
}

impl Job {
    pub(crate) fn decide(request: StoreRequest, recipient: Recipient) -> Self {
        Self { operation: Operation::Decide(request), recipient: Some(recipient) }
    }

    /// Whether the job is still worth sending. A request is not, once nobody waits for it.
    pub(super) fn is_wanted(&self) -> bool {
        self.recipient.is_some() || self.operation.request().is_none()
    }
}

impl Operation {
    pub(super) fn request(&self) -> Option<&StoreRequest> {
        match self {
            Self::Decide(request) => Some(request),
            Self::Adjust(_) => None,
        }
    }

    /// The charges, of which there is at least one. All their keys are in one partition.
    pub(crate) fn charges(&self) -> &[StoreCharge] {
        match self {
            Self::Decide(request) => &request.charges,
            Self::Adjust(adjust) => std::slice::from_ref(&adjust.0),
        }
    }

    /// Whether later jobs must not overtake this one. Only a request without leases may be
    /// overtaken.
    pub(super) fn is_ordered(&self) -> bool {
        self.request().is_none_or(|request| request.charges.iter().any(is_leased))
    }

    pub(super) fn is_reset(&self) -> bool {
        matches!(self, Self::Adjust(adjust) if adjust.1 == Adjustment::Reset)
    }
}

/// Whether a charge's permits are held as a lease, which lapses unless this process renews it.
pub(crate) fn is_leased(charge: &StoreCharge) -> bool {
    charge.rule.algorithm == Algorithm::Concurrency
}
