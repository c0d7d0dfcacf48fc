//! Keeping concurrency permits for as long as an upgraded connection, such as a WebSocket, lasts.
//!
//! Only the connection's I/O object outlives an upgrade, so the permits must travel in it. hyper
//! offers no way to wrap that object, and makes an `OnUpgrade` only for a connection of its own. So
//! it is given one: a [`HoldingIo`] simulates a handshake in memory, and then passes everything
//! through to the real upgraded connection.

use std::{
    convert::Infallible,
    future::ready,
    io,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use http::{Extensions, Response, StatusCode};
use http_body_util::Empty;
use hyper::{
    rt::{Read, ReadBufCursor, Write},
    server::conn::http1,
    service::service_fn,
    upgrade::{OnUpgrade, Upgraded},
};
use parking_lot::Mutex;

use crate::decide::Hold;

const HANDSHAKE: &[u8] = b"GET / HTTP/1.1\r\nhost: h\r\nconnection: upgrade\r\nupgrade: u\r\n\r\n";

/// The most polls for the simulated handshake. hyper needs only one, since it never waits there.
const POLLS: usize = 8;

/// If the request can be upgraded, makes its upgraded connection keep `hold`.
pub(super) fn attach(extensions: &mut Extensions, hold: Hold) {
    if let Some(upgrade) = extensions.get_mut::<OnUpgrade>()
        && let Some(holding) = with_hold(upgrade.clone(), hold)
    {
        *upgrade = holding;
    }
}

fn with_hold(real: OnUpgrade, hold: Hold) -> Option<OnUpgrade> {
    let is_open = Arc::new(AtomicBool::new(false));
    let io = HoldingIo {
        script: HANDSHAKE,
        is_open: Arc::clone(&is_open),
        state: UpgradeState::Awaited(real),
        _hold: hold,
    };
    let upgrade = Mutex::new(None);
    let switch = service_fn(|request| {
        *upgrade.lock() = Some(hyper::upgrade::on(request));
        let mut response = Response::new(Empty::<Bytes>::new());
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        ready(Ok::<_, Infallible>(response))
    });
    let mut connection = pin!(http1::Builder::new().serve_connection(io, switch).with_upgrades());
    let mut cx = Context::from_waker(Waker::noop());
    let done = (0..POLLS).find_map(|_| match connection.as_mut().poll(&mut cx) {
        Poll::Ready(result) => Some(result),
        Poll::Pending => None,
    });
    done?.ok()?;
    is_open.store(true, Relaxed);
    upgrade.lock().take()
}

struct HoldingIo {
    /// What hyper has yet to read of the handshake.
    script: &'static [u8],
    /// Whether the simulated handshake is over.
    is_open: Arc<AtomicBool>,
    state: UpgradeState,
    _hold: Hold,
}

enum UpgradeState {
    Awaited(OnUpgrade),
    Up(Upgraded),
    Failed,
}

impl HoldingIo {
    fn is_acting(&self) -> bool {
        !self.is_open.load(Relaxed)
    }

    /// The real connection, once its own upgrade is complete.
    fn poll_upgraded(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Pin<&mut Upgraded>>> {
        if let UpgradeState::Awaited(upgrade) = &mut self.state {
            self.state =
                ready!(Pin::new(upgrade).poll(cx)).map_or(UpgradeState::Failed, UpgradeState::Up);
        }
        Poll::Ready(match &mut self.state {
            UpgradeState::Up(connection) => Ok(Pin::new(connection)),
            _ => {
                Err(io::Error::new(io::ErrorKind::NotConnected, "the connection was not upgraded"))
            }
        })
    }
}

impl Read for HoldingIo {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.is_acting() {
            return ready!(self.poll_upgraded(cx))?.poll_read(cx, buffer);
        }
        let (next, rest) = self.script.split_at(self.script.len().min(buffer.remaining()));
        self.script = rest;
        buffer.put_slice(next);
        if next.is_empty() { Poll::Pending } else { Poll::Ready(Ok(())) }
    }
}

impl Write for HoldingIo {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.is_acting() {
            Poll::Ready(Ok(bytes.len()))
        } else {
            ready!(self.poll_upgraded(cx))?.poll_write(cx, bytes)
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.is_acting() {
            Poll::Ready(Ok(()))
        } else {
            ready!(self.poll_upgraded(cx))?.poll_flush(cx)
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.is_acting() {
            Poll::Ready(Ok(()))
        } else {
            ready!(self.poll_upgraded(cx))?.poll_shutdown(cx)
        }
    }
}
