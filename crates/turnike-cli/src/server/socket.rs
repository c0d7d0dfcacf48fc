//! A client's connection, which reports its activity, notices a hang-up and closes gently.

use std::{
    io::{self, IoSlice},
    mem::MaybeUninit,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, BytesMut};
use smallvec::SmallVec;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::OwnedSemaphorePermit,
    time::{Instant, Sleep, sleep},
};

use super::{Activity, STREAM_WINDOW};
use crate::endpoint::Stream;

/// While closing, the longest wait for more of the client's bytes, and for all of them.
const LINGER_SILENCE: Duration = Duration::from_secs(1);
const LINGER_IN_ALL: Duration = Duration::from_secs(30);

/// The most that is read for a request that waits: as much as on an HTTP/2 stream.
const MAX_AHEAD: usize = STREAM_WINDOW as usize;

/// Up to here, copying the pieces together for one `send` costs less than a `writev`.
const MAX_GATHERED: usize = 2048;

pub(super) struct Socket {
    stream: Stream,
    activity: Arc<Activity>,
    /// What has been read and hyper has not asked for yet.
    ahead: Option<BytesMut>,
    is_flushing: bool,
    linger: Option<Linger>,
    /// Here, so that it lasts through an upgrade.
    _place: OwnedSemaphorePermit,
}

struct Linger {
    timer: Pin<Box<Sleep>>,
    end: Instant,
}

impl Socket {
    pub(super) fn new(
        stream: Stream,
        activity: Arc<Activity>,
        place: OwnedSemaphorePermit,
    ) -> Self {
        Self { stream, activity, ahead: None, is_flushing: false, linger: None, _place: place }
    }

    fn note<T>(&self, written: Poll<T>) -> Poll<T> {
        if written.is_ready() {
            self.activity.note_written()
        } else {
            self.activity.note_blocked()
        }
        written
    }

    /// Fails if the client has hung up. hyper stops reading while nobody takes a request's body,
    /// and taking it would answer `Expect: 100-continue` before the request is admitted.
    #[cold]
    fn read_ahead(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); 16 * 1024];
        while self.ahead.as_ref().is_none_or(|ahead| ahead.len() < MAX_AHEAD) {
            let mut buffer = ReadBuf::uninit(&mut space);
            if Pin::new(&mut self.stream).poll_read(cx, &mut buffer)?.is_pending() {
                break;
            }
            if buffer.filled().is_empty() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.ahead.get_or_insert_default().extend_from_slice(buffer.filled());
            // hyper may be waiting for these bytes.
            cx.waker().wake_by_ref();
        }
        Ok(())
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(ahead) = &mut self.ahead {
            let count = ahead.len().min(buffer.remaining());
            buffer.put_slice(&ahead[..count]);
            ahead.advance(count);
            self.ahead.take_if(|ahead| ahead.is_empty());
        } else {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        }
        self.activity.note_read();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.note(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let [piece] = pieces {
            return self.poll_write(cx, piece);
        }
        if pieces.iter().map(|piece| piece.len()).sum::<usize>() <= MAX_GATHERED {
            let mut gathered = SmallVec::<[u8; MAX_GATHERED]>::new();
            pieces.iter().for_each(|piece| gathered.extend_from_slice(piece));
            return self.poll_write(cx, &gathered);
        }
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, pieces);
        self.note(written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper flushes each time that it has polled the handler, even with nothing to write.
        if self.activity.is_parked() {
            self.read_ahead(cx)?;
        }
        let flushed = Pin::new(&mut self.stream).poll_flush(cx);
        // TLS holds back what the client has no room for.
        if flushed.is_pending() {
            self.activity.note_blocked();
        } else if self.is_flushing {
            self.activity.note_written();
        }
        self.is_flushing = flushed.is_pending();
        flushed
    }

    /// Closing with bytes unread resets the connection, and a client that is still sending a large
    /// request would never see its 429 or 431. So those bytes are read and dropped first.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, linger, .. } = self.get_mut();
        if linger.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(cx))?;
        }
        let Linger { timer, end } = linger.get_or_insert_with(|| Linger {
            timer: Box::pin(sleep(LINGER_SILENCE)),
            end: Instant::now() + LINGER_IN_ALL,
        });
        let mut scrap = [0; 16 * 1024];
        loop {
            let mut scrap = ReadBuf::new(&mut scrap);
            match Pin::new(&mut *stream).poll_read(cx, &mut scrap) {
                Poll::Pending => return timer.as_mut().poll(cx).map(Ok),
                Poll::Ready(Ok(())) if !scrap.filled().is_empty() && Instant::now() < *end => {
                    timer.as_mut().reset(Instant::now() + LINGER_SILENCE);
                }
                Poll::Ready(_) => return Poll::Ready(Ok(())),
            }
        }
    }
}
