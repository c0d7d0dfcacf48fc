//! The lock of a shard.
//!
//! A lock that wakes its waiters needs an atomic exchange to unlock, which is a third of a whole
//! decision. This one unlocks with a plain store, and its waiters poll it.

use std::{hint, thread, time::Duration};

use spin::mutex::{SpinMutex, SpinMutexGuard};

/// The number of rounds of spinning. Each is twice as long as the one before, and together they
/// take a few microseconds.
const SPINS: u32 = 7;
const YIELDS: u32 = 8;
const NAP: Duration = Duration::from_micros(50);

/// The lock is aligned so that no two shards share a cache line.
#[repr(align(64))]
pub(super) struct Lock<T>(SpinMutex<T>);

impl<T> Lock<T> {
    pub(super) fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline]
    pub(super) fn lock(&self) -> SpinMutexGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.wait())
    }

    /// Spins, yields and then sleeps. Sleeping lets a holder that lost its core get it back,
    /// whatever its priority.
    #[cold]
    fn wait(&self) -> SpinMutexGuard<'_, T> {
        let mut attempt = 0_u32;
        loop {
            match attempt.checked_sub(SPINS) {
                None => (0..2 << attempt).for_each(|_| hint::spin_loop()),
                Some(..YIELDS) => thread::yield_now(),
                Some(_) => thread::sleep(NAP),
            }
            attempt = attempt.saturating_add(1);
            if !self.0.is_locked()
                && let Some(guard) = self.0.try_lock()
            {
                return guard;
            }
        }
    }
}
