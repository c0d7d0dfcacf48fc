//! The options of a limit that a policy interprets and the engine only carries.

use std::{fmt, iter, ops::RangeInclusive};

/// One part of the key that decides who shares a budget. A request that lacks the value is
/// counted by its address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Per {
    /// The verified caller, or else the address. This is the default.
    Caller,
    /// The client's address.
    Ip,
    /// One budget for all.
    Everyone,
    /// The route rule that matched.
    Route,
    /// A verified attribute of the caller, such as its organisation.
    Attr(String),
    /// A request header. The client chooses its value.
    Header(String),
    /// A parameter of the route's pattern, decoded and lower-cased.
    Param(String),
    /// The result of the key closure registered under this name.
    Key(String),
}

impl Per {
    /// Makes a [`Per::Attr`].
    pub fn attr(name: impl Into<String>) -> Self {
        Self::Attr(name.into())
    }

    /// Makes a [`Per::Header`]. The name's case does not matter.
    pub fn header(name: impl Into<String>) -> Self {
        Self::Header(name.into())
    }

    /// Makes a [`Per::Param`].
    pub fn param(name: impl Into<String>) -> Self {
        Self::Param(name.into())
    }

    /// Makes a [`Per::Key`].
    pub fn key(name: impl Into<String>) -> Self {
        Self::Key(name.into())
    }
}

/// Writes the config file's spelling.
impl fmt::Display for Per {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Caller => f.write_str("caller"),
            Self::Ip => f.write_str("ip"),
            Self::Everyone => f.write_str("everyone"),
            Self::Route => f.write_str("route"),
            Self::Attr(name) => write!(f, "attr:{name}"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Param(name) => write!(f, "param:{name}"),
            Self::Key(name) => write!(f, "key:{name}"),
        }
    }
}

/// A lone part serves wherever a list of parts is expected.
impl IntoIterator for Per {
    type Item = Self;
    type IntoIter = iter::Once<Self>;

    fn into_iter(self) -> Self::IntoIter {
        iter::once(self)
    }
}

/// One response status or a range of them, made from `302` or `500..=599`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statuses(pub RangeInclusive<u16>);

impl From<u16> for Statuses {
    fn from(status: u16) -> Self {
        Self(status..=status)
    }
}

impl From<RangeInclusive<u16>> for Statuses {
    fn from(range: RangeInclusive<u16>) -> Self {
        Self(range)
    }
}
