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

impl Mark {
    #[inline(always)]
    fn of(shared: &Shared, head: &RequestHead<'_>) -> Self {
        Self { owner: owner(shared), path: head.path().as_ptr().addr() }
    }
}

thread_local! {
    static RUNNING: Cell<Option<Mark>> = const { Cell::new(None) };
}

/// A layer's place among the layers of its Turnike.
pub(super) enum Position<'a> {
    /// [`enter`] this mark to run the inner service.
    Alone(Mark),
    /// Outer ones have charged these policies.
    Stacked(&'a [Arc<str>]),
    /// A clone of this very layer has admitted the request.
    Repeated,
}

/// The mark of a layer that is [`Position::Alone`].
#[inline(always)]
pub(super) fn alone(shared: &Shared, head: &RequestHead<'_>) -> Option<Mark> {
    (RUNNING.get().is_none() && shared.layers.load(Relaxed) < 2).then(|| Mark::of(shared, head))
}

pub(super) fn position<'a>(shared: &Shared, head: &RequestHead<'a>) -> Position<'a> {
    if let Some(mark) = alone(shared, head) {
        return Position::Alone(mark);
    }
    let (mark, running) = (Mark::of(shared, head), RUNNING.get());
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

/// Puts the outer mark back when it is dropped.
pub(super) struct Running(Option<Mark>);

/// Notes on the thread that the service inside runs for this request.
#[inline]
pub(super) fn enter(mark: Option<Mark>) -> Running {
    let outer = RUNNING.get();
    RUNNING.set(mark.or(outer));
    Running(outer)
}

impl Drop for Running {
    #[inline]
    fn drop(&mut self) {
        RUNNING.set(self.0);
    }
}

#[inline]
fn owner(shared: &Shared) -> Owner {
    Owner(NonNull::from_ref(shared).addr())
}
