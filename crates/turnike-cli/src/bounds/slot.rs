//! A connection's place within the bounds, which also weighs its buffers.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, ReadBuf},
    sync::OwnedSemaphorePermit,
};

use super::Account;

/// The size that hyper's read buffer starts with. It doubles whenever a read fills it.
const SMALL_READ: usize = 8192;

/// Keep it beside the socket, for it stands for the descriptor.
#[derive(Debug)]
pub(crate) struct ConnectionSlot {
    account: Arc<Account>,
    largest_read: usize,
    largest_write: usize,
    _descriptor: OwnedSemaphorePermit,
}

impl ConnectionSlot {
    pub(super) fn new(account: Arc<Account>, descriptor: OwnedSemaphorePermit) -> Self {
        Self { account, largest_read: 0, largest_write: 0, _descriptor: descriptor }
    }

    pub(crate) fn account(&self) -> &Arc<Account> {
        &self.account
    }

    /// Reads into hyper's buffer, and lets that grow only while there is memory for it. Gives the
    /// number of bytes.
    pub(crate) fn poll_read(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<usize>> {
        let before = buffer.filled().len();
        let room = self.largest_read.max(SMALL_READ);
        if buffer.remaining() > room && self.account.is_short_of_memory() {
            let mut part = ReadBuf::new(buffer.initialize_unfilled_to(room));
            ready!(Pin::new(stream).poll_read(cx, &mut part))?;
            let count = part.filled().len();
            buffer.advance(count);
        } else {
            ready!(Pin::new(stream).poll_read(cx, buffer))?;
        }
        let count = buffer.filled().len() - before;
        self.note_read(count);
        Poll::Ready(Ok(count))
    }

    /// Notes that the read buffer holds `bytes`.
    pub(crate) fn note_read(&mut self, bytes: usize) {
        weigh(&self.account, &mut self.largest_read, bytes);
    }

    /// Notes that the write buffer holds `bytes`.
    pub(crate) fn note_write(&mut self, bytes: usize) {
        weigh(&self.account, &mut self.largest_write, bytes);
    }
}

/// hyper's buffers grow by doubling, and keep their size while the connection is idle.
fn weigh(account: &Account, largest: &mut usize, bytes: usize) {
    if bytes > *largest {
        account.grow(2 * (bytes - std::mem::replace(largest, bytes)));
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.account.vacate();
    }
}
