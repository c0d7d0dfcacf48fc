//! A request, and who it is from.

mod address;
mod caller;
mod client;
mod forwarded;
mod head;
mod origin;
pub(crate) mod ranges;
pub(crate) mod router;
pub(crate) mod spelling;

pub(crate) use self::{
    address::Address,
    head::{HeaderLine, is_among},
    origin::{AddressSource, ClientRules, Origin, header_name},
};
pub use self::{
    caller::Caller,
    client::{Client, ParseClientError},
    head::RequestHead,
};
