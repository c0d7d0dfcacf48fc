//! The closures that a program gives to the builder.

use std::{borrow::Cow, collections::BTreeMap, fmt, sync::Arc};

use bytes::Bytes;
use http::Response;

use crate::{Caller, Rejection, RequestHead};

type Identify = dyn for<'a> Fn(&RequestHead<'a>) -> Option<Caller<'a>> + Send + Sync;
type KeyOf = dyn for<'a> Fn(&RequestHead<'a>) -> Option<Cow<'a, str>> + Send + Sync;
type CostOf = dyn Fn(&RequestHead<'_>) -> Option<u64> + Send + Sync;
type OnRejected =
    dyn Fn(&RequestHead<'_>, &Rejection, Response<Bytes>) -> Response<Bytes> + Send + Sync;

/// The part of the set-up that is code, and so stays through reloads.
#[derive(Default)]
pub(crate) struct Hooks {
    pub(crate) identify: Option<Box<Identify>>,
    pub(crate) keys: BTreeMap<String, KeyHook>,
    pub(crate) cost: Option<Box<CostOf>>,
    pub(crate) on_rejected: Option<Box<OnRejected>>,
    pub(crate) exposes_decision: bool,
}

#[derive(Clone)]
pub(crate) struct KeyHook(pub(crate) Arc<KeyOf>);

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").finish_non_exhaustive()
    }
}

impl fmt::Debug for KeyHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyHook")
    }
}
