//! The work that a batcher returns. `C` is the store thread's connection to a server, and `R` is a
//! connection on a caller's runtime.

use turnike_core::store::{LimitStatus, Responder, StoreCharge, StoreError, StoreRequest};

use super::job::{Operation, Recipient};
use crate::net::Fault;

/// One of the drivers that take a batcher's batches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum DriverId<R> {
    StoreThread,
    Runtime(R),
}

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
    /// Give each recipient that still waits the statuses at the same index.
    Respond(Vec<Option<Recipient>>, Vec<Vec<LimitStatus>>),
    Reject(Responder, StoreError),
    /// Submit this request again one key at a time, because its slot is migrating.
    Split(StoreRequest, Recipient),
    /// Have this driver take batches until there is none for it.
    Wake(DriverId<R>),
    /// Call `tick` once, an interval from now.
    ScheduleTick,
    Log(Fault),
    /// Find the partition's server and connect to it again.
    Reconnect,
    /// Close a connection that has left a batch unanswered.
    Close(C),
    /// Close a runtime's connection that has left a batch unanswered.
    CloseRuntime(R),
    /// Offer this runtime nothing for a while, because it is slow to take batches or to read
    /// replies.
    Pause(R),
    /// Let this runtime read what has arrived, and then call `runtime_caught_up` with the number.
    Ping(R, u64),
}
