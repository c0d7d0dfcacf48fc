//! Connections that run on the callers' own runtimes.
//!
//! Waking the store's thread and being woken by it takes about as long as Redis does on a fast
//! network. So requests that all come from one runtime are offered to a driver on that runtime.
//! Nothing depends on that driver: the store's thread takes what it leaves, and keeps the
//! deadlines.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{
    runtime::{Handle, Id},
    sync::mpsc::UnboundedSender,
};
use tokio_util::sync::CancellationToken;

use super::inbox::Inbox;
use crate::net::Connection;

/// The most runtimes that get a connection to one server.
const MAX_PER_SERVER: usize = 64;

/// A connection is closed after this many rounds of upkeep without use, before a firewall drops it.
const MAX_IDLE_ROUNDS: u32 = 30;

/// One runtime's connection to one server, as the rest of the store sees it.
pub(super) struct RuntimeConnection {
    pub(super) handle: Handle,
    /// The store thread's connection to the same server. This connection closes when that one does.
    pub(super) parent: Weak<Connection>,
    /// The token is cancelled when the connection ends, and cancelling it ends the connection.
    pub(super) closed: CancellationToken,
    pub(super) inbox: Inbox,
    pub(super) health: Mutex<RuntimeHealth>,
}

#[derive(Default)]
pub(super) struct RuntimeHealth {
    pub(super) is_open: bool,
    /// Whether the runtime's requests go to the store's thread until the next round of upkeep.
    pub(super) is_paused: bool,
    /// Whether the runtime has no I/O driver, so that another attempt to connect would panic too.
    pub(super) lacks_io: bool,
    /// How many rounds of upkeep have passed since the last batch.
    pub(super) idle_rounds: u32,
}

impl RuntimeConnection {
    pub(super) fn is_on_calling_runtime(&self) -> bool {
        Handle::try_current().is_ok_and(|current| current.id() == self.handle.id())
    }
}

/// A connection equals only itself.
impl PartialEq for RuntimeConnection {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// All of a store's runtime connections.
pub(super) struct RuntimeConnections {
    /// The key is the parent's address in memory, which its `Weak` keeps unique, and the runtime.
    all: Mutex<HashMap<(usize, Id), Arc<RuntimeConnection>>>,
    store_runtime: Id,
    /// New connections go to the store's thread, which starts their drivers.
    to_open: UnboundedSender<Arc<RuntimeConnection>>,
}

impl RuntimeConnections {
    pub(super) fn new(store_runtime: Id, to_open: UnboundedSender<Arc<RuntimeConnection>>) -> Self {
        Self { all: Mutex::default(), store_runtime, to_open }
    }

    /// The calling runtime's connection to the server of `parent`, if it is ready for use. If there
    /// is none, one is opened for later requests.
    pub(super) fn find(&self, parent: &Arc<Connection>) -> Option<Arc<RuntimeConnection>> {
        let handle = Handle::try_current().ok().filter(|it| it.id() != self.store_runtime)?;
        let (server, mut all) = (Arc::as_ptr(parent).addr(), self.all.lock());
        if let Some(found) = all.get(&(server, handle.id())) {
            let health = found.health.lock();
            return (health.is_open && !health.is_paused).then(|| Arc::clone(found));
        }
        if all.keys().filter(|key| key.0 == server).count() < MAX_PER_SERVER {
            let new = Arc::new(RuntimeConnection {
                handle,
                parent: Arc::downgrade(parent),
                closed: parent.closed.child_token(),
                inbox: Inbox::default(),
                health: Mutex::default(),
            });
            all.insert((server, new.handle.id()), Arc::clone(&new));
            drop(self.to_open.send(new));
        }
        None
    }

    /// Ends pauses and closes idle connections. A connection that has ended stays listed as long as
    /// an idle one, so that it is not opened again and again.
    pub(super) fn upkeep(&self) {
        self.all.lock().retain(|_, connection| {
            let mut health = connection.health.lock();
            (health.is_paused, health.idle_rounds) = (false, health.idle_rounds.saturating_add(1));
            let is_idle = health.idle_rounds > MAX_IDLE_ROUNDS;
            if is_idle {
                connection.closed.cancel();
            }
            (!is_idle || health.lacks_io) && connection.parent.strong_count() > 0
        });
    }
}
