//! Futures of one task that wake each other, without a trip through the scheduler.
//!
//! On a multi-threaded runtime, a task that wakes itself also wakes another worker thread, which
//! a lone question pays for.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures_util::task::AtomicWaker;

/// After so many polls in a row, other tasks get their turn.
const MAX_POLLS: usize = 4;

#[derive(Default)]
struct Relay {
    /// Empty during a poll.
    task: AtomicWaker,
    is_woken: AtomicBool,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.task.wake();
    }
}

/// Runs `future`, and polls it again at once if it is woken during a poll.
pub(super) async fn repoll<T>(future: impl Future<Output = T>) -> T {
    let (relay, mut future) = (Arc::<Relay>::default(), pin!(future));
    let waker = Waker::from(Arc::clone(&relay));
    poll_fn(|context| {
        relay.task.take();
        for _ in 0..MAX_POLLS {
            relay.is_woken.store(false, SeqCst);
            if let ready @ Poll::Ready(_) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return ready;
            }
            if !relay.is_woken.load(SeqCst) {
                break;
            }
        }
        relay.task.register(context.waker());
        if relay.is_woken.load(SeqCst) {
            relay.task.wake();
        }
        Poll::Pending
    })
    .await
}
