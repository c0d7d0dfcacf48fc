//! Who a request is from.

use std::net::IpAddr;

use super::{Hooks, TierChoice, tiers::Tiers};
use crate::{
    Caller, RequestHead,
    request::{ClientRules, Origin},
};

pub(crate) struct ClientInfo<'a> {
    /// This is `None` if the server gave no peer address.
    pub(crate) origin: Option<Origin>,
    pub(crate) caller: Option<&'a Caller<'a>>,
    pub(crate) tiers: TierChoice,
    /// Whether the address is on the allowlist.
    pub(crate) is_allowed: bool,
}

impl<'a> ClientInfo<'a> {
    /// Identifies the client. A caller that the `identify` closure returns is kept in `slot`, since
    /// a caller is large and slow to move.
    #[inline(always)]
    pub(crate) fn of<'h: 'a>(
        head: &RequestHead<'h>,
        clients: &ClientRules,
        tiers: &Tiers,
        hooks: &Hooks,
        slot: &'a mut Option<Caller<'h>>,
    ) -> Self {
        let origin = head.peer.map(|peer| clients.origin(peer, head.headers()));
        if let Some(identify) = &hooks.identify {
            *slot = identify(head);
        }
        let caller = slot.as_ref().or_else(|| head.extensions().get::<Caller<'static>>());
        // All callers with an empty id would share one budget.
        let caller = caller.filter(|caller| !caller.id().is_empty());
        let is_allowed = origin.is_some_and(|origin| clients.is_allowed(origin));
        Self { origin, caller, tiers: tiers.of(caller, origin), is_allowed }
    }

    pub(crate) fn address(&self) -> Option<IpAddr> {
        self.origin.map(|origin| origin.address.into())
    }
}
