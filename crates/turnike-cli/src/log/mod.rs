//! The log goes to standard error without ever blocking a request.

mod buffer;

use std::{
    io, thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing::Level;

use self::buffer::LogBuffer;
use crate::settings::{LogFormat, LogLevel};

/// An exiting process waits this long for its last log lines to be read.
pub(crate) const LAST_LINES: Duration = Duration::from_millis(250);

static BUFFER: LogBuffer = LogBuffer::new();

/// Dropping the guard waits for the last lines to be written.
#[must_use]
pub(crate) struct LogGuard(());

impl Drop for LogGuard {
    fn drop(&mut self) {
        BUFFER.wait_until_empty(LAST_LINES);
    }
}

pub(crate) fn start(format: LogFormat, level: LogLevel) -> io::Result<LogGuard> {
    thread::Builder::new().name("log".into()).spawn(write_for_ever)?;
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
    };
    let log = tracing_subscriber::fmt()
        .with_writer(|| &BUFFER)
        .with_max_level(level)
        .with_target(false)
        // The subscriber's own errors would go straight to standard error, which may block.
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    Ok(LogGuard(()))
}

pub(crate) fn dropped_lines() -> u64 {
    BUFFER.dropped()
}

fn write_for_ever() {
    let mut reported = 0;
    loop {
        // Drops are not reported to a closed output, which would drop the report and cause another.
        let is_open = BUFFER.write_out(io::stderr());
        let dropped = BUFFER.dropped();
        if is_open && dropped > reported {
            let lines = dropped - std::mem::replace(&mut reported, dropped);
            tracing::error!(lines, "dropped log lines: their reader did not keep up");
        }
    }
}

/// A throttle logs an event at most once a second, for events that every request could cause.
#[derive(Debug, Default)]
pub(crate) struct LogThrottle(Mutex<(Option<Instant>, u64)>);

impl LogThrottle {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new((None, 0)))
    }

    /// Counts the event. If a line is due, returns the number of events since the last line.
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
