//! A client's socket reports its activity, detects a hang-up, and lingers when it closes.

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
    time::{Instant, Sleep, sleep},
};

use super::{ConnectionConfig, activity::ClientActivity, oversized, pacer::Pacer, streams};
use crate::{
    bounds::{Allocation, ConnectionSlot, weights},
    net::{BoxStream, HttpVersion, STREAM_WINDOW},
};

/// A closing socket waits this long for more of the client's bytes, and this long in total.
const LINGER_SILENCE: Duration = Duration::from_secs(1);
const LINGER_IN_ALL: Duration = Duration::from_secs(30);

/// Each byte extends the wait by this much, so that a client cannot stay by trickling bytes.
const LINGER_PER_BYTE: Duration = Duration::from_millis(1);

/// A waiting request is read ahead at most this far, which matches an HTTP/2 stream's window.
const MAX_AHEAD: usize = STREAM_WINDOW as usize;

/// Up to this size, copying the slices together for one `send` costs less than a `writev`.
const MAX_GATHERED: usize = 2048;

pub(super) struct Socket {
    stream: BoxStream,
    activity: Arc<ClientActivity>,
    protocol: HttpVersion,
    pub(super) pacer: Option<Pacer>,
    is_tls: bool,
    max_header_bytes: usize,
    /// These bytes have been read, but hyper has not asked for them yet.
    ahead: Option<(BytesMut, Allocation)>,
    /// This counts the bytes that wait to be written while the client is not reading.
    blocked: Option<Allocation>,
    is_flushing: bool,
    linger: Option<Linger>,
    /// The socket owns the slot, so that the slot lasts through an upgrade.
    slot: ConnectionSlot,
}

struct Linger {
    timer: Pin<Box<Sleep>>,
    end: Instant,
}

impl Socket {
    pub(super) fn new(
        stream: BoxStream,
        protocol: HttpVersion,
        config: &ConnectionConfig,
        activity: Arc<ClientActivity>,
        slot: ConnectionSlot,
    ) -> Self {
        Self {
            stream,
            activity,
            protocol,
            pacer: None,
            is_tls: config.tls.is_some(),
            max_header_bytes: config.max_header_bytes,
            ahead: None,
            blocked: None,
            is_flushing: false,
            linger: None,
            slot,
        }
    }

    /// Records whether a write of `bytes` went through or blocked.
    fn note<T>(&mut self, written: Poll<T>, bytes: usize, cx: &Context<'_>) -> Poll<T> {
        if written.is_ready() {
            self.activity.note_written();
            if self.blocked.take().is_some() {
                // `TrackedBody` is pending while writes are blocked, so wake it.
                cx.waker().wake_by_ref();
            }
        } else if self.blocked.is_none() {
            self.activity.note_blocked();
            let encrypted = if self.is_tls { weights::TLS_BUFFER } else { 0 };
            self.blocked = Some(self.slot.account().allocate(2 * bytes + encrypted));
        }
        written
    }

    /// Reads into `ahead`, and fails if the client has hung up. Reading the body through hyper
    /// would answer `Expect: 100-continue` before the request is admitted.
    #[cold]
    fn read_ahead(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); 16 * 1024];
        let account = self.slot.account();
        let most = if account.is_short_of_memory() { space.len() } else { MAX_AHEAD };
        while self.ahead.as_ref().is_none_or(|(ahead, _)| ahead.len() + space.len() <= most) {
            let mut buffer = ReadBuf::uninit(&mut space);
            if Pin::new(&mut self.stream).poll_read(cx, &mut buffer)?.is_pending() {
                break;
            }
            if buffer.filled().is_empty() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let (ahead, allocation) =
                self.ahead.get_or_insert_with(|| (BytesMut::new(), account.allocate(0)));
            ahead.extend_from_slice(buffer.filled());
            allocation.set(ahead.capacity());
            self.activity.hang_up.note_read_ahead();
            // hyper may be waiting for these bytes.
            cx.waker().wake_by_ref();
        }
        Ok(())
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, activity, protocol, pacer, max_header_bytes, ahead, slot, .. } =
            self.get_mut();
        if *protocol == HttpVersion::Http2 {
            ready!(pacer.as_mut().map_or(Poll::Ready(()), |pacer| pacer.poll_turn(cx)));
            ready!(streams::poll_room(cx));
        }
        let read = match ahead {
            Some((bytes, _)) => slot.poll_read(&mut &bytes[..], cx, buffer),
            None => slot.poll_read(stream, cx, buffer),
        };
        let Poll::Ready(mut count) = read? else {
            pacer.iter_mut().for_each(Pacer::note_pause);
            return Poll::Pending;
        };
        if let Some(pacer) = pacer {
            let start = buffer.filled().len() - count;
            let taken = pacer.take(&buffer.filled()[start..]);
            if ahead.is_none() && taken.bytes < count {
                // Keep the whole read, as the part that was taken is dropped below.
                *ahead = Some((buffer.filled()[start..].into(), slot.account().allocate(count)));
            }
            buffer.set_filled(start + taken.bytes);
            count = taken.bytes;
            if taken.fragments > 0 {
                activity.fragments.change(slot.account(), |it| it.unread += taken.fragments);
            }
        }
        ahead.iter_mut().for_each(|(bytes, _)| bytes.advance(count));
        ahead.take_if(|(bytes, _)| bytes.is_empty());
        // While a head is incomplete, hyper keeps all of it and makes room for twice as much again.
        slot.note_read(2 * activity.note_read(count).min(*max_header_bytes));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if oversized::is_refusal(bytes) && self.activity.is_reading_head() {
            let explained = oversized::explain(bytes, self.max_header_bytes);
            return Pin::new(&mut self.stream).poll_write(cx, &explained).map_ok(|_| bytes.len());
        }
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.note(written, bytes.len(), cx)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let [piece] = pieces {
            return self.poll_write(cx, piece);
        }
        let bytes = pieces.iter().map(|piece| piece.len()).sum();
        if bytes <= MAX_GATHERED {
            let mut gathered = SmallVec::<[u8; MAX_GATHERED]>::new();
            pieces.iter().for_each(|piece| gathered.extend_from_slice(piece));
            return self.poll_write(cx, &gathered);
        }
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, pieces);
        self.note(written, bytes, cx)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper flushes after every poll of the handler, so this runs while a request waits.
        if self.activity.hang_up.should_read_ahead() {
            self.read_ahead(cx)?;
        }
        let flushed = Pin::new(&mut self.stream).poll_flush(cx);
        // TLS buffers what the client has no room for, so a blocked flush is a blocked write.
        let was_flushing = std::mem::replace(&mut self.is_flushing, flushed.is_pending());
        if was_flushing || flushed.is_pending() { self.note(flushed, 0, cx) } else { flushed }
    }

    /// Reads and drops the client's remaining bytes. Closing with bytes unread resets the
    /// connection, and a client that is still sending would never see its 429 or 431.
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
                    let earned = timer.deadline() + LINGER_PER_BYTE * scrap.filled().len() as u32;
                    timer.as_mut().reset(earned.min(Instant::now() + LINGER_SILENCE));
                }
                Poll::Ready(_) => return Poll::Ready(Ok(())),
            }
        }
    }
}
