//! Each worker thread has its own runtime, which costs less CPU than work stealing.

use std::{io, sync::Arc, thread};

use tokio::{
    runtime::{Builder, Handle},
    sync::watch,
};

#[derive(Clone, Debug)]
pub(crate) struct Workers(Arc<[Worker]>);

#[derive(Debug)]
struct Worker {
    runtime: Handle,
    /// Each connection holds a clone, so the reference count is the worker's load.
    load: Arc<()>,
}

#[derive(Debug)]
pub(crate) struct ShutdownHandle(watch::Sender<()>);

impl ShutdownHandle {
    /// Stops the workers, and waits until their dropped requests have released their permits.
    pub(crate) async fn stop(self) {
        self.0.send_replace(());
        self.0.closed().await;
    }
}

impl Workers {
    pub(crate) fn start(count: usize) -> io::Result<(Self, ShutdownHandle)> {
        let shutdown = ShutdownHandle(watch::Sender::new(()));
        let start = |number| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let worker = Worker { runtime: runtime.handle().clone(), load: Arc::default() };
            let thread = thread::Builder::new().name(format!("worker-{number}"));
            let mut stop = shutdown.0.subscribe();
            thread.spawn(move || {
                let _ = runtime.block_on(stop.changed());
                runtime.shutdown_background();
            })?;
            Ok(worker)
        };
        Ok((Self((0..count).map(start).collect::<io::Result<_>>()?), shutdown))
    }

    /// Uses the calling thread's runtime as the only worker.
    pub(crate) fn here() -> Self {
        Self(Arc::new([Worker { runtime: Handle::current(), load: Arc::default() }]))
    }

    /// Returns the runtime that accepts connections.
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
