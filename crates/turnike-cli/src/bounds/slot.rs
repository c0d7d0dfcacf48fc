//! A slot admits one connection within the bounds, and counts the memory of its buffers.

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

/// hyper's read buffer starts at this size, and doubles whenever a read fills it.
const SMALL_READ: usize = 8192;

/// A slot stands for a file descriptor, so it must be dropped together with its socket.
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

    /// Reads into hyper's buffer, and returns the number of bytes. Reads are kept small while
    /// memory is short, so that the buffer does not grow.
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

    pub(crate) fn note_read(&mut self, bytes: usize) {
        weigh(&self.account, &mut self.largest_read, bytes);
    }

    pub(crate) fn note_write(&mut self, bytes: usize) {
        weigh(&self.account, &mut self.largest_write, bytes);
    }
}

/// Counts twice a buffer's peak, because hyper's buffers grow by doubling and never shrink.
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
