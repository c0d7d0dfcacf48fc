//! The one place that knows each kind of key: how to read it from a request or from an operator's
//! query, and whether its value may be shown.

use http::HeaderName;
use turnike_core::{
    Per,
    key::{Key, KeyMaker, Kind},
};

use super::{ClientInfo, Hooks, KeyHook};
use crate::{
    Client, RequestHead,
    error::{Problem, SettingPath, did_you_mean},
    request::{
        Address, HeaderLine, header_name, router,
        spelling::{self, Buffer},
    },
    routes::RouteMatch,
};

/// The most of a path, a method or an id that is logged or listed.
pub(crate) const MAX_SHOWN_TEXT: usize = 256;

/// A [`Per`], ready for use.
#[derive(Debug)]
pub(crate) enum KeySource {
    Caller,
    Ip,
    Everyone,
    Route,
    Attr(String),
    Header(HeaderName),
    Param(String),
    Custom(String, KeyHook),
}

/// What a [`KeySource`] has read.
#[derive(Clone, Copy)]
pub(crate) enum KeyValue<'a> {
    Address(Address),
    /// The id of a user or of an API key.
    Caller(Kind, &'a str),
    Everyone,
    Route(&'a str),
    Text(&'a [u8]),
}

/// One way to read a request, from which a key is made.
#[derive(Clone, Copy)]
pub(crate) struct KeyContext<'a> {
    pub(crate) head: &'a RequestHead<'a>,
    pub(crate) client: &'a ClientInfo<'a>,
    /// The name and the parameters of the route that the path matched, and the match itself.
    pub(crate) route: Option<(&'a str, &'a [String], &'a RouteMatch<'a>)>,
    /// Whether the framework's router supplies what the route table does not, as it does for a
    /// policy that a layer names.
    pub(crate) uses_router: bool,
    pub(crate) line: HeaderLine,
}

impl<'a> KeyContext<'a> {
    /// The request before its path is matched.
    #[inline]
    pub(crate) fn new(head: &'a RequestHead<'a>, client: &'a ClientInfo<'a>) -> Self {
        Self { head, client, route: None, uses_router: false, line: HeaderLine::First }
    }

    pub(crate) fn router_pattern(&self) -> Option<&str> {
        router::pattern(self.head.extensions()).filter(|_| self.uses_router)
    }

    fn param(&self, name: &str) -> Option<Buffer> {
        let in_table = self.route.and_then(|(_, params, matched)| {
            Some(matched.param(params.iter().position(|param| param == name)?))
        });
        in_table.unwrap_or_else(|| {
            let value = self.uses_router.then(|| router::param(self.head.extensions(), name))??;
            Some(spelling::param(value.trim_end_matches('/').to_lowercase().as_bytes()))
        })
    }
}

impl KeySource {
    pub(super) fn new(per: &Per, hooks: &Hooks, at: SettingPath) -> Result<Self, Problem> {
        Ok(match per {
            Per::Caller => Self::Caller,
            Per::Ip => Self::Ip,
            Per::Everyone => Self::Everyone,
            Per::Route => Self::Route,
            Per::Header(name) => Self::Header(header_name(name, at)?),
            Per::Attr(name) if !name.is_empty() => Self::Attr(name.clone()),
            Per::Param(name) if !name.is_empty() => Self::Param(name.clone()),
            Per::Key(name) if let Some(hook) = hooks.keys.get(name) => {
                Self::Custom(name.clone(), hook.clone())
            }
            Per::Key(name) => {
                let help = did_you_mean(name, hooks.keys.keys().map(String::as_str))
                    .unwrap_or_else(|| "register it with the builder's `key`".to_owned());
                return Err(Problem::new(at, format!("there is no key closure named {name:?}"))
                    .with_help(help));
            }
            _ => return Err(Problem::new(at, format!("\"{per}\" needs a name after the colon"))),
        })
    }

    /// Reads the value from a request. Whatever a request lacks is counted by its address, so this
    /// is `None` only if it has no address either.
    #[inline]
    pub(crate) fn read<'a>(
        &self,
        context: &'a KeyContext<'a>,
        buffer: &'a mut Buffer,
    ) -> Option<KeyValue<'a>> {
        let own = match self {
            Self::Ip => None,
            Self::Everyone => Some(KeyValue::Everyone),
            Self::Caller => context.client.caller.map(|it| KeyValue::Caller(it.kind(), it.id())),
            Self::Route => context
                .route
                .map(|(name, ..)| name)
                .or_else(|| context.router_pattern())
                .map(KeyValue::Route),
            _ => {
                self.read_text(context, buffer).filter(|text| !text.is_empty()).map(KeyValue::Text)
            }
        };
        own.or_else(|| Some(KeyValue::Address(context.client.origin?.address)))
    }

    fn read_text<'a>(&self, context: &KeyContext<'a>, buffer: &'a mut Buffer) -> Option<&'a [u8]> {
        match self {
            Self::Attr(name) => return context.client.caller?.attr_value(name).map(str::as_bytes),
            Self::Header(name) => return context.head.header(name, context.line, buffer),
            Self::Param(name) => *buffer = context.param(name)?,
            Self::Custom(_, hook) => match hook.0(context.head)? {
                std::borrow::Cow::Borrowed(text) => return Some(text.as_bytes()),
                owned => *buffer = Buffer::from_vec(owned.into_owned().into_bytes()),
            },
            Self::Caller | Self::Ip | Self::Everyone | Self::Route => {}
        }
        Some(buffer)
    }

    /// Reads the value that the requests of an operator's `client` have on `route`, if the client
    /// alone determines it.
    pub(crate) fn read_query<'a>(
        &self,
        client: &'a Client,
        route: Option<&'a str>,
        buffer: &'a mut Buffer,
    ) -> Option<KeyValue<'a>> {
        let text = match (self, client, route) {
            (Self::Everyone, ..) => return Some(KeyValue::Everyone),
            (Self::Route, _, Some(route)) => return Some(KeyValue::Route(route)),
            (_, Client::Address(address), _) => return Some(KeyValue::Address((*address).into())),
            (Self::Caller, Client::User(id), _) => return Some(KeyValue::Caller(Kind::User, id)),
            (Self::Caller, Client::ApiKey(id), _) => {
                return Some(KeyValue::Caller(Kind::ApiKey, id));
            }
            (Self::Header(name), Client::Value(Per::Header(of), value), _)
                if of.eq_ignore_ascii_case(name.as_str()) =>
            {
                spelling::header(name.as_str(), value.as_bytes(), buffer)
            }
            (Self::Param(name), Client::Value(Per::Param(of), value), _) if of == name => {
                *buffer = spelling::param(value.to_lowercase().as_bytes());
                buffer
            }
            (Self::Attr(name), Client::Value(Per::Attr(of), value), _)
            | (Self::Custom(name, _), Client::Value(Per::Key(of), value), _)
                if of == name =>
            {
                value.as_bytes()
            }
            _ => return None,
        };
        Some(KeyValue::Text(text))
    }

    /// The name by which an operator can ask for the value's budget, if it may be shown. The values
    /// of headers and closures never may, since they can be credentials.
    pub(crate) fn name(&self, value: KeyValue<'_>, keys: &KeyMaker) -> Option<Client> {
        let shown = |text: &str| (text.len() <= MAX_SHOWN_TEXT).then(|| text.to_owned());
        match (value, self) {
            // A reset covers every route.
            (KeyValue::Everyone | KeyValue::Route(_), _) => Some(Client::Everyone),
            (KeyValue::Address(address), _) => Some(Client::Address(keys.network(address.into()))),
            (KeyValue::Caller(Kind::ApiKey, id), _) => shown(id).map(Client::ApiKey),
            (KeyValue::Caller(_, id), _) => shown(id).map(Client::User),
            (KeyValue::Text(text), Self::Attr(name)) => {
                Some(Client::Value(Per::attr(name), shown(str::from_utf8(text).ok()?)?))
            }
            // An operator's query is lower-cased, so it cannot name a value that lower-casing would
            // change.
            (KeyValue::Text(text), Self::Param(name)) => {
                let text = shown(str::from_utf8(text).ok()?).filter(|it| it.to_lowercase() == *it);
                Some(Client::Value(Per::param(name), text?))
            }
            (KeyValue::Text(_), _) => None,
        }
    }

    /// Whether it reads nothing but who the client is, so that every way to read a request agrees.
    #[inline]
    pub(crate) fn is_client(&self) -> bool {
        matches!(self, Self::Caller | Self::Ip | Self::Everyone)
    }

    /// The header that it reads, of which a request may have several lines.
    #[inline]
    pub(crate) fn header(&self) -> Option<&HeaderName> {
        if let Self::Header(name) = self { Some(name) } else { None }
    }
}

impl KeyValue<'_> {
    #[inline]
    pub(crate) fn key(self, keys: &KeyMaker) -> Key {
        match self {
            Self::Address(address) => address.key(keys),
            Self::Caller(kind, id) => keys.bytes(kind, id.as_bytes()),
            Self::Everyone => Key::EVERYONE,
            Self::Route(name) => keys.bytes(Kind::Text, name.as_bytes()),
            Self::Text(text) => keys.bytes(Kind::Text, text),
        }
    }
}
