//! How layers that one request passes in turn tell each other what they have charged.
//!
//! They keep a ledger in the request. That allocates, so a Turnike that has made only one layer
//! does without. That layer may still have been cloned onto nested routers, so while it runs the
//! service inside it, it notes on the thread which request it has admitted.

use std::{
    cell::Cell,
    num::NonZeroUsize,
    ptr::NonNull,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use crate::{RequestHead, instance::Shared};

/// A Turnike, by its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Owner(NonZeroUsize);

/// The policies charged so far.
#[derive(Clone, Default)]
struct Ledger(Vec<(Owner, Vec<Arc<str>>)>);

/// A request that a lone layer has admitted. The address of its path tells it from a request that
/// its handler makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mark {
    owner: Owner,
    path: usize,
}

thread_local! {
    static RUNNING: Cell<Option<Mark>> = const { Cell::new(None) };
}

/// A layer's place among the layers of its Turnike.
pub(super) enum Position<'a> {
    /// Run the inner service [`inside`] this mark.
    Alone(Mark),
    /// Outer ones have charged these policies.
    Stacked(&'a [Arc<str>]),
    /// A clone of this very layer has admitted the request.
    Repeated,
}

#[inline]
pub(super) fn position<'a>(shared: &Shared, head: &RequestHead<'a>) -> Position<'a> {
    let mark = Mark { owner: owner(shared), path: head.path().as_ptr().addr() };
    let running = RUNNING.get();
    if running.is_none() && shared.layers.load(Relaxed) < 2 {
        return Position::Alone(mark);
    }
    keep_ledger(shared);
    let mut entries = head.extensions().get::<Ledger>().into_iter().flat_map(|ledger| &ledger.0);
    match entries.find(|(other, _)| *other == mark.owner) {
        Some((_, policies)) => Position::Stacked(policies),
        None if running == Some(mark) => Position::Repeated,
        None => Position::Stacked(&[]),
    }
}

/// Makes this Turnike's layers keep a ledger from now on.
pub(super) fn keep_ledger(shared: &Shared) {
    if shared.layers.load(Relaxed) < 2 {
        shared.layers.store(2, Relaxed);
    }
}

pub(super) fn record(shared: &Shared, extensions: &mut http::Extensions, charged: Vec<Arc<str>>) {
    let Ledger(entries) = extensions.get_or_insert_default();
    match entries.iter_mut().find(|(other, _)| *other == owner(shared)) {
        Some((_, policies)) => policies.extend(charged),
        None => entries.push((owner(shared), charged)),
    }
}

#[inline]
pub(super) fn inside<T>(mark: Option<Mark>, run: impl FnOnce() -> T) -> T {
    struct Restore(Option<Mark>);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            RUNNING.set(self.0);
        }
    }
    let outer = Restore(RUNNING.get());
    RUNNING.set(mark.or(outer.0));
    run()
}

#[inline]
fn owner(shared: &Shared) -> Owner {
    Owner(NonNull::from_ref(shared).addr())
}
