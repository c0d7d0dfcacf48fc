//! How layers that one request passes in turn tell each other what they have charged.
//!
//! They keep a ledger in the request. That allocates, so a Turnike that has made only one layer
//! leaves a mark of no size instead. The mark matters only if that layer was cloned onto nested
//! routers, or has another Turnike's inside it.

use std::{
    cell::Cell,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use http::Extensions;

use crate::instance::Shared;

/// A Turnike, by its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Owner(usize);

/// The policies charged so far.
#[derive(Clone, Default)]
struct Ledger(Vec<(Owner, Vec<Arc<str>>)>);

#[derive(Clone)]
struct Mark;

thread_local! {
    /// Whose mark it is, for as long as its layer is running the service inside it.
    static MARKED_BY: Cell<Option<Owner>> = const { Cell::new(None) };
}

/// A layer's place among the layers of its Turnike.
pub(super) enum Position<'a> {
    Alone,
    /// Outer ones have charged these policies.
    Stacked(&'a [Arc<str>]),
    /// A clone of this very layer has admitted the request.
    Repeated,
}

#[inline]
pub(super) fn position<'a>(shared: &Shared, extensions: &'a Extensions) -> Position<'a> {
    let is_marked = extensions.get::<Mark>().is_some();
    if shared.layers.load(Relaxed) < 2 {
        if !is_marked {
            return Position::Alone;
        }
        // A ledger also reaches a layer on another task, which `MARKED_BY` does not.
        keep_ledger(shared);
    }
    let mut entries = extensions.get::<Ledger>().into_iter().flat_map(|ledger| &ledger.0);
    match entries.find(|(other, _)| *other == owner(shared)) {
        Some((_, policies)) => Position::Stacked(policies),
        None if is_marked && MARKED_BY.get() == Some(owner(shared)) => Position::Repeated,
        None => Position::Stacked(&[]),
    }
}

pub(super) fn keep_ledger(shared: &Shared) {
    shared.layers.store(2, Relaxed);
}

/// Run the inner service [`inside`] what this returns.
#[inline]
pub(super) fn mark(shared: &Shared, extensions: &mut Extensions) -> Owner {
    extensions.insert(Mark);
    owner(shared)
}

pub(super) fn record(shared: &Shared, extensions: &mut Extensions, charged: Vec<Arc<str>>) {
    let Ledger(entries) = extensions.get_or_insert_default();
    match entries.iter_mut().find(|(other, _)| *other == owner(shared)) {
        Some((_, policies)) => policies.extend(charged),
        None => entries.push((owner(shared), charged)),
    }
}

#[inline]
pub(super) fn inside<T>(marked_by: Option<Owner>, run: impl FnOnce() -> T) -> T {
    struct Restore(Option<Owner>);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            MARKED_BY.set(self.0);
        }
    }
    let outer = Restore(MARKED_BY.get());
    MARKED_BY.set(marked_by.or(outer.0));
    run()
}

#[inline]
fn owner(shared: &Shared) -> Owner {
    Owner(std::ptr::from_ref(shared).addr())
}
