//! The name under which a refused request is listed: the inverse of finding a client's budgets.

use std::net::IpAddr;

use turnike_core::{
    Per,
    key::{Key, KeyMaker, Kind},
};

use super::{Client, watch::MAX_TEXT};
use crate::{
    Caller, RequestHead,
    decide::Subject,
    rules::{BoundLimit, Part, Rules, Who},
    spelling::Buffer,
};

/// A [`Client`] that is not yet copied out of its request.
#[derive(PartialEq)]
pub(super) enum Name<'a, 'h> {
    Address(IpAddr),
    Caller(&'a Caller<'h>),
    Attr(&'a str, &'a str),
    Param(&'a str, String),
    Everyone,
}

/// A request that a limit has refused.
pub(super) struct Refused<'a, 'h> {
    pub(super) rules: &'a Rules,
    pub(super) limit: &'a BoundLimit,
    pub(super) head: &'a RequestHead<'a>,
    pub(super) subject: &'a Subject<'h>,
    pub(super) route: Option<usize>,
}

impl<'a, 'h> Refused<'a, 'h> {
    /// Whose budget was used up, if one name that may be shown says it all.
    pub(super) fn owner(&self) -> Option<Name<'a, 'h>> {
        self.limit.parts.iter().try_fold(Name::Everyone, |so_far, part| {
            match (so_far, self.name_in(part)?) {
                (Name::Everyone, name) | (name, Name::Everyone) => Some(name),
                (one, other) => (one == other).then_some(one),
            }
        })
    }

    /// Who sent it.
    pub(super) fn sender(&self) -> Option<Name<'a, 'h>> {
        self.caller().or_else(|| self.address())
    }

    fn name_in(&self, part: &'a Part) -> Option<Name<'a, 'h>> {
        let caller = self.subject.caller.as_ref();
        match part {
            Part::Who(Who::Everyone) => Some(Name::Everyone),
            // A reset covers every route.
            Part::Route if self.route.is_some() => Some(Name::Everyone),
            Part::Who(Who::Caller) if caller.is_some() => self.caller(),
            Part::Attr(name) if let Some(value) = caller.and_then(|it| it.attr_value(name)) => {
                (value.len() <= MAX_TEXT).then_some(Name::Attr(name, value))
            }
            Part::Param(name) if let Some(index) = self.place_of(name) => self.param(name, index),
            // These values may be credentials.
            Part::Header(name) if self.has_header(name) => None,
            Part::Key(hook) if hook.0(self.head).is_some_and(|value| !value.is_empty()) => None,
            // Whatever a request lacks is counted by its address.
            _ => self.address(),
        }
    }

    fn caller(&self) -> Option<Name<'a, 'h>> {
        self.subject.caller.as_ref().filter(|it| it.id().len() <= MAX_TEXT).map(Name::Caller)
    }

    fn address(&self) -> Option<Name<'a, 'h>> {
        self.subject.address().map(Name::Address)
    }

    fn has_header(&self, name: &http::HeaderName) -> bool {
        let has = |&line| self.head.header(name, line, &mut Buffer::new()).is_some();
        self.head.lines().iter().any(has)
    }

    fn place_of(&self, param: &str) -> Option<usize> {
        self.rules.routes[self.route?].params.iter().position(|it| it == param)
    }

    /// `None` if the readings of the path differ on the value: any of them may be the refused one.
    fn param(&self, name: &'a str, index: usize) -> Option<Name<'a, 'h>> {
        let (table, mut found, mut is_agreed) = (&self.rules.table, None, true);
        table.each_match(self.head, |reading| {
            let reading = if reading.route() == self.route {
                reading
            } else {
                table.without_trials(&reading)
            };
            if reading.route() == self.route {
                let value = reading.param(index);
                is_agreed &= *found.get_or_insert_with(|| value.clone()) == value;
            }
        });
        let Some(value) = found.filter(|_| is_agreed)? else { return self.address() };
        let text = str::from_utf8(&value).ok().filter(|text| text.len() <= MAX_TEXT)?;
        let lower = text.to_lowercase();
        (lower == text).then_some(Name::Param(name, lower))
    }
}

impl Name<'_, '_> {
    /// Tells it from every other name.
    pub(super) fn key(&self, keys: &KeyMaker) -> Key {
        let of_value = |texts: [&str; 3]| {
            keys.combine(&texts.map(|text| keys.bytes(Kind::Text, text.as_bytes())))
        };
        match self {
            Self::Address(address) => keys.address(*address),
            Self::Caller(caller) => caller.key(keys),
            Self::Attr(name, value) => of_value(["attr", name, value]),
            Self::Param(name, value) => of_value(["param", name, value]),
            Self::Everyone => Key::EVERYONE,
        }
    }

    pub(super) fn to_client(&self, keys: &KeyMaker) -> Client {
        match self {
            Self::Address(address) => Client::Address(keys.network(*address)),
            Self::Caller(caller) => Client::of_caller(caller),
            Self::Attr(name, value) => Client::Value(Per::attr(*name), (*value).to_owned()),
            Self::Param(name, value) => Client::Value(Per::param(*name), value.clone()),
            Self::Everyone => Client::Everyone,
        }
    }
}
