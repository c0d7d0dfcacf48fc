//! Lets two futures in one task wake each other without going through the scheduler.
//!
//! On a multi-threaded runtime, a task that wakes itself also wakes another worker thread. A driver
//! and its connection would do that for every call, which slows a lone caller by about a sixth.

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

/// After this many polls in a row, other tasks get their turn.
const MAX_POLLS: usize = 4;

#[derive(Default)]
struct LocalWaker {
    /// The task's own waker. It is taken out during a poll, so that a wake-up then only sets the
    /// flag.
    task: AtomicWaker,
    is_woken: AtomicBool,
}

impl Wake for LocalWaker {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.task.wake();
    }
}

/// Runs `future`, and polls it again at once if it is woken during a poll.
pub(super) async fn repoll<T>(future: impl Future<Output = T>) -> T {
    let (local, mut future) = (Arc::<LocalWaker>::default(), pin!(future));
    let waker = Waker::from(Arc::clone(&local));
    poll_fn(|context| {
        local.task.take();
        for _ in 0..MAX_POLLS {
            local.is_woken.store(false, SeqCst);
            if let ready @ Poll::Ready(_) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return ready;
            }
            if !local.is_woken.load(SeqCst) {
                break;
            }
        }
        local.task.register(context.waker());
        if local.is_woken.load(SeqCst) {
            local.task.wake();
        }
        Poll::Pending
    })
    .await
}
