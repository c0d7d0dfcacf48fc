//! Shortcuts: connections that run on the callers' own runtimes.
//!
//! Waking the background thread and being woken by it takes about as long as Redis does on a fast
//! network. Under load a batch shares that cost; a lone question does not. So while a lane is quiet,
//! a few questions from one runtime are offered to a task on that runtime. Nothing depends on it:
//! the background thread takes what is not picked up, and keeps the deadlines.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst},
    },
};

use futures_util::future::select;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use tokio::{
    runtime::{Handle, Id},
    sync::Notify,
};
use tokio_util::sync::CancellationToken;

use crate::{call::carry, lane::Lane, net::Link, settle::settle, store::Shared};

/// More questions at once than this are better off in the background thread's batches.
const MAX_QUESTIONS: usize = 16;

/// The most shortcuts to one server.
const MAX_SHORTCUTS: usize = 64;

/// A shortcut is closed after so many rounds of upkeep without use, before a firewall forgets it.
const MAX_IDLE_ROUNDS: u32 = 30;

/// The shortcuts beside one link.
#[derive(Debug, Default)]
pub(crate) struct Shortcuts(Mutex<Vec<Arc<Shortcut>>>);

#[derive(Debug)]
pub(crate) struct Shortcut {
    runtime: Id,
    /// Cancelled when the connection ends, and to end it.
    pub(crate) closed: CancellationToken,
    /// Connected, and neither offered work nor carrying any.
    is_free: AtomicBool,
    is_resting: AtomicBool,
    has_missed: AtomicBool,
    /// Its runtime has no I/O driver, so another attempt would panic as well.
    is_impossible: AtomicBool,
    idle_rounds: AtomicU32,
    lane: AtomicUsize,
    has_offer: Notify,
}

/// A lane's queue, kept for a shortcut.
#[derive(Debug)]
pub(crate) struct Offer {
    pub(crate) shortcut: Arc<Shortcut>,
    pub(crate) has_seen_tick: bool,
}

/// The calling runtime's shortcut.
pub(crate) enum Found {
    /// It is free, and now reserved.
    Free(Arc<Shortcut>),
    /// It is yet to be opened.
    New(Arc<Shortcut>, Handle, Arc<Shared>, Arc<Link>),
}

impl Shortcuts {
    pub(crate) fn find(&self, shared: &Arc<Shared>, link: &Arc<Link>) -> Option<Found> {
        let runtime =
            Handle::try_current().ok().filter(|runtime| runtime.id() != shared.runtime)?;
        let mut shortcuts = self.0.lock();
        if let Some(own) = shortcuts.iter().find(|shortcut| shortcut.runtime == runtime.id()) {
            let is_reserved = !own.is_resting.load(SeqCst) && own.is_free.swap(false, SeqCst);
            return is_reserved.then(|| Found::Free(Arc::clone(own)));
        }
        if shortcuts.len() >= MAX_SHORTCUTS {
            return None;
        }
        let shortcut = Arc::new(Shortcut {
            runtime: runtime.id(),
            closed: link.closed.child_token(),
            is_free: AtomicBool::new(false),
            is_resting: AtomicBool::new(false),
            has_missed: AtomicBool::new(false),
            is_impossible: AtomicBool::new(false),
            idle_rounds: AtomicU32::new(0),
            lane: AtomicUsize::new(0),
            has_offer: Notify::new(),
        });
        shortcuts.push(Arc::clone(&shortcut));
        Some(Found::New(shortcut, runtime, Arc::clone(shared), Arc::clone(link)))
    }

    /// One round of upkeep. A shortcut that has ended stays listed for as long as an idle one, so
    /// that it is not opened again and again.
    pub(crate) fn tend(&self) {
        self.0.lock().retain(|shortcut| {
            shortcut.is_resting.store(false, SeqCst);
            let is_idle = shortcut.idle_rounds.fetch_add(1, SeqCst) >= MAX_IDLE_ROUNDS;
            if is_idle {
                shortcut.is_free.store(false, SeqCst);
                shortcut.closed.cancel();
            }
            !is_idle || shortcut.is_impossible.load(SeqCst)
        });
    }
}

impl Found {
    pub(crate) fn offer(&self) -> Option<Offer> {
        let Self::Free(shortcut) = self else { return None };
        Some(Offer { shortcut: Arc::clone(shortcut), has_seen_tick: false })
    }

    /// To be called with no lock held.
    pub(crate) fn wake(self, lane: usize) {
        match self {
            Self::Free(shortcut) => {
                shortcut.lane.store(lane, SeqCst);
                shortcut.has_offer.notify_one();
            }
            Self::New(shortcut, runtime, shared, link) => {
                runtime.spawn(async move {
                    let _on_end = Ending(&shortcut);
                    shortcut.closed.run_until_cancelled(shortcut.serve(&shared, link)).await;
                });
            }
        }
    }
}

impl Offer {
    pub(crate) fn is_to(&self, shortcut: &Arc<Shortcut>) -> bool {
        Arc::ptr_eq(&self.shortcut, shortcut)
    }

    /// Whether it stands when the calling thread makes the queue this long.
    pub(crate) fn takes(&self, queued: usize) -> bool {
        queued <= MAX_QUESTIONS
            && Handle::try_current().is_ok_and(|runtime| runtime.id() == self.shortcut.runtime)
    }
}

impl Shortcut {
    /// Leaves its runtime's questions to the background thread until the next round of upkeep.
    pub(crate) fn rest(&self) {
        self.is_resting.store(true, SeqCst);
    }

    /// It did not pick up an offer in time. Once may be the system's doing.
    pub(crate) fn missed(&self) {
        if self.has_missed.swap(true, SeqCst) {
            self.rest();
        }
    }

    async fn serve(self: &Arc<Self>, shared: &Shared, link: Arc<Link>) {
        // The link is not kept, since it closes its shortcuts by being dropped.
        let (address, peers) = (link.address.clone(), link.peers.clone());
        drop(link);
        if let Ok((connection, driver)) = shared.servers.dial(&address, peers).await {
            settle(select(pin!(self.carry_offers(shared, connection)), driver)).await;
        }
    }

    async fn carry_offers(
        self: &Arc<Self>,
        shared: &Shared,
        mut connection: MultiplexedConnection,
    ) {
        self.is_free.store(true, SeqCst);
        loop {
            self.has_offer.notified().await;
            self.idle_rounds.store(0, SeqCst);
            let lane = &shared.lanes[self.lane.load(SeqCst)];
            let mut answers = None;
            if let Some(load) = lane.take_offered(self) {
                self.has_missed.store(false, SeqCst);
                let unfinished = Unfinished(lane, load.number);
                answers = Some(carry(shared, lane, load, &mut connection).await);
                std::mem::forget(unfinished);
            }
            // First, since those who are answered may ask again at once.
            self.is_free.store(true, SeqCst);
            answers.into_iter().for_each(|answers| answers.hand_out());
        }
    }
}

struct Ending<'a>(&'a Shortcut);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_free.store(false, SeqCst);
        self.0.is_impossible.store(std::thread::panicking(), SeqCst);
        self.0.closed.cancel();
    }
}

/// Fails a call whose runtime or connection ends under it.
struct Unfinished<'a>(&'a Lane, u64);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.abandon(self.1);
    }
}
