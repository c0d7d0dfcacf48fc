//! A verified identity.

use std::borrow::Cow;

use turnike_core::key::Kind;

use super::Client;

/// Who is calling, as your authentication has verified it. It borrows from the request, so making
/// one allocates nothing.
///
/// Return it from [`identify`](crate::Builder::identify), or have your authentication put a
/// `Caller<'static>` in the request's extensions.
///
/// ```
/// let caller = turnike::Caller::new("42").tier("premium").attr("org", "acme");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Caller<'a> {
    id: Cow<'a, str>,
    is_api_key: bool,
    tiers: ShortList<Cow<'a, str>, 1>,
    attrs: ShortList<(Cow<'a, str>, Cow<'a, str>), 2>,
}

/// A list whose first `N` items need no allocation. With a `SmallVec`, the compiler would not let a
/// `Caller<'static>` stand in for one that borrows from the request.
#[derive(Clone, Debug, PartialEq, Eq)]
struct ShortList<T, const N: usize>([Option<T>; N], Vec<T>);

impl<T, const N: usize> ShortList<T, N> {
    const EMPTY: Self = Self([const { None }; N], Vec::new());

    fn push(&mut self, item: T) {
        match self.0.iter_mut().find(|slot| slot.is_none()) {
            Some(slot) => *slot = Some(item),
            None => self.1.push(item),
        }
    }

    fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten().chain(&self.1)
    }
}

impl<'a> Caller<'a> {
    /// A user, in the tier `user` unless given another.
    pub fn new(id: impl Into<Cow<'a, str>>) -> Self {
        Self { id: id.into(), is_api_key: false, tiers: ShortList::EMPTY, attrs: ShortList::EMPTY }
    }

    /// An API key, in the tier `api-key` unless given another. Pass the key's id, not its secret:
    /// the id appears in logs. It never shares a budget with a user of the same id.
    pub fn api_key(id: impl Into<Cow<'a, str>>) -> Self {
        Self { is_api_key: true, ..Self::new(id) }
    }

    /// Puts the caller in a tier. Given several, such as a list of roles, the first that a policy
    /// names counts.
    pub fn tier(mut self, tier: impl Into<Cow<'a, str>>) -> Self {
        self.tiers.push(tier.into());
        self
    }

    /// Adds a verified attribute, for [`Per::Attr`](crate::Per::Attr) and for tier assignments.
    pub fn attr(mut self, name: impl Into<Cow<'a, str>>, value: impl Into<Cow<'a, str>>) -> Self {
        self.attrs.push((name.into(), value.into()));
        self
    }

    /// The user's or the API key's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn is_api_key(&self) -> bool {
        self.is_api_key
    }

    pub(crate) fn tiers(&self) -> impl Iterator<Item = &str> {
        self.tiers.iter().map(AsRef::as_ref)
    }

    pub(crate) fn attrs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.attrs.iter().map(|(name, value)| (name.as_ref(), value.as_ref()))
    }

    pub(crate) fn attr_value(&self, name: &str) -> Option<&str> {
        self.attrs()
            .find(|(other, value)| *other == name && !value.is_empty())
            .map(|(_, value)| value)
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        if self.is_api_key { Kind::ApiKey } else { Kind::User }
    }

    pub(crate) fn to_client(&self) -> Client {
        (if self.is_api_key { Client::ApiKey } else { Client::User })(self.id().to_owned())
    }
}
