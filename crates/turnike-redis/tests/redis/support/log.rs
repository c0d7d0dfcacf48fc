//! What the stores of this process have logged.

use std::{io, sync::Once};

use parking_lot::Mutex;

static TEXT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

pub(crate) struct Log;

impl Log {
    pub(crate) fn capture() -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| tracing_subscriber::fmt().with_writer(|| Self).init());
        Self
    }

    /// The lines that name the server on this port.
    pub(crate) fn about(&self, port: u16) -> Vec<String> {
        let (text, address) =
            (String::from_utf8(TEXT.lock().clone()).unwrap(), format!("127.0.0.1:{port} "));
        text.lines().filter(|line| line.contains(&address)).map(str::to_owned).collect()
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        TEXT.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
