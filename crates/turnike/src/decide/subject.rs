//! Who a request is from.

use std::net::IpAddr;

use crate::{
    Caller, Client, RequestHead,
    builder::Hooks,
    client::Origin,
    rules::{Placement, Rules},
};

pub(crate) struct Subject<'a> {
    /// `None` if the server gave no peer address.
    pub(crate) origin: Option<Origin>,
    pub(crate) caller: Option<Caller<'a>>,
    pub(crate) placement: Placement,
    pub(crate) is_allowed: bool,
}

#[inline(always)]
fn left_in<'a>(head: &RequestHead<'a>) -> Option<Caller<'a>> {
    head.extensions().get::<Caller<'static>>().map(Caller::borrowed)
}

impl<'a> Subject<'a> {
    #[inline(always)]
    pub(super) fn of(rules: &Rules, hooks: &Hooks, head: &RequestHead<'a>) -> Self {
        let origin = head.peer.map(|peer| rules.clients.origin(peer, head.headers()));
        let caller = match &hooks.identify {
            Some(identify) => identify(head).or_else(|| left_in(head)),
            None => left_in(head),
        };
        // All callers with an empty id would share one budget.
        let caller = caller.filter(|caller| !caller.id().is_empty());
        let is_allowed = origin.is_some_and(|origin| rules.clients.is_allowed(origin));
        Self { origin, placement: rules.tiers.of(caller.as_ref(), origin), caller, is_allowed }
    }

    #[inline]
    pub(crate) fn address(&self) -> Option<IpAddr> {
        self.origin.map(|origin| origin.address.into())
    }

    pub(crate) fn identity(&self) -> Option<Client> {
        self.caller.as_ref().map(Client::of_caller)
    }
}
