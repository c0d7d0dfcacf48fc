//! Decides what goes to Redis and when, for one partition.
//!
//! The [`Batcher`] does no I/O, reads no clock and wakes nobody. It is told what happened and at
//! what time, and it returns [`Batch`]es to send and [`Effect`]s to carry out.

mod effect;
mod failures;
mod job;
mod leases;
mod merge;
mod state;
#[cfg(test)]
mod tests;
mod timeouts;

pub(crate) use effect::{Batch, DriverId, Effect};
pub(crate) use job::{Job, Operation, Recipient, is_leased};
pub(crate) use merge::MergedOperations;
pub(crate) use state::Batcher;
