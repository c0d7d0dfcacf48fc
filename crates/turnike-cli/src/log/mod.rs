//! The log, on standard error.

mod buffer;

use std::{
    io, thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing::Level;

use self::buffer::LogBuffer;
use crate::settings::{LogFormat, LogLevel};

/// How long a process that is ending waits for the log's reader.
pub(crate) const LAST_LINES: Duration = Duration::from_millis(250);

static BUFFER: LogBuffer = LogBuffer::new();

/// Writes out the last lines when it is dropped.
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
        // These would go straight to standard error, which may block.
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    Ok(LogGuard(()))
}

/// How many lines the log's reader has missed.
pub(crate) fn dropped_lines() -> u64 {
    BUFFER.dropped()
}

fn write_for_ever() {
    let mut reported = 0;
    loop {
        // A closed output would drop the report too, and so cause another.
        let is_open = BUFFER.write_out(io::stderr());
        let dropped = BUFFER.dropped();
        if is_open && dropped > reported {
            let lines = dropped - std::mem::replace(&mut reported, dropped);
            tracing::error!(lines, "dropped log lines: their reader did not keep up");
        }
    }
}

/// Keeps an event that every request could cause to one line a second.
#[derive(Debug, Default)]
pub(crate) struct LogThrottle(Mutex<(Option<Instant>, u64)>);

impl LogThrottle {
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
