//! No reply from Redis makes the store's reader or the engine panic, nor does the outage after it.

#![no_main]

#[allow(dead_code)]
#[path = "../../crates/turnike-redis/src/script/reply.rs"]
mod reply;

use std::sync::Mutex;

use libfuzzer_sys::fuzz_target;
use turnike::{
    DAY, Limit, Limiter, ManualClock, SECOND,
    store::{Adjustment, Responder, Store, StoreCharge, StoreError, StoreRequest, StoreResponse},
};

/// Gives each reply in turn, and then fails.
#[derive(Debug)]
struct Scripted(Mutex<Vec<Vec<u8>>>);

impl Store for Scripted {
    fn try_respond(&self, request: &StoreRequest) -> Option<StoreResponse> {
        let bytes = self.0.lock().unwrap().pop().unwrap_or_default();
        let statuses =
            reply::Reply::new(&bytes).and_then(|(mut reply, _)| reply.next(request, 3)?.nth(1));
        Some(statuses.ok_or_else(|| StoreError::new("garbled")))
    }

    fn submit(&self, _: StoreRequest, _: Responder) {}

    fn adjust(&self, _: StoreCharge, _: Adjustment) {}

    fn health(&self) -> Result<(), StoreError> {
        Ok(())
    }
}

fuzz_target!(|input: (u8, u8, Vec<Vec<u8>>)| {
    let (choice, magnitude, replies) = input;
    let cost = u64::MAX.checked_shr(u32::from(magnitude) % 65).unwrap_or(0);
    let (count, period) = [(1, 366 * DAY), (1_000_000_000_000, SECOND / 1000), (5, SECOND)]
        [usize::from(choice / 4) % 3];
    let limit = [Limit::fixed, Limit::sliding, Limit::bucket, |count, _| Limit::concurrency(count)]
        [usize::from(choice % 4)];
    let (clock, requests) = (ManualClock::new(), replies.len() + 2);
    let builder = Limiter::builder(limit(count, period)).clock(clock.clone()).max_keys(1);
    let limiter = builder.build_shared("fuzz", Scripted(Mutex::new(replies))).unwrap();
    for _ in 0..requests {
        clock.advance(period / 3);
        if let Ok(reservation) = pollster::block_on(limiter.try_reserve((), cost)) {
            reservation.settle(cost / 2);
        }
    }
});
