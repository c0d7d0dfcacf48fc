//! Who a request is from.

use std::net::IpAddr;

use turnike_core::key::{Key, KeyMaker};

use crate::{
    Caller, Client, RequestHead,
    builder::Hooks,
    client::Origin,
    rules::{Placement, Rules, Who},
};

pub(crate) struct Subject<'a> {
    /// `None` if the server gave no peer address.
    pub(crate) origin: Option<Origin>,
    pub(crate) caller: Option<Caller<'a>>,
    pub(crate) placement: Placement,
    pub(crate) is_allowed: bool,
}

impl<'a> Subject<'a> {
    #[inline(always)]
    pub(super) fn nobody() -> Self {
        Self { origin: None, caller: None, placement: Placement::ANONYMOUS, is_allowed: false }
    }

    pub(super) fn of(rules: &Rules, hooks: &Hooks, head: &RequestHead<'a>) -> Self {
        let mut subject = Self::nobody();
        subject.learn(rules, hooks, head);
        subject
    }

    /// [`of`](Self::of) in place, since a subject is large and slow to move.
    #[inline(always)]
    pub(super) fn learn(&mut self, rules: &Rules, hooks: &Hooks, head: &RequestHead<'a>) {
        let origin = head.peer.map(|peer| rules.clients.origin(peer, head.headers()));
        if let Some(identify) = &hooks.identify {
            self.caller = identify(head);
        }
        if self.caller.is_none()
            && let Some(left) = head.extensions().get::<Caller<'static>>()
        {
            self.caller = Some(left.borrowed());
        }
        // All callers with an empty id would share one budget.
        if self.caller.as_ref().is_some_and(|caller| caller.id().is_empty()) {
            self.caller = None;
        }
        self.origin = origin;
        self.is_allowed = origin.is_some_and(|origin| rules.clients.is_allowed(origin));
        self.placement = rules.tiers.of(self.caller.as_ref(), origin);
    }

    /// `None` if it takes the client's address and there is none.
    #[inline(always)]
    pub(super) fn key(&self, who: Who, keys: &KeyMaker) -> Option<Key> {
        match (who, &self.caller) {
            (Who::Everyone, _) => Some(Key::EVERYONE),
            (Who::Caller, Some(caller)) => Some(caller.key(keys)),
            _ => Some(self.origin?.address.key(keys)),
        }
    }

    #[inline]
    pub(crate) fn address(&self) -> Option<IpAddr> {
        self.origin.map(|origin| origin.address.into())
    }

    pub(crate) fn identity(&self) -> Option<Client> {
        self.caller.as_ref().map(Client::of_caller)
    }
}
