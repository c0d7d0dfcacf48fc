//! The log, on standard error.

use std::{
    io,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing::Level;

use crate::settings::{LogFormat, LogLevel};

pub(crate) fn start(format: LogFormat, level: LogLevel) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
    };
    let log = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(level)
        .with_target(false)
        // Reporting a closed pipe to that same pipe would panic.
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}

/// Keeps an event that every request could cause to one line a second.
#[derive(Debug, Default)]
pub(crate) struct Seldom(Mutex<(Option<Instant>, u64)>);

impl Seldom {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new((None, 0)))
    }

    /// Counts the event. If it is to be logged, gives the number of times since the last line.
    pub(crate) fn count(&self) -> Option<u64> {
        let (logged, times) = &mut *self.0.lock();
        *times += 1;
        if logged.is_some_and(|then| then.elapsed() < Duration::from_secs(1)) {
            return None;
        }
        *logged = Some(Instant::now());
        Some(std::mem::take(times))
    }
}
