//! An endpoint connects to another server: the upstream, a JWKS host or the admin listener.

use std::{
    io,
    net::{SocketAddr, ToSocketAddrs},
    path::Path,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::TcpStream,
    sync::Semaphore,
    task::spawn_blocking,
    time::{Instant, timeout},
};
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};

use super::{BoxStream, HttpVersion, limit_unsent, tls};
use crate::{
    error::{BoxError, Result, ResultExt},
    settings::HttpUrl,
};

/// Name lookups are limited, because each takes a thread and descriptors and cannot be cancelled.
static LOOKUPS: Semaphore = Semaphore::const_new(32);

/// A host that has vanished is detected after this long.
const LOST: Duration = Duration::from_secs(20);

pub(crate) struct Endpoint {
    pub(crate) url: HttpUrl,
    tls: Option<TlsClient>,
    /// The address that last accepted a connection is tried first.
    last_good: Mutex<Option<SocketAddr>>,
}

struct TlsClient {
    name: ServerName<'static>,
    http1: TlsConnector,
    http2: TlsConnector,
}

impl Endpoint {
    pub(crate) fn new(url: HttpUrl, ca_file: Option<&Path>) -> Result<Self> {
        if !url.is_https() {
            return Ok(Self { url, tls: None, last_good: Mutex::default() });
        }
        let config = tls::client(ca_file)?;
        let offering = |protocol: &[u8]| {
            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.into()];
            Arc::new(config).into()
        };
        let name =
            ServerName::try_from(url.host().to_owned()).context(|| format!("cannot use {url}"))?;
        let tls = TlsClient { name, http1: offering(b"http/1.1"), http2: offering(b"h2") };
        Ok(Self { url, tls: Some(tls), last_good: Mutex::default() })
    }

    /// Connects, dividing `max_wait` among the host's addresses. The caller enforces the total.
    pub(crate) async fn connect(
        &self,
        protocol: HttpVersion,
        max_wait: Duration,
    ) -> io::Result<BoxStream> {
        let stream = self.dial(Instant::now() + max_wait).await?;
        stream.set_nodelay(true)?;
        limit_unsent(&SockRef::from(&stream));
        watch_for_loss(&SockRef::from(&stream), protocol)?;
        let Some(TlsClient { name, http1, http2 }) = &self.tls else { return Ok(Box::new(stream)) };
        let connector = if protocol == HttpVersion::Http1 { http1 } else { http2 };
        Ok(Box::new(connector.connect(name.clone(), stream).await?))
    }

    /// Tries each address in turn, so that a silent one does not use up all of the time.
    async fn dial(&self, deadline: Instant) -> io::Result<TcpStream> {
        let mut addresses = self.addresses().await?;
        let last_good = *self.last_good.lock();
        addresses.sort_by_key(|&address| Some(address) != last_good);
        let mut failure = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
        for (tried, &address) in addresses.iter().enumerate() {
            let share = (deadline - Instant::now()) / (addresses.len() - tried) as u32;
            match timeout(share, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => {
                    *self.last_good.lock() = Some(address);
                    return Ok(stream);
                }
                Ok(Err(error)) => failure = error,
                Err(elapsed) => failure = elapsed.into(),
            }
        }
        Err(failure)
    }

    async fn addresses(&self) -> io::Result<Vec<SocketAddr>> {
        let (host, port) = (self.url.host(), self.url.port());
        if let Ok(address) = host.parse() {
            return Ok(vec![SocketAddr::new(address, port)]);
        }
        let (host, turn) = (host.to_owned(), LOOKUPS.acquire().await);
        let look_up = move || {
            let _turn = turn;
            (host, port).to_socket_addrs().map(Vec::from_iter)
        };
        spawn_blocking(look_up).await?
    }

    /// Sends one request on a new connection, and reads a response body of at most `max_bytes`.
    pub(crate) async fn fetch(
        &self,
        mut request: Request<Full<Bytes>>,
        max_bytes: usize,
        max_wait: Duration,
    ) -> Result<Response<Bytes>, BoxError> {
        request.headers_mut().insert(header::HOST, self.url.authority().as_str().try_into()?);
        request.headers_mut().insert(header::USER_AGENT, "turnike".try_into()?);
        let exchange = async {
            let stream = TokioIo::new(self.connect(HttpVersion::Http1, max_wait).await?);
            let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
            tokio::spawn(connection);
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, max_bytes).collect().await?.to_bytes();
            Ok(Response::from_parts(head, body))
        };
        timeout(max_wait, exchange).await.unwrap_or_else(|_| Err("no answer in time".into()))
    }
}

/// Has the kernel detect a host that vanished without closing its connections. HTTP/2 pings cannot
/// do this, because gRPC servers disconnect clients that ping so often.
fn watch_for_loss(socket: &SockRef<'_>, protocol: HttpVersion) -> io::Result<()> {
    let probes = TcpKeepalive::new().with_time(LOST / 2).with_interval(LOST / 10).with_retries(5);
    socket.set_tcp_keepalive(&probes)?;
    // TCP keepalive pauses while data is unacknowledged. The user timeout covers that case, but on
    // HTTP/1 it would also end an upload that the server is slow to read.
    if protocol == HttpVersion::Http2 {
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(Some(LOST))?;
    }
    Ok(())
}
