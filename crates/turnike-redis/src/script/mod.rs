//! The wire format of `decide.lua`: what a call sends, and what its reply means.

mod call;
mod params;
mod reply;

pub(crate) use call::{CallHeader, MAX_CHARGES, ScriptCall};
pub(crate) use reply::{Reply, is_granted};
