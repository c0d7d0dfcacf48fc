use std::{convert::Infallible, net::SocketAddr};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    sync::mpsc,
};

use super::soon;

pub(crate) type Body = UnsyncBoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>;

pub(crate) fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(Into::into).boxed_unsync()
}

/// A body that ends when its sender is dropped.
pub(crate) fn piped() -> (mpsc::UnboundedSender<Frame<Bytes>>, Body) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    (
        sender,
        StreamBody::new(stream::poll_fn(move |cx| receiver.poll_recv(cx)).map(Ok)).boxed_unsync(),
    )
}

pub(crate) fn mebibytes(count: usize) -> Body {
    let chunk = Bytes::from(vec![b'x'; 1 << 20]);
    let frames =
        stream::repeat(chunk).take(count).map(|chunk| Ok::<_, Infallible>(Frame::data(chunk)));
    StreamBody::new(frames).map_err(Into::into).boxed_unsync()
}

pub(crate) async fn next_data(body: &mut Incoming) -> Bytes {
    soon(body.frame()).await.unwrap().unwrap().into_data().unwrap()
}

pub(crate) async fn length(mut body: Incoming) -> Result<usize, hyper::Error> {
    let mut length = 0;
    while let Some(frame) = body.frame().await {
        length += frame?.data_ref().map_or(0, Bytes::len);
    }
    Ok(length)
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
    pub(crate) trailers: HeaderMap,
}

impl Reply {
    pub(crate) async fn of(response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let body = soon(body.collect()).await.unwrap();
        let trailers = body.trailers().cloned().unwrap_or_default();
        let text = String::from_utf8(body.to_bytes().into()).unwrap();
        Self { status: head.status.as_u16(), headers: head.headers, text, trailers }
    }

    /// Empty if there is none.
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

/// One connection.
pub(crate) enum Client {
    Http1(http1::SendRequest<Body>, SocketAddr),
    Http2(http2::SendRequest<Body>),
}

impl Client {
    pub(crate) async fn http1(address: SocketAddr) -> Self {
        Self::over(connect(address).await, address, false).await
    }

    pub(crate) async fn http2(address: SocketAddr) -> Self {
        Self::over(connect(address).await, address, true).await
    }

    pub(crate) async fn both(address: SocketAddr) -> [Self; 2] {
        [Self::http1(address).await, Self::http2(address).await]
    }

    pub(crate) async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        address: SocketAddr,
        is_http2: bool,
    ) -> Self {
        if is_http2 {
            let (sender, connection) =
                http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
            tokio::spawn(connection);
            return Self::Http2(sender);
        }
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        Self::Http1(sender, address)
    }

    /// `line` is a method and a target.
    pub(crate) async fn start(
        &mut self,
        line: &str,
        headers: &[(&str, &str)],
        body: Body,
    ) -> hyper::Result<Response<Incoming>> {
        let (method, target) = line.split_once(' ').unwrap();
        let request = headers
            .iter()
            .fold(Request::builder().method(method), |it, (name, value)| it.header(*name, *value));
        match self {
            Self::Http1(sender, address) => {
                let mut request = request.uri(target).body(body).unwrap();
                request.headers_mut().entry("host").or_insert(address.to_string().parse().unwrap());
                sender.ready().await?;
                sender.send_request(request).await
            }
            Self::Http2(sender) => {
                sender
                    .send_request(
                        request.uri(format!("http://api.test{target}")).body(body).unwrap(),
                    )
                    .await
            }
        }
    }

    pub(crate) async fn send(&mut self, line: &str, headers: &[(&str, &str)], body: Body) -> Reply {
        Reply::of(soon(self.start(line, headers, body)).await.unwrap()).await
    }

    pub(crate) async fn get(&mut self, target: &str, headers: &[(&str, &str)]) -> Reply {
        self.send(&format!("GET {target}"), headers, whole("")).await
    }
}

pub(crate) async fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

#[cfg(target_os = "linux")]
pub(crate) async fn connect_from(source: [u8; 4], address: SocketAddr) -> TcpStream {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind((source, 0).into()).unwrap();
    socket.connect(address).await.unwrap()
}

pub(crate) async fn get(address: SocketAddr, target: &str, headers: &[(&str, &str)]) -> Reply {
    Client::http1(address).await.get(target, headers).await
}

/// Sends text as it is, on a new connection.
pub(crate) async fn opened_with(address: SocketAddr, text: &str) -> TcpStream {
    let mut stream = connect(address).await;
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

pub(crate) async fn read_up_to(stream: &mut TcpStream, end: &[u8]) {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end) {
        bytes.push(soon(stream.read_u8()).await.unwrap());
    }
}

/// All that arrives until the server closes.
pub(crate) async fn rest(mut stream: impl AsyncRead + Unpin) -> String {
    let mut bytes = Vec::new();
    let _ = soon(stream.read_to_end(&mut bytes)).await;
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Sends a request's lines as they are, and gives the whole response.
pub(crate) async fn raw(address: SocketAddr, lines: &str) -> String {
    rest(opened_with(address, &format!("{lines}\r\nconnection: close\r\n\r\n")).await).await
}
