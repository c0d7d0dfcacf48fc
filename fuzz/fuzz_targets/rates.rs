//! Any text is a rate or an error, and a rate survives being written out and read again.

#![no_main]

use libfuzzer_sys::fuzz_target;
use turnike::{Limit, Limiter, config::describe, file::Rate};

fuzz_target!(|text: &str| {
    let Ok(rate) = text.parse::<Rate>() else { return };
    let limit = Limit::bucket(rate.count, rate.period);
    let Ok(limiter) = Limiter::new(limit.clone()) else { return };
    assert!(limiter.try_acquire_n((), rate.count).is_ok());
    let described = describe(&limit);
    let again: Rate = described.split(' ').nth(1).unwrap().parse().expect(&described);
    assert_eq!((again.count, again.period), (rate.count, rate.period), "{described}");
});
