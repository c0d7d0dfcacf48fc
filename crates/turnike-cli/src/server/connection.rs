//! Serving one client's connection, over HTTP/1.1 or HTTP/2, with or without TLS.

use std::{convert::Infallible, io, pin::Pin, sync::Arc, time::Duration};

use http::{HeaderValue, Method, Request, StatusCode, header};
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpStream,
    sync::{OwnedSemaphorePermit, watch},
    time::Instant,
};
use tokio_rustls::TlsAcceptor;

use super::{
    Activity, BUFFER_BYTES, Handler, Phase, STREAM_WINDOW, Terms,
    activity::GRACE,
    expiry,
    response::{Streams, follow},
    socket::Socket,
};
use crate::{
    endpoint::{Protocol, Stream},
    settings::Timeouts,
};

const MAX_STREAMS: u32 = 250;

/// Room for many uploads that wait in a queue, beside the one that they wait for.
const CONNECTION_WINDOW: u32 = 32 * STREAM_WINDOW;

pub(super) async fn serve<H: Handler>(
    stream: TcpStream,
    place: OwnedSemaphorePermit,
    Terms { timeouts, max_header_bytes, tls }: Terms,
    handler: H,
    phase: watch::Receiver<Phase>,
) {
    let activity = Activity::new();
    let shared = Arc::new((handler, Arc::clone(&activity), phase.clone()));
    let mut overseer = Overseer { activity: Arc::clone(&activity), timeouts, phase };
    let Some(Ok((stream, protocol))) =
        overseer.run(Box::pin(greet(stream, tls)).as_mut(), |_| ()).await
    else {
        return;
    };

    let service = service_fn(move |request: Request<Incoming>| {
        let shared = Arc::clone(&shared);
        let busy = shared.1.begin();
        let is_head = request.method() == Method::HEAD;
        async move {
            let (handler, activity, phase) = &*shared;
            let mut response = handler.handle(request, activity).await;
            // The first look takes no lock.
            let is_last = phase.has_changed().unwrap_or(true) && *phase.borrow() == Phase::Draining;
            if is_last
                && protocol == Protocol::Http1
                && response.status() != StatusCode::SWITCHING_PROTOCOLS
            {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(follow(response, busy, protocol, is_head))
        }
    });
    let socket = TokioIo::new(Socket::new(stream, Arc::clone(&activity), place));

    if protocol == Protocol::Http2 {
        activity.note_http2();
        let connection = http2::Builder::new(Streams { patience: *timeouts.client })
            .max_header_list_size(u32::try_from(max_header_bytes).unwrap_or(u32::MAX))
            .max_concurrent_streams(MAX_STREAMS)
            .max_send_buf_size(BUFFER_BYTES)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .serve_connection(socket, service);
        let say_goodbye = |connection: Pin<&mut http2::Connection<_, _, _>>| {
            // A request may cross the GOAWAY.
            activity.note_progress();
            connection.graceful_shutdown();
        };
        overseer.run(Box::pin(connection).as_mut(), say_goodbye).await;
    } else {
        let connection = http1::Builder::new()
            // Otherwise hyper copies every body into its own buffer.
            .writev(true)
            .max_buf_size(BUFFER_BYTES.max(max_header_bytes))
            .max_header_size(max_header_bytes)
            .header_read_timeout(None)
            .serve_connection(socket, service);
        // A task of its own, so that a request does not also poll the overseer's timers.
        let mut task = tokio::spawn(connection.with_upgrades());
        // hyper's graceful shutdown would close under a request that is on its way. The next
        // response says goodbye instead.
        overseer.run(Pin::new(&mut task), |_| ()).await;
        task.abort();
    }
}

/// Makes the TLS handshake, if any, and finds out which HTTP the client speaks.
async fn greet(stream: TcpStream, tls: Option<TlsAcceptor>) -> io::Result<(Stream, Protocol)> {
    stream.set_nodelay(true)?;
    let (is_http2, stream): (_, Stream) = if let Some(tls) = tls {
        let stream = tls.accept(stream).await?;
        (stream.get_ref().1.alpn_protocol() == Some(b"h2"), Box::new(stream))
    } else {
        let mut start = [0; 4];
        stream.peek(&mut start).await?;
        (start == *b"PRI ", Box::new(stream))
    };
    Ok((stream, if is_http2 { Protocol::Http2 } else { Protocol::Http1 }))
}

/// Decides when a connection has lasted long enough.
struct Overseer {
    activity: Arc<Activity>,
    timeouts: Timeouts,
    phase: watch::Receiver<Phase>,
}

impl Overseer {
    /// Runs `work` until the client is overdue, or rests while the server is full or stopping.
    async fn run<F: Future>(
        &mut self,
        mut work: Pin<&mut F>,
        say_goodbye: impl FnOnce(Pin<&mut F>),
    ) -> Option<F::Output> {
        let Self { activity, timeouts, phase } = self;
        let shortest: Duration = (*timeouts.header).min(*timeouts.client).min(*timeouts.idle);
        while *phase.borrow() == Phase::Serving {
            tokio::select! {
                biased;
                output = &mut work => return Some(output),
                () = expiry(shortest, || activity.deadline(timeouts, false)) => break,
                changed = phase.changed() => {
                    let deadline = activity.deadline(timeouts, true);
                    if changed.is_err() || deadline.is_some_and(|it| it <= Instant::now()) {
                        break;
                    }
                }
            }
        }
        say_goodbye(work.as_mut());
        tokio::select! {
            biased;
            output = work => Some(output),
            () = expiry(shortest.min(GRACE), || activity.deadline(timeouts, true)) => None,
        }
    }
}
