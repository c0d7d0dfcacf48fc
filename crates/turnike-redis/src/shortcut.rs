//! Shortcuts: connections that run on the callers' own runtimes.
//!
//! Waking the background thread and being woken by it takes about as long as Redis does on a fast
//! network, and every request's memory has to move between the cores. So questions that all come
//! from one runtime are offered to a task on that runtime. Nothing depends on it: the background
//! thread takes what is not picked up, and keeps the deadlines.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
    },
    task::Poll,
};

use futures_util::{future::select, task::AtomicWaker};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use tokio::{
    runtime::Handle,
    task::{JoinHandle, yield_now},
};
use tokio_util::sync::CancellationToken;

use crate::{
    call::{Answers, carry},
    lane::{Lane, Load, Taken},
    net::Link,
    repoll::repoll,
    store::Shared,
};

/// The most shortcuts to one server.
const MAX_SHORTCUTS: usize = 64;

/// A shortcut is closed after so many rounds of upkeep without use, before a firewall forgets it.
const MAX_IDLE_ROUNDS: u32 = 30;

/// The shortcuts beside one link.
#[derive(Debug, Default)]
pub(crate) struct Shortcuts(Mutex<Vec<Arc<Shortcut>>>);

#[derive(Debug)]
pub(crate) struct Shortcut {
    runtime: Handle,
    /// Cancelled when the connection ends, and to end it.
    pub(crate) closed: CancellationToken,
    is_open: AtomicBool,
    is_resting: AtomicBool,
    has_missed: AtomicBool,
    /// Its runtime has no I/O driver, so another attempt would panic as well.
    is_impossible: AtomicBool,
    idle_rounds: AtomicU32,
    /// The lanes that have made it an offer.
    lanes: Mutex<Vec<usize>>,
    carrier: AtomicWaker,
}

/// A lane's queue, kept for a shortcut.
#[derive(Debug)]
pub(crate) struct Offer {
    pub(crate) shortcut: Arc<Shortcut>,
    pub(crate) has_seen_tick: bool,
    /// The shortcut has looked, and waits for one of its calls to end.
    pub(crate) is_noted: bool,
}

/// The calling runtime's shortcut.
pub(crate) enum Found {
    Open(Arc<Shortcut>),
    /// It is yet to be opened.
    New(Arc<Shortcut>, Arc<Shared>, Arc<Link>),
}

impl Shortcuts {
    pub(crate) fn find(&self, shared: &Arc<Shared>, link: &Arc<Link>) -> Option<Found> {
        let runtime =
            Handle::try_current().ok().filter(|runtime| runtime.id() != shared.runtime)?;
        let mut shortcuts = self.0.lock();
        if let Some(own) = shortcuts.iter().find(|shortcut| shortcut.runtime.id() == runtime.id()) {
            let is_usable = own.is_open.load(SeqCst) && !own.is_resting.load(SeqCst);
            return is_usable.then(|| Found::Open(Arc::clone(own)));
        }
        if shortcuts.len() >= MAX_SHORTCUTS {
            return None;
        }
        let shortcut = Arc::new(Shortcut {
            runtime,
            closed: link.closed.child_token(),
            is_open: AtomicBool::new(false),
            is_resting: AtomicBool::new(false),
            has_missed: AtomicBool::new(false),
            is_impossible: AtomicBool::new(false),
            idle_rounds: AtomicU32::new(0),
            lanes: Mutex::default(),
            carrier: AtomicWaker::new(),
        });
        shortcuts.push(Arc::clone(&shortcut));
        Some(Found::New(shortcut, Arc::clone(shared), Arc::clone(link)))
    }

    /// One round of upkeep. A shortcut that has ended stays listed for as long as an idle one, so
    /// that it is not opened again and again.
    pub(crate) fn tend(&self) {
        self.0.lock().retain(|shortcut| {
            shortcut.is_resting.store(false, SeqCst);
            let is_idle = shortcut.idle_rounds.fetch_add(1, SeqCst) >= MAX_IDLE_ROUNDS;
            if is_idle {
                shortcut.is_open.store(false, SeqCst);
                shortcut.closed.cancel();
            }
            !is_idle || shortcut.is_impossible.load(SeqCst)
        });
    }
}

impl Found {
    pub(crate) fn offer(&self) -> Option<Offer> {
        let Self::Open(shortcut) = self else { return None };
        Some(Offer { shortcut: Arc::clone(shortcut), has_seen_tick: false, is_noted: false })
    }

    /// To be called with no lock held.
    pub(crate) fn wake(self, lane: usize) {
        match self {
            Self::Open(shortcut) => {
                let mut lanes = shortcut.lanes.lock();
                if !lanes.contains(&lane) {
                    lanes.push(lane);
                }
                drop(lanes);
                shortcut.carrier.wake();
            }
            Self::New(shortcut, shared, link) => {
                shortcut.runtime.clone().spawn(async move {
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

    pub(crate) fn is_to_calling_runtime(&self) -> bool {
        Handle::try_current().is_ok_and(|runtime| runtime.id() == self.shortcut.runtime.id())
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

    /// A task that ends once the shortcut's runtime has had the chance to read what has arrived.
    pub(crate) fn roll_call(&self) -> JoinHandle<()> {
        // Each yield lets the runtime poll for I/O, and the shortcut's task act on it.
        self.runtime.spawn(async {
            for _ in 0..3 {
                yield_now().await;
            }
        })
    }

    async fn serve(self: &Arc<Self>, shared: &Shared, link: Arc<Link>) {
        // The link is not kept, since it closes its shortcuts by being dropped.
        let (address, peers) = (link.address.clone(), link.peers.clone());
        drop(link);
        if let Ok((connection, driver)) = shared.servers.dial(&address, peers).await {
            repoll(select(pin!(self.carry_offers(shared, connection)), driver)).await;
        }
    }

    async fn carry_offers(self: &Arc<Self>, shared: &Shared, connection: MultiplexedConnection) {
        self.is_open.store(true, SeqCst);
        let (mut lanes, mut calls) = (Vec::new(), Vec::new());
        loop {
            let answers = poll_fn(|context| {
                self.carrier.register(context.waker());
                let under_way = calls.len();
                lanes.append(&mut self.lanes.lock());
                lanes.sort_unstable();
                lanes.dedup();
                lanes.retain(|&lane| {
                    let lane = &shared.lanes[lane];
                    self.take_offer(lane, |load| {
                        calls.push(Box::pin(call(shared, lane, load, connection.clone())));
                    })
                });
                // New calls get on their way first, and the connection writes them only between
                // two of these polls. Answers go out in the order of their calls.
                let put_off = if calls.len() > under_way { under_way } else { 0 };
                if put_off > 0 {
                    context.waker().wake_by_ref();
                }
                for index in put_off..calls.len() {
                    if let Poll::Ready(answers) = calls[index].as_mut().poll(context) {
                        drop(calls.remove(index));
                        return Poll::Ready(answers);
                    }
                }
                Poll::Pending
            })
            .await;
            // Those who are answered may ask again at once. They all get to before the next call is
            // made up, and before the next answers: two calls that left together would return
            // together, and the server would idle in between.
            let lets_others_run = answers.len() > 1 && !self.is_resting.load(SeqCst);
            if lets_others_run {
                self.carrier.take();
            }
            answers.hand_out();
            if lets_others_run {
                yield_now().await;
            }
        }
    }

    /// Starts the calls that may go. Returns whether the offer still stands.
    fn take_offer(self: &Arc<Self>, lane: &Lane, mut start: impl FnMut(Load)) -> bool {
        loop {
            let Taken { load, is_still_offered } = lane.take_offered(self);
            let Some(load) = load else { return is_still_offered };
            self.idle_rounds.store(0, SeqCst);
            self.has_missed.store(false, SeqCst);
            start(load);
            if !is_still_offered {
                return false;
            }
        }
    }
}

fn call<'a>(
    shared: &'a Shared,
    lane: &'a Lane,
    load: Load,
    mut connection: MultiplexedConnection,
) -> impl Future<Output = Answers> + 'a {
    let unfinished = Unfinished(lane, load.number);
    async move {
        let answers = carry(shared, lane, load, &mut connection).await;
        std::mem::forget(unfinished);
        answers
    }
}

struct Ending<'a>(&'a Shortcut);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_open.store(false, SeqCst);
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
