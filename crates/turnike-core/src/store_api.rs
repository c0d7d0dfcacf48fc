//! The [`Store`] trait, and the messages that the engine and a store exchange.

use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use crate::{
    algorithm::{Adjustment, LimitStatus, Rule},
    key::Key,
};

/// What a limiter does while its store is unavailable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnError {
    /// Each process enforces the limits alone, going on from the usage that it last saw.
    #[default]
    Local,
    /// The shared limits admit everything.
    Allow,
    /// Requests are refused with [`Reason::StoreUnavailable`](crate::Reason::StoreUnavailable).
    Deny,
}

/// A cost against one key of one limit, as a store sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoreCharge {
    /// The limit's identity, which is the same in every process. It may hold any text.
    pub limit: Arc<str>,
    /// The numbers for this charge. They may differ from one charge to the next, but a limit's
    /// algorithm and period never change.
    pub rule: Rule,
    /// Whose budget it is.
    pub key: Key,
    /// The permits to take. A cost of 0 only checks.
    pub cost: u64,
    /// A shadow charge has no say in the decision, and is made only if it has room.
    pub shadow: bool,
}

impl StoreCharge {
    /// An enforced charge.
    pub fn new(limit: Arc<str>, rule: Rule, key: Key, cost: u64) -> Self {
        Self { limit, rule, key, cost, shadow: false }
    }
}

/// Leaves out the limit's identity, which is long, because stores hash every request.
impl Hash for StoreCharge {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.key, self.cost, self.rule.capacity, self.rule.period).hash(state);
    }
}

/// One request's charges, no two of them on the same limit and key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct StoreRequest {
    /// The store makes all of these or none, apart from shadow charges that have no room.
    pub charges: Vec<StoreCharge>,
    /// When this is false, nothing is charged, and the response tells what would have fitted.
    pub commit: bool,
}

impl StoreRequest {
    /// A request to make `charges`, or only to check them if `commit` is false.
    pub fn new(charges: Vec<StoreCharge>, commit: bool) -> Self {
        Self { charges, commit }
    }
}

/// A status for each charge of a [`StoreRequest`], in the same order.
pub type StoreResponse = Result<Vec<LimitStatus>, StoreError>;

/// Why a store could not respond, in words for an operator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(Arc<str>);

impl StoreError {
    /// An error with this message, which must hold no secret.
    pub fn new(message: impl Into<Arc<str>>) -> Self {
        Self(message.into())
    }
}

/// Counters that several limiters share.
///
/// No method may block, and each may be called from any thread, inside or outside an async
/// runtime. A request sees the adjustments that this process made to its keys before it.
pub trait Store: fmt::Debug + Send + Sync + 'static {
    /// The response, if it takes no waiting: the store is in this process, is known to be down, or
    /// remembers a refusal.
    fn try_respond(&self, request: &StoreRequest) -> Option<StoreResponse>;

    /// Takes a request that [`try_respond`](Self::try_respond) did not respond to, and responds
    /// within a bounded time. The responder may call back into the store, so use it with no lock
    /// held.
    fn submit(&self, request: StoreRequest, responder: Responder);

    /// Changes a key's usage by the charge's cost. Nobody waits for the result.
    fn adjust(&self, charge: StoreCharge, adjustment: Adjustment);

    /// Whether the store is responding, as far as is known without asking it.
    fn health(&self) -> Result<(), StoreError>;
}

/// Where a store's response goes. Dropping it unused reports a failure.
pub struct Responder(Option<Box<dyn FnOnce(StoreResponse) + Send>>);

impl Responder {
    /// A responder that hands the response to `receive`.
    pub fn new(receive: impl FnOnce(StoreResponse) + Send + 'static) -> Self {
        Self(Some(Box::new(receive)))
    }

    /// Delivers the response.
    pub fn send(mut self, response: StoreResponse) {
        if let Some(receive) = self.0.take() {
            receive(response);
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        if let Some(receive) = self.0.take() {
            receive(Err(StoreError::new("the store dropped the request")));
        }
    }
}

impl fmt::Debug for Responder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Responder").finish_non_exhaustive()
    }
}
