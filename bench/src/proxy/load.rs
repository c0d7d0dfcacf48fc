//! A load generator that keeps one request in flight on each of its connections or streams.

use std::{cell::RefCell, time::Duration};

use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Full};
use hyper::{
    Request,
    body::Bytes,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    runtime::{Builder, Runtime},
    time::timeout,
};
use turnike_bench::{Result, Round};

use super::{
    cells::{CLIENTS, Cell, Wire},
    clients::{Clients, HOST},
};

const LANES: usize = 64;
const STREAMS_PER_CONNECTION: usize = 16;

pub struct Load {
    lanes: Vec<Lane>,
    /// One from each client.
    requests: Vec<Request<Full<Bytes>>>,
    sent: usize,
    runtime: Runtime,
}

enum Lane {
    Connection(http1::SendRequest<Full<Bytes>>),
    Stream(http2::SendRequest<Full<Bytes>>),
}

impl Load {
    pub fn connect(port: u16, cell: &Cell, clients: &Clients) -> Result<Self> {
        let requests = (0..CLIENTS).map(|client| clients.request(cell, client));
        let mut requests = requests.collect::<Result<Vec<_>>>()?;
        fastrand::Rng::with_seed(1).shuffle(&mut requests);
        let (runtime, mut lanes) = (runtime()?, Vec::new());
        for number in 0..LANES {
            lanes.push(match lanes.last() {
                Some(Lane::Stream(sender)) if number % STREAMS_PER_CONNECTION > 0 => {
                    Lane::Stream(sender.clone())
                }
                _ => finish(&runtime, Lane::open(port, cell.wire, clients))?,
            });
        }
        Ok(Self { lanes, requests, sent: 0, runtime })
    }

    pub fn send(&mut self, count: usize) -> Result<Round> {
        let turns = RefCell::new(self.sent..self.sent + count);
        self.sent += count;
        let next = || turns.borrow_mut().next().map(|turn| self.requests[turn % CLIENTS].clone());
        let lanes = self.lanes.iter_mut().map(async |lane| {
            let mut round = Round::default();
            while let Some(request) = next() {
                match lane.exchange(request).await? {
                    200 => round.admitted += 1,
                    429 => round.refused += 1,
                    other => return Err(format!("status {other}").into()),
                }
            }
            Ok(round)
        });
        let rounds = finish(&self.runtime, try_join_all(lanes))?;
        Ok(rounds.into_iter().fold(Round::default(), Round::plus))
    }
}

/// The status that a server gives the first client.
pub fn probe(port: u16, cell: &Cell, clients: &Clients) -> Result<u16> {
    finish(&runtime()?, async {
        Lane::open(port, cell.wire, clients).await?.exchange(clients.request(cell, 0)?).await
    })
}

impl Lane {
    async fn open(port: u16, wire: Wire, clients: &Clients) -> Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.set_nodelay(true)?;
        let name = HOST.try_into()?;
        match wire {
            Wire::Plain => Self::http1(stream).await,
            Wire::Tls => Self::http1(clients.tls("http/1.1")?.connect(name, stream).await?).await,
            Wire::Http2OverTls => {
                let stream = TokioIo::new(clients.tls("h2")?.connect(name, stream).await?);
                let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
                tokio::spawn(connection);
                Ok(Self::Stream(sender))
            }
        }
    }

    async fn http1(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Self> {
        let (sender, connection) =
            http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self::Connection(sender))
    }

    /// Reads the whole response, and gives its status.
    async fn exchange(&mut self, request: Request<Full<Bytes>>) -> Result<u16> {
        let mut response = match self {
            Self::Connection(sender) => {
                sender.ready().await?;
                sender.send_request(request).await?
            }
            Self::Stream(sender) => sender.send_request(request).await?,
        };
        while response.frame().await.transpose()?.is_some() {}
        Ok(response.status().as_u16())
    }
}

fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

/// Fails if a server has stopped answering.
fn finish<T>(runtime: &Runtime, work: impl Future<Output = Result<T>>) -> Result<T> {
    runtime.block_on(async { timeout(Duration::from_secs(30), work).await? })
}
