//! What the client is told.

mod format;
mod ietf;
mod number;
mod protocol;
mod quota;
mod rejection;
mod rpc;

pub(crate) use self::{
    format::ResponseFormat,
    ietf::{IetfFields, IetfItem},
    quota::QuotaHeaders,
};
pub use self::{format::no_peer_response, rejection::Rejection};
