use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use futures_util::StreamExt;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::BodyExt;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{handshake::derive_accept_key, protocol::Role},
};

use super::{Body, eventually, length, mebibytes, pause, piped, read_up_to, soon, whole};

/// An API that speaks HTTP/1.1 and HTTP/2. A path that it does not know describes the request.
pub(crate) struct Upstream {
    pub(crate) url: String,
    state: Arc<State>,
}

struct State {
    requests: AtomicUsize,
    connections: AtomicUsize,
    gate: Semaphore,
    document: Mutex<String>,
}

impl Upstream {
    pub(crate) async fn start() -> Self {
        Self::with_tls(None).await
    }

    pub(crate) async fn with_tls(tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!(
            "http{}://{}",
            if tls.is_some() { "s" } else { "" },
            listener.local_addr().unwrap()
        );
        let state = Arc::new(State {
            requests: 0.into(),
            connections: 0.into(),
            gate: Semaphore::new(0),
            document: Mutex::default(),
        });
        let shared = Arc::clone(&state);
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let (state, tls) = (Arc::clone(&shared), tls.clone());
                state.connections.fetch_add(1, SeqCst);
                tokio::spawn(async move {
                    let Some(tls) = tls else { return serve(stream, state).await };
                    if let Ok(stream) = tls.accept(stream).await {
                        serve(stream, state).await;
                    }
                });
            }
        });
        Self { url, state }
    }

    pub(crate) fn requests(&self) -> usize {
        self.state.requests.load(SeqCst)
    }

    pub(crate) fn connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }

    pub(crate) async fn has_seen(&self, requests: usize) {
        eventually(async || self.requests() >= requests).await;
    }

    /// Lets `count` requests for `/held` or `/events` finish.
    pub(crate) fn release(&self, count: usize) {
        self.state.gate.add_permits(count);
    }

    /// Sets what `/document` answers.
    pub(crate) fn publish(&self, document: &impl ToString) {
        *self.state.document.lock() = document.to_string();
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, state: Arc<State>) {
    let service = service_fn(move |request| {
        let state = Arc::clone(&state);
        async move { Ok::<_, Infallible>(answer(request, state).await) }
    });
    let _ = auto::Builder::new(TokioExecutor::new())
        .serve_connection_with_upgrades(TokioIo::new(stream), service)
        .await;
}

async fn answer(mut request: Request<Incoming>, state: Arc<State>) -> Response<Body> {
    state.requests.fetch_add(1, SeqCst);
    let response = Response::builder();
    let path = request.uri().path().to_owned();
    match path.as_str() {
        "/held" => {
            state.gate.acquire().await.unwrap().forget();
            response.body(whole("released"))
        }
        "/events" | "/halting" => {
            let (sender, body) = piped();
            sender.send(Frame::data("first".into())).unwrap();
            tokio::spawn(async move {
                state.gate.acquire().await.unwrap().forget();
                let _ = sender.send(Frame::data("last".into()));
            });
            response.header("content-type", if path == "/events" { "text/event-stream" } else { "text/plain" }).body(body)
        }
        // Answers at once, and ends its response with the length of the request.
        "/tally" => {
            let (sender, body) = piped();
            tokio::spawn(async move {
                let length = length(request.into_body()).await.unwrap_or(0);
                let _ = sender.send(Frame::data(length.to_string().into()));
            });
            response.body(body)
        }
        // Sends fifteen dots in a second and a half, or marks once the request has ended.
        "/ticking" => {
            let upload = tokio::spawn(length(request.into_body()));
            let (sender, body) = piped();
            tokio::spawn(async move {
                for _ in 0..15 {
                    pause(100).await;
                    let _ = sender.send(Frame::data(if upload.is_finished() { "!" } else { "." }.into()));
                }
            });
            response.body(body)
        }
        "/mirror" => response.header("trailer", "x-sum").body(request.into_body().map_err(Into::into).boxed_unsync()),
        "/gibibyte" => response.body(mebibytes(1024)),
        "/document" => response.body(whole(state.document.lock().clone())),
        "/private" => response.header("connection", "x-hop").header("x-hop", "1").header("keep-alive", "timeout=5").body(whole("")),
        "/shared" => response.header("access-control-allow-origin", "*").body(whole("")),
        "/socket" => {
            let accept = derive_accept_key(request.headers()["sec-websocket-key"].as_bytes());
            let upgrade = hyper::upgrade::on(&mut request);
            tokio::spawn(async move {
                let socket = WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await.unwrap()), Role::Server, None);
                let (to, from) = socket.await.split();
                let _ = from.forward(to).await;
            });
            let response = response.status(101).header("connection", "upgrade").header("upgrade", "websocket");
            response.header("sec-websocket-accept", accept).body(whole(""))
        }
        _ => {
            let (head, body) = request.into_parts();
            let lines = |name| Vec::from_iter(head.headers.get_all(name).iter().map(|it| it.to_str().unwrap())).join("|");
            let seen = json!({
                "method": head.method.as_str(),
                "target": head.uri.to_string(),
                "version": format!("{:?}", head.version),
                "headers": Value::from_iter(head.headers.keys().map(|name| (name.as_str(), lines(name)))),
                "length": length(body).await.ok(),
            });
            response.body(whole(seen.to_string()))
        }
    }
    .unwrap()
}

/// A server that follows a script: its nth head gets the nth text, and an empty one hangs up.
/// Gives its URL and the first line of each request.
pub(crate) async fn scripted(script: &[&'static str]) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (script, seen) = (script.to_vec(), Arc::<Mutex<Vec<String>>>::default());
    let heard = Arc::clone(&seen);
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let (script, heard) = (script.clone(), Arc::clone(&heard));
            tokio::spawn(async move {
                let mut head = Vec::new();
                while let Ok(byte) = stream.read_u8().await {
                    head.push(byte);
                    if head.ends_with(b"\r\n\r\n") {
                        let head = String::from_utf8(std::mem::take(&mut head)).unwrap();
                        heard.lock().push(head.lines().next().unwrap().to_owned());
                        let reply = script.get(heard.lock().len() - 1).copied().unwrap_or_default();
                        if reply.is_empty() || stream.write_all(reply.as_bytes()).await.is_err() {
                            return;
                        }
                    }
                }
            });
        }
    });
    (url, seen)
}

/// A port for a test to play the upstream on, and its URL.
pub(crate) async fn bare_upstream() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// The next connection, once a request's head has come on it.
pub(crate) async fn next_request(listener: &TcpListener) -> TcpStream {
    let mut stream = soon(listener.accept()).await.unwrap().0;
    read_up_to(&mut stream, b"\r\n\r\n").await;
    stream
}

/// A port of our own on which nothing listens, for as long as the socket is kept.
pub(crate) fn closed_port() -> (tokio::net::TcpSocket, std::net::SocketAddr) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}
