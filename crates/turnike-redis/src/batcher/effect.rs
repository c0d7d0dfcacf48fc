//! The work that a batcher returns. `C` and `R` are the connections that
//! [`Batcher`](super::Batcher) describes.

use turnike_core::store::{Responder, StoreCharge, StoreRequest, StoreResponse};

use super::job::{Operation, Recipient};
use crate::net::Fault;

/// What one script call carries.
pub(crate) struct Batch<C> {
    /// The partition's batches are numbered from 1, in the order in which they leave.
    pub(crate) number: u64,
    /// The store thread's connection to the server that the batch is for.
    pub(crate) connection: C,
    /// Whether the slot is migrating. The batch then has one key, and may follow an `ASK` redirect.
    pub(crate) is_migrating: bool,
    /// All that this process holds on each concurrency key in the batch.
    pub(crate) lease_totals: Vec<StoreCharge>,
    pub(crate) operations: Vec<Operation>,
}

/// Something to do once the batcher is unlocked, because a responder may call back into the store.
pub(crate) enum Effect<C, R> {
    Respond(Responder, StoreResponse),
    /// Submit this request again one key at a time, because its slot is migrating.
    Split(StoreRequest, Recipient),
    /// Have a driver take batches until there is none: this runtime's, or else the store thread's.
    Wake(Option<R>),
    /// Call `tick` once, an interval from now.
    ScheduleTick,
    Log(Fault),
    /// Find the partition's server and connect to it again.
    Reconnect,
    /// Close a connection that has left a batch unanswered.
    Close(C),
    /// Close a runtime's connection that has left a batch unanswered.
    CloseRuntime(R),
    /// Note that this runtime was too slow to take the jobs that it was offered.
    CountMiss(R),
    /// Offer this runtime nothing for a while, because its answers are slow.
    Pause(R),
    /// Let this runtime read what has arrived, and then call `runtime_caught_up` with the number.
    Ping(R, u64),
}
