//! What an operator can see: statistics, the most refused clients, and one client's usage.

mod client;
mod hidden_proxy;
mod inspect;
mod log;
mod most_refused;
mod naming;
#[cfg(feature = "prometheus")]
pub mod prometheus;
mod statistics;
mod tally;
mod watch;

pub use self::{
    client::{Client, ParseClientError},
    inspect::{ClientUsage, UsageError},
    most_refused::RefusedClient,
    statistics::{LimitStatistics, PolicyStatistics, Refusals, Reloads, Statistics, WaitingReload},
};
pub(crate) use self::{statistics::ReloadLog, tally::Tally, watch::Watch};
