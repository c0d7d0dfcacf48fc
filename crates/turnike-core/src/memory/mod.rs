//! Counts in memory: one sharded [`Table`] of keys for each limit.

mod entries;
mod holders;
mod layout;
#[cfg(not(loom))]
mod lock;
mod shard;
mod sweep;
mod table;

#[cfg(loom)]
use crate::sync::Mutex as Lock;
pub(crate) use entries::EntryKind;
pub(crate) use layout::HashedKey;
#[cfg(not(loom))]
use lock::Lock;
pub(crate) use shard::{Backlog, Change, Shard};
pub(crate) use sweep::Sweeper;
pub(crate) use table::Table;
