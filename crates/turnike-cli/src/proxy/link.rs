//! An HTTP/1 connection to the upstream, which may still have an answer when hyper would give up.

use std::{
    io::{self, ErrorKind},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf},
    sync::oneshot,
};

use crate::endpoint::Stream;

/// A server may answer an upload early and close. hyper would report the failed write and never
/// read that answer, so here writes go on into nothing, and reading ends the exchange.
pub(super) struct Link {
    stream: Stream,
    /// How writing failed.
    failure: Option<ErrorKind>,
    remains: Option<oneshot::Sender<Stream>>,
}

/// The stream, if hyper drops it without shutting it down, as it does when a request's body fails.
pub(super) struct Remains(oneshot::Receiver<Stream>);

impl Link {
    pub(super) fn new(stream: Stream) -> (Self, Remains) {
        let (sender, receiver) = oneshot::channel();
        (Self { stream, failure: None, remains: Some(sender) }, Remains(receiver))
    }

    /// Gives `pretence` in place of the result, once the upstream has closed.
    fn unless_closed<T>(
        &mut self,
        pretence: T,
        write: impl FnOnce(Pin<&mut Stream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};
        if self.failure.is_none() {
            match ready!(write(Pin::new(&mut self.stream))) {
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

impl Remains {
    /// Returns when the upstream answers or closes. It is not told that no more will come: some
    /// servers would then close at once, and leave their handler running.
    pub(super) async fn wind_down(self) {
        if let Ok(mut stream) = self.0.await {
            let _ = stream.read_u8().await;
        }
    }
}

impl AsyncRead for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        Poll::Ready(match self.failure {
            // A reset is reported once, and the write took it. It must not pass for a body's end.
            Some(kind) if kind != ErrorKind::BrokenPipe && buffer.remaining() == room => {
                Err(kind.into())
            }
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
        self.unless_closed(bytes.len(), |stream| stream.poll_write(cx, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_closed((), |stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.remains = None;
        self.unless_closed((), |stream| stream.poll_shutdown(cx))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Some(remains) = self.remains.take() {
            let _ = remains.send(std::mem::replace(&mut self.stream, Box::new(tokio::io::empty())));
        }
    }
}
