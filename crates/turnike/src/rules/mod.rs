//! A [`Config`](crate::Config), checked and laid out for deciding requests.

mod client_info;
mod compile;
mod compiled;
mod counters;
mod hooks;
mod key_source;
mod policies;
mod routes;
mod tiers;

pub use self::counters::Refusals;
pub(crate) use self::{
    client_info::ClientInfo,
    compiled::{BoundLimit, BoundRoute, Policy, Rules},
    counters::{NO_ROUTE, PolicyId},
    hooks::{Hooks, KeyHook},
    key_source::{KeyContext, KeySource, KeyValue, MAX_SHOWN_TEXT},
    routes::add_route,
    tiers::{Tier, TierChoice},
};
