//! A connection to the upstream, which may still have an answer when hyper would give up.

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

use crate::{bounds::Place, net::Stream};

/// A server may answer an upload early and close. hyper would report the failed write and never
/// read that answer, so here writes go on into nothing, and reading ends the exchange.
pub(super) struct Link {
    /// Until the link is dropped.
    wire: Option<Wire>,
    /// How writing failed.
    failure: Option<ErrorKind>,
    /// Gets the wire if hyper gives it up while a permit depends on it.
    heir: Option<oneshot::Sender<Wire>>,
    /// Cleared by whatever arrives.
    is_suspect: Option<Arc<AtomicBool>>,
}

pub(super) struct Wire {
    pub(super) stream: Stream,
    pub(super) place: Place,
}

impl Link {
    pub(super) fn http1(wire: Wire, heir: oneshot::Sender<Wire>) -> Self {
        Self { wire: Some(wire), failure: None, heir: Some(heir), is_suspect: None }
    }

    pub(super) fn http2(wire: Wire, is_suspect: Arc<AtomicBool>) -> Self {
        Self { wire: Some(wire), failure: None, heir: None, is_suspect: Some(is_suspect) }
    }

    fn wire(&mut self) -> io::Result<&mut Wire> {
        self.wire.as_mut().ok_or_else(|| ErrorKind::NotConnected.into())
    }

    /// Gives `pretence` in place of the result, once the upstream has closed.
    fn unless_closed<T>(
        &mut self,
        pretence: T,
        write: impl FnOnce(Pin<&mut Stream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};
        if self.failure.is_none() {
            match ready!(write(Pin::new(&mut self.wire()?.stream))) {
                Err(it)
                    if matches!(it.kind(), BrokenPipe | ConnectionAborted | ConnectionReset) =>
                {
                    self.failure = Some(it.kind());
                }
                result => return Poll::Ready(result),
            }
        }
        Poll::Ready(Ok(pretence))
    }
}

impl AsyncRead for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Wire { stream, place } = self.wire()?;
        let count = ready!(place.poll_read(stream, cx, buffer))?;
        if let Some(is_suspect) = &self.is_suspect {
            is_suspect.store(false, Relaxed);
        }
        Poll::Ready(match self.failure {
            // A reset is reported once, and the write took it. It must not pass for a body's end.
            Some(kind) if kind != ErrorKind::BrokenPipe && count == 0 => Err(kind.into()),
            _ => Ok(()),
        })
    }
}

impl AsyncWrite for Link {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.wire()?.place.note_write(bytes.len());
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

impl Drop for Link {
    fn drop(&mut self) {
        if let (Some(heir), Some(wire)) = (self.heir.take(), self.wire.take())
            && wire.place.holding().keeps_permit()
        {
            let _ = heir.send(wire);
        }
    }
}
