//! The locks that order the engine's threads. Under `--cfg loom` they are loom's, so that the
//! models in `tests/loom.rs` run every interleaving of the real code.

#[cfg(not(loom))]
pub(crate) use {parking_lot::Mutex, std::thread_local};

#[cfg(loom)]
pub(crate) use loom::thread_local;

/// Loom's mutex with the interface of parking_lot's.
#[cfg(loom)]
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

#[cfg(loom)]
impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub(crate) fn try_lock(&self) -> Option<loom::sync::MutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }
}
