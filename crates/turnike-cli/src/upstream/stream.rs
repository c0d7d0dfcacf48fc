//! An upstream stream keeps reading after a failed write, because a response may have arrived.

use std::{
    io::{self, ErrorKind, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::oneshot,
};

use crate::{bounds::ConnectionSlot, net::BoxStream};

/// A server may answer an upload early and close. hyper would report the failed write and never
/// read that answer, so this stream discards further writes and lets a read end the exchange.
pub(super) struct UpstreamStream {
    /// The socket is `None` only during `drop`.
    socket: Option<UpstreamSocket>,
    /// A write failed with this error.
    failure: Option<ErrorKind>,
    /// The socket is sent here if hyper drops the stream while its exchange holds a permit.
    handover: Option<oneshot::Sender<UpstreamSocket>>,
    /// Any read clears this flag, since it shows that the connection is alive.
    is_suspect: Option<Arc<AtomicBool>>,
}

pub(super) struct UpstreamSocket {
    pub(super) stream: BoxStream,
    pub(super) slot: ConnectionSlot,
}

impl UpstreamStream {
    pub(super) fn http1(socket: UpstreamSocket, handover: oneshot::Sender<UpstreamSocket>) -> Self {
        Self { socket: Some(socket), failure: None, handover: Some(handover), is_suspect: None }
    }

    pub(super) fn http2(socket: UpstreamSocket, is_suspect: Arc<AtomicBool>) -> Self {
        Self { socket: Some(socket), failure: None, handover: None, is_suspect: Some(is_suspect) }
    }

    fn socket(&mut self) -> io::Result<&mut UpstreamSocket> {
        self.socket.as_mut().ok_or_else(|| ErrorKind::NotConnected.into())
    }

    /// Runs `write`, or returns `fake_result` once the upstream has closed.
    fn unless_closed<T>(
        &mut self,
        fake_result: T,
        write: impl FnOnce(Pin<&mut BoxStream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};
        if self.failure.is_none() {
            match ready!(write(Pin::new(&mut self.socket()?.stream))) {
                Err(it)
                    if matches!(it.kind(), BrokenPipe | ConnectionAborted | ConnectionReset) =>
                {
                    self.failure = Some(it.kind());
                }
                result => return Poll::Ready(result),
            }
        }
        Poll::Ready(Ok(fake_result))
    }
}

impl AsyncRead for UpstreamStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let UpstreamSocket { stream, slot } = self.socket()?;
        let count = ready!(slot.poll_read(stream, cx, buffer))?;
        if let Some(is_suspect) = &self.is_suspect {
            is_suspect.store(false, Relaxed);
        }
        Poll::Ready(match self.failure {
            // The failed write consumed the reset, which must not pass for the body's end.
            Some(kind) if kind != ErrorKind::BrokenPipe && count == 0 => Err(kind.into()),
            _ => Ok(()),
        })
    }
}

impl AsyncWrite for UpstreamStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.socket()?.slot.note_write(bytes.len());
        self.unless_closed(bytes.len(), |stream| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let bytes = pieces.iter().map(|piece| piece.len()).sum();
        self.unless_closed(bytes, |stream| stream.poll_write_vectored(cx, pieces))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_closed((), |stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_closed((), |stream| stream.poll_shutdown(cx))
    }
}

impl Drop for UpstreamStream {
    fn drop(&mut self) {
        if let (Some(handover), Some(socket)) = (self.handover.take(), self.socket.take())
            && socket.slot.account().keeps_permit()
        {
            let _ = handover.send(socket);
        }
    }
}
