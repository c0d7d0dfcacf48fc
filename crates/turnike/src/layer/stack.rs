//! How layers that one request passes in turn tell each other what they have charged.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use http::Extensions;

use crate::instance::Shared;

/// The policies charged so far, for each Turnike by its address.
#[derive(Clone, Default)]
struct Ledger(Vec<(usize, Vec<Arc<str>>)>);

/// Left instead of a ledger by a layer that believes it is alone. It has no size, so it costs no
/// allocation.
#[derive(Clone)]
struct Passed;

/// What outer layers of the same Turnike have charged; `None` if it has only the one layer.
#[inline]
pub(super) fn charged<'a>(shared: &Shared, extensions: &'a Extensions) -> Option<&'a [Arc<str>]> {
    if shared.layers.load(Relaxed) < 2 {
        extensions.get::<Passed>()?;
        // One layer may have been cloned onto nested routers. From now on it keeps a ledger.
        shared.layers.store(2, Relaxed);
    }
    let mut entries = extensions.get::<Ledger>().into_iter().flat_map(|ledger| &ledger.0);
    Some(entries.find(|(owner, _)| *owner == address(shared)).map_or(&[], |(_, policies)| policies))
}

#[inline]
pub(super) fn mark(shared: &Shared, extensions: &mut Extensions, charged: Option<Vec<Arc<str>>>) {
    let Some(charged) = charged else {
        extensions.insert(Passed);
        return;
    };
    let Ledger(entries) = extensions.get_or_insert_default();
    match entries.iter_mut().find(|(owner, _)| *owner == address(shared)) {
        Some((_, policies)) => policies.extend(charged),
        None => entries.push((address(shared), charged)),
    }
}

fn address(shared: &Shared) -> usize {
    std::ptr::from_ref(shared).addr()
}
