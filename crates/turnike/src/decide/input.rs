//! What the pipeline is asked to decide.

use std::sync::Arc;

use smallvec::SmallVec;
use turnike_core::key::Key;

use crate::{
    RequestHead,
    error::{Problem, SettingPath},
    routes::{Pattern, RouteTable},
    rules::{PolicyId, add_route},
};

pub(crate) enum Input<'a> {
    Request(&'a RequestHead<'a>, Scope<'a>),
    Direct(DirectCall<'a>),
}

/// A handler's use of one policy, with a key and a cost of its own.
#[derive(Clone, Copy)]
pub(crate) struct DirectCall<'a> {
    pub(crate) policy: &'a str,
    pub(crate) tier: Option<&'a str>,
    pub(crate) key: Key,
    pub(crate) cost: u64,
    pub(crate) may_wait: bool,
    pub(crate) is_refundable: bool,
}

/// What one layer applies to a request.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scope<'a> {
    /// One policy, in place of the global one and those of the route table.
    pub(crate) policy: Option<&'a str>,
    pub(crate) routes: Option<&'a LayerRoutes>,
    /// Whether the charges must be given back if a layer further in refuses the request.
    pub(crate) gives_back: bool,
}

/// The policies that a request has been charged to, so that no later layer charges them again.
#[derive(Default)]
pub(crate) struct Ledger(pub(super) SmallVec<[PolicyId; 4]>);

/// A clone is empty. A handler that copies its request's extensions into new requests, as one for a
/// batch may, must not make those free.
impl Clone for Ledger {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// The routes on which a layer applies another policy than usual, or none.
#[derive(Debug, Default)]
pub(crate) struct LayerRoutes {
    pub(super) table: RouteTable,
    /// Each route's pattern, and its policy unless it is exempt.
    pub(crate) routes: Vec<(String, Option<Arc<str>>)>,
}

impl LayerRoutes {
    pub(crate) fn new(routes: Vec<(String, Option<Arc<str>>)>) -> Result<Self, Problem> {
        let mut table = RouteTable::default();
        for (index, (pattern, _)) in routes.iter().enumerate() {
            let (at, name_of) =
                (|| SettingPath::section(pattern), |other: usize| routes[other].0.clone());
            add_route(&mut table, &Pattern::parse(pattern, at)?, index, false, name_of, at)?;
        }
        Ok(Self { table, routes })
    }
}
