//! A client's connection, which reports its activity and closes gently.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::OwnedSemaphorePermit,
    time::{Instant, Sleep, sleep},
};

use super::Activity;
use crate::endpoint::Stream;

/// While closing, the longest wait for more of the client's bytes, and for all of them.
const LINGER_SILENCE: Duration = Duration::from_secs(1);
const LINGER_IN_ALL: Duration = Duration::from_secs(30);

pub(super) struct Socket {
    stream: Stream,
    activity: Arc<Activity>,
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
        Self { stream, activity, is_flushing: false, linger: None, _place: place }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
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
        if written.is_ready() {
            self.activity.note_written()
        } else {
            self.activity.note_blocked()
        }
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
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
