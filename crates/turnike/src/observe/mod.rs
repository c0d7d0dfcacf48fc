//! What an operator can see: statistics, the most refused clients, and one client's usage.

mod event_log;
mod most_refused;
#[cfg(feature = "prometheus")]
pub mod prometheus;
mod statistics;
mod throttle;
mod usage;
mod warnings;

pub(crate) use self::{
    event_log::EventLog,
    statistics::ReloadLog,
    usage::{inspect, reset},
    warnings::SetupWarnings,
};
pub use self::{
    most_refused::RefusedClient,
    statistics::{LimitStatistics, PolicyStatistics, Reloads, Statistics, WaitingReload},
    usage::{ClientUsage, UsageError},
};
pub use crate::{
    request::{Client, ParseClientError},
    rules::Refusals,
};
