//! Who a request is from.

use std::net::IpAddr;

use super::TierChoice;
use crate::{Caller, request::Origin};

pub(crate) struct ClientInfo<'a> {
    /// This is `None` if the server gave no peer address.
    pub(crate) origin: Option<Origin>,
    pub(crate) caller: Option<&'a Caller<'a>>,
    pub(crate) tiers: TierChoice,
    /// Whether the address is on the allowlist.
    pub(crate) is_allowed: bool,
}

impl ClientInfo<'_> {
    pub(crate) fn address(&self) -> Option<IpAddr> {
        self.origin.map(|origin| origin.address.into())
    }
}
