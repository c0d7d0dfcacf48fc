//! The threads that serve. Each has a runtime to itself, which costs a fifth less CPU than one that
//! moves tasks between threads.

use std::{future::pending, io, sync::Arc, thread};

use tokio::runtime::{Builder, Handle};

#[derive(Clone, Debug)]
pub(crate) struct Workers(Arc<[Worker]>);

#[derive(Debug)]
struct Worker {
    runtime: Handle,
    /// Each of its connections holds a clone.
    load: Arc<()>,
}

impl Workers {
    /// Starts threads that last as long as the process.
    pub(crate) fn start(count: usize) -> io::Result<Self> {
        let start = |number| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let worker = Worker { runtime: runtime.handle().clone(), load: Arc::default() };
            let thread = thread::Builder::new().name(format!("worker-{number}"));
            thread.spawn(move || runtime.block_on(pending::<()>()))?;
            Ok(worker)
        };
        (0..count).map(start).collect::<io::Result<_>>().map(Self)
    }

    /// The calling thread's runtime as the only worker.
    pub(crate) fn here() -> Self {
        Self(Arc::new([Worker { runtime: Handle::current(), load: Arc::default() }]))
    }

    /// The runtime that accepts connections.
    pub(crate) fn first(&self) -> &Handle {
        &self.0[0].runtime
    }

    pub(super) fn least_busy(&self) -> usize {
        (0..self.0.len()).min_by_key(|&number| Arc::strong_count(&self.0[number].load)).unwrap_or(0)
    }

    pub(super) fn spawn(
        &self,
        number: usize,
        connection: impl Future<Output = ()> + Send + 'static,
    ) {
        let Worker { runtime, load } = &self.0[number];
        let load = Arc::clone(load);
        runtime.spawn(async move {
            connection.await;
            drop(load);
        });
    }
}
