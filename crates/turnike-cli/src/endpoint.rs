//! Connecting to another server: the upstream, a key set's host, or the admin listener.

use std::{io, path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};

use crate::{
    error::{Context, Result},
    server::{BoxError, limit_unsent},
    settings::Url,
    tls,
};

/// A connection, with or without TLS.
pub(crate) type Stream = Box<dyn Duplex>;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Http1,
    Http2,
}

pub(crate) struct Endpoint {
    pub(crate) url: Url,
    tls: Option<Secured>,
}

struct Secured {
    name: ServerName<'static>,
    http1: TlsConnector,
    http2: TlsConnector,
}

impl Endpoint {
    pub(crate) fn new(url: Url, ca_file: Option<&Path>) -> Result<Self> {
        if !url.is_https() {
            return Ok(Self { url, tls: None });
        }
        let config = tls::client(ca_file)?;
        let offering = |protocol: &[u8]| {
            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.into()];
            Arc::new(config).into()
        };
        let name =
            ServerName::try_from(url.host().to_owned()).context(|| format!("cannot use {url}"))?;
        let tls = Secured { name, http1: offering(b"http/1.1"), http2: offering(b"h2") };
        Ok(Self { url, tls: Some(tls) })
    }

    pub(crate) async fn connect(&self, protocol: Protocol) -> io::Result<Stream> {
        let stream = TcpStream::connect((self.url.host(), self.url.port())).await?;
        stream.set_nodelay(true)?;
        limit_unsent(&SockRef::from(&stream));
        let Some(Secured { name, http1, http2 }) = &self.tls else { return Ok(Box::new(stream)) };
        let connector = if protocol == Protocol::Http1 { http1 } else { http2 };
        Ok(Box::new(connector.connect(name.clone(), stream).await?))
    }

    /// One exchange on a connection of its own, for an answer of no more than `max_bytes`.
    pub(crate) async fn fetch(
        &self,
        mut request: Request<Full<Bytes>>,
        max_bytes: usize,
        patience: Duration,
    ) -> Result<Response<Bytes>, BoxError> {
        request.headers_mut().insert(header::HOST, self.url.authority().as_str().try_into()?);
        request.headers_mut().insert(header::USER_AGENT, "turnike".try_into()?);
        let exchange = async {
            let stream = TokioIo::new(self.connect(Protocol::Http1).await?);
            let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
            tokio::spawn(connection);
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, max_bytes).collect().await?.to_bytes();
            Ok(Response::from_parts(head, body))
        };
        timeout(patience, exchange).await.unwrap_or_else(|_| Err("no answer in time".into()))
    }
}
