//! Driving futures by hand, so that a test sees each step of a wait.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

use turnike_core::{Permit, Refusal};

/// A request in progress. Like an executor, it polls again only after a wake-up.
pub(crate) struct Task<'a, T = Permit> {
    future: Pin<Box<dyn Future<Output = Result<T, Refusal>> + Send + 'a>>,
    woken: Arc<Flag>,
    result: Option<Result<T, Refusal>>,
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl<'a, T> Task<'a, T> {
    pub(crate) fn start(future: impl Future<Output = Result<T, Refusal>> + Send + 'a) -> Self {
        let woken = Arc::new(Flag(AtomicBool::new(true)));
        let mut task = Self { future: Box::pin(future), woken, result: None };
        task.is_waiting();
        task
    }

    pub(crate) fn is_waiting(&mut self) -> bool {
        if self.result.is_none() && self.woken.0.swap(false, SeqCst) {
            let waker = Waker::from(Arc::clone(&self.woken));
            if let Poll::Ready(result) = self.future.as_mut().poll(&mut Context::from_waker(&waker))
            {
                self.result = Some(result);
            }
        }
        self.result.is_none()
    }

    /// `None` while it waits. A permit stays with the task.
    pub(crate) fn outcome(&mut self) -> Option<Result<(), turnike_core::Reason>> {
        self.is_waiting();
        Some(self.result.as_ref()?.as_ref().map(drop).map_err(Refusal::reason))
    }
}
