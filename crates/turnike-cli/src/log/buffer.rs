//! Log lines wait here for a thread that writes them to standard error, so that a stalled reader
//! holds up no request.

use std::{
    io::{self, Write},
    mem,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

/// Lines are dropped once this much is waiting. The writer thread may hold as much again.
const MAX_BYTES: usize = 1024 * 1024;

pub(super) struct LogBuffer {
    state: Mutex<BufferState>,
    changed: Condvar,
}

struct BufferState {
    lines: Vec<u8>,
    is_writing: bool,
    dropped: u64,
}

impl LogBuffer {
    pub(super) const fn new() -> Self {
        let state = BufferState { lines: Vec::new(), is_writing: false, dropped: 0 };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    pub(super) fn dropped(&self) -> u64 {
        self.state.lock().dropped
    }

    /// Waits for lines and writes them all. Returns whether `output` accepted the last one.
    pub(super) fn write_out(&self, mut output: impl Write) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.lines.is_empty());
        let lines = mem::take(&mut state.lines);
        state.is_writing = true;
        drop(state);

        let (mut failures, mut is_open) = (0, true);
        // Lines are written one at a time, because a shared pipe keeps only short writes whole.
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            is_open = output.write_all(line).is_ok();
            failures += u64::from(!is_open);
        }
        let mut state = self.state.lock();
        state.dropped += failures;
        state.is_writing = false;
        self.changed.notify_all();
        is_open
    }

    /// Returns when every line is written, or after `max_wait`.
    pub(super) fn wait_until_empty(&self, max_wait: Duration) {
        let has_lines = |state: &mut BufferState| state.is_writing || !state.lines.is_empty();
        self.changed.wait_while_for(&mut self.state.lock(), has_lines, max_wait);
    }
}

/// Each write must be one whole line, so that lines are dropped whole.
impl Write for &LogBuffer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut state = self.state.lock();
        if state.lines.len() + line.len() > MAX_BYTES {
            state.dropped += 1;
        } else {
            state.lines.extend_from_slice(line);
            self.changed.notify_all();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_past_the_bound_are_dropped_whole_and_counted() {
        let buffer = LogBuffer::new();
        let line = "x".repeat(1023) + "\n";
        for _ in 0..1030 {
            (&buffer).write_all(line.as_bytes()).unwrap();
        }
        let mut output = Vec::new();
        assert!(buffer.write_out(&mut output));
        assert_eq!(output, line.repeat(1024).as_bytes());
        assert_eq!(buffer.dropped(), 6);
    }

    #[test]
    fn lines_that_the_output_refuses_are_counted() {
        let buffer = LogBuffer::new();
        (&buffer).write_all(b"one\ntwo\n").unwrap();
        assert!(!buffer.write_out(&mut [0; 4][..]));
        assert_eq!(buffer.dropped(), 1);
    }
}
