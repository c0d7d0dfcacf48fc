//! The one pipeline that turns a request into a decision, for adapters to other frameworks and for
//! tools. The tower layer is built on it, and most programs need only that.
//!
//! Start at [`Turnike::decide`](crate::Turnike::decide).

mod admission;
mod decision;
mod explain;
mod hold;
mod input;
mod pipeline;
mod select;

pub use self::{
    admission::Admission,
    decision::Decision,
    explain::{AppliedLimit, Explanation, PathReading},
    hold::Hold,
    pipeline::{ObservedCharge, Verdict, WaitResult, Waiting},
};
pub(crate) use self::{
    input::{DirectCall, Input, LayerRoutes, Ledger, Scope},
    pipeline::Pipeline,
};
pub use crate::response::no_peer_response;
