//! The contract of a store that several processes share.
//!
//! A store only checks and charges. Queues, refusals, statistics and what to do in an outage stay
//! with the [`engine`](crate::engine), so they are the same on every store.

mod memory;

use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

pub use memory::MemoryStore;

pub use crate::algorithm::{MAX_DEBT, MAX_USED, Reading, Room, Rule, Stamp};
use crate::key::Key;

/// What a limiter does while its store is unavailable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnError {
    /// Each process enforces the limits alone, going on from the usage that it last saw.
    #[default]
    Local,
    /// The shared limits admit everything.
    Allow,
    /// Requests are refused with [`Reason::StoreUnavailable`](crate::Reason::StoreUnavailable).
    Deny,
}

/// A cost against one key of one limit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Charge {
    /// The limit's identity, the same in every process. It may hold any text.
    pub limit: Arc<str>,
    /// The limit's present numbers. Its algorithm and period never change.
    pub rule: Rule,
    /// Whose budget it is.
    pub key: Key,
    /// Permits. A cost of 0 only looks.
    pub cost: u64,
    /// A shadow charge has no say in the decision, and is made only if it has room.
    pub shadow: bool,
}

impl Charge {
    /// An enforced charge.
    pub fn new(limit: Arc<str>, rule: Rule, key: Key, cost: u64) -> Self {
        Self { limit, rule, key, cost, shadow: false }
    }
}

/// Stores hash every question, so the limit's long name is left to the comparison.
impl Hash for Charge {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.key, self.cost, self.rule.capacity, self.rule.period).hash(state);
    }
}

/// One request's charges, no two of them on the same limit and key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Question {
    /// All are made or none is, shadow charges without room aside.
    pub charges: Vec<Charge>,
    /// When false, nothing is charged, and the readings tell what would have fitted.
    pub commit: bool,
}

/// A reading for each charge, in the same order.
pub type Answer = Result<Vec<Reading>, StoreError>;

/// A change to a key's usage after the decision, by the cost of its [`Charge`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amendment {
    /// Gives permits back to the window or segment that was charged, while that lasts. For a
    /// concurrency limit, this is the release.
    Refund {
        /// From the [`Reading`] of the charge.
        stamp: Stamp,
    },
    /// Charges more now, even past the limit.
    Add,
    /// Forgets the key's usage. Never sent for a concurrency limit.
    Reset,
}

/// Why a store could not answer, in words for an operator.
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
/// runtime. A question sees the amendments that this process made to its keys before it.
pub trait Store: fmt::Debug + Send + Sync + 'static {
    /// The answer, if it takes no waiting: the store is in this process, is known to be down, or
    /// remembers a refusal.
    fn answer_now(&self, question: &Question) -> Option<Answer>;

    /// Takes a question that [`answer_now`](Self::answer_now) left open, and replies within a
    /// bounded time. The reply may call back into the store, so send it with no lock held.
    fn ask(&self, question: Question, reply: Reply);

    /// Changes a key's usage. Nobody waits for the result.
    fn amend(&self, charge: Charge, amendment: Amendment);

    /// Whether the store is answering, as far as is known without asking it.
    fn health(&self) -> Result<(), StoreError>;
}

/// Where a store's answer goes. Dropping it unsent reports a failure.
pub struct Reply(Option<Box<dyn FnOnce(Answer) + Send>>);

impl Reply {
    /// A reply that hands the answer to `receive`.
    pub fn new(receive: impl FnOnce(Answer) + Send + 'static) -> Self {
        Self(Some(Box::new(receive)))
    }

    /// Delivers the answer.
    pub fn send(mut self, answer: Answer) {
        if let Some(receive) = self.0.take() {
            receive(answer);
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if let Some(receive) = self.0.take() {
            receive(Err(StoreError::new("the store dropped the request")));
        }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}
