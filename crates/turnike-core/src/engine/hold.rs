//! The permits of a lone concurrency limit, held without a [`Grant`](super::Grant).

use std::{ptr, sync::Arc};

use super::Counter;
use crate::key::Halves;

const HANDLE_BITS: u32 = 5;

/// Makes [`Hold`]s. Each keeps the counter alive, and threads that all counted their references in
/// one place would spend most of their time passing its cache line around.
#[derive(Debug)]
pub(crate) struct Holds([Arc<Handle>; 1 << HANDLE_BITS]);

#[derive(Debug)]
#[repr(align(64))]
struct Handle(Counter);

/// Permits that their [`Permit`](crate::Permit) releases.
#[derive(Debug)]
pub(crate) struct Hold {
    handle: Arc<Handle>,
    key: Halves,
    permits: u64,
}

impl Holds {
    pub(crate) fn new(counter: &Counter) -> Self {
        Self(std::array::from_fn(|_| Arc::new(Handle(counter.clone()))))
    }

    /// Takes charge of permits that were just granted.
    #[inline(always)]
    pub(crate) fn hold(&self, key: Halves, permits: u64) -> Hold {
        thread_local!(static THREAD: u8 = const { 0 });
        let thread = THREAD.with(|local| ptr::from_ref(local).addr() as u64);
        let index = thread.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - HANDLE_BITS);
        Hold { handle: Arc::clone(&self.0[index as usize]), key, permits }
    }
}

impl Hold {
    #[inline(always)]
    pub(crate) fn release(self) {
        self.handle.release(self.key, self.permits);
    }
}

impl Handle {
    #[inline(never)]
    fn release(self: Arc<Self>, key: Halves, permits: u64) {
        self.0.release(key, permits);
    }
}
