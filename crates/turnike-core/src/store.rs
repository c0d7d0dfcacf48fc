//! The contract of a store that several processes share.
//!
//! A store only checks and charges. Queues, refusals, statistics and what to do in an outage stay
//! with the engine, so they are the same on every store.

pub use crate::{
    algorithm::{Adjustment, Availability, LimitStatus, MAX_DEBT, MAX_USED, Rule, Stamp},
    memory_store::MemoryStore,
    store_api::{OnError, Responder, Store, StoreCharge, StoreError, StoreRequest, StoreResponse},
};
