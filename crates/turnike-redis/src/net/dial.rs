//! Opens one connection on the calling runtime. Nothing here uses a timer, because a caller's
//! runtime may have none.

use std::{io, net::SocketAddr};

use futures_util::future::{BoxFuture, select_ok};
use redis::{AsyncConnectionConfig, RedisConnectionInfo, aio::MultiplexedConnection};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, lookup_host},
};

use super::{
    fault::{Fault, FaultKind},
    login::log_in,
};
use crate::settings::{RedisSettings, ServerAddress, SettingsError};

/// A connection, and the future that does its I/O until it closes.
pub(crate) type Dialled = (MultiplexedConnection, BoxFuture<'static, ()>);

pub(super) struct Dialer {
    #[cfg(feature = "tls")]
    tls: Option<super::tls::Tls>,
}

impl Dialer {
    #[cfg(feature = "tls")]
    pub(super) fn new(settings: &RedisSettings, is_tls: bool) -> Result<Self, SettingsError> {
        Ok(Self { tls: is_tls.then(|| super::tls::Tls::new(settings)).transpose()? })
    }

    #[cfg(not(feature = "tls"))]
    pub(super) fn new(_: &RedisSettings, is_tls: bool) -> Result<Self, SettingsError> {
        let problem = "rediss:// needs the `tls` feature of turnike-redis";
        if is_tls { Err(crate::settings::invalid("url", problem)) } else { Ok(Self {}) }
    }

    /// Connects to one of `peers` and logs in. Only the peer that answered is left in `peers`.
    pub(super) async fn dial(
        &self,
        address: &ServerAddress,
        login: &RedisConnectionInfo,
        peers: &mut Vec<SocketAddr>,
    ) -> Result<Dialled, Fault> {
        match address {
            ServerAddress::Tcp(_host, _) => {
                let stream = connect(peers).await.map_err(unreachable(address))?;
                #[cfg(feature = "tls")]
                if let Some(tls) = &self.tls {
                    let stream = tls.secure(address, _host, stream).await?;
                    return self.open(address, login, stream).await;
                }
                self.open(address, login, stream).await
            }
            #[cfg(unix)]
            ServerAddress::Unix(path) => {
                let stream =
                    tokio::net::UnixStream::connect(path).await.map_err(unreachable(address))?;
                self.open(address, login, stream).await
            }
            #[cfg(not(unix))]
            ServerAddress::Unix(_) => Err(unreachable(address)(io::ErrorKind::Unsupported.into())),
        }
    }

    async fn open(
        &self,
        address: &ServerAddress,
        login: &RedisConnectionInfo,
        mut stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<Dialled, Fault> {
        log_in(&mut stream, login, address, |error| self.hung_up(address, &error)).await?;
        let no_greeting = RedisConnectionInfo::default().set_skip_set_lib_name();
        let config =
            AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
        let (connection, io) = MultiplexedConnection::new_with_config(&no_greeting, stream, config)
            .await
            .map_err(|error| Fault::of(&error, address, false))?;
        Ok((connection, Box::pin(io)))
    }

    /// Names the likely cause when a server hangs up on a new connection.
    fn hung_up(&self, address: &ServerAddress, error: &io::Error) -> Fault {
        let what = format!("closed the connection ({error})");
        let closed = |hint| Fault::new(FaultKind::Broken, address, format!("{what}; {hint}"));
        #[cfg(feature = "tls")]
        if self.tls.is_some() {
            // Under TLS 1.3 a server judges the client's certificate after the handshake.
            return super::tls::refusal(address, error)
                .unwrap_or_else(|| closed("it may want a client certificate"));
        }
        closed("if it wants TLS, use rediss://")
    }
}

pub(super) async fn resolve(address: &ServerAddress) -> Result<Vec<SocketAddr>, Fault> {
    let ServerAddress::Tcp(host, port) = address else { return Ok(Vec::new()) };
    Ok(lookup_host((host.as_str(), *port)).await.map_err(unreachable(address))?.collect())
}

/// Tries all peers at once, so that a silent one does not hold up the others.
async fn connect(peers: &mut Vec<SocketAddr>) -> io::Result<TcpStream> {
    if peers.is_empty() {
        return Err(io::ErrorKind::AddrNotAvailable.into());
    }
    let (stream, _) =
        select_ok(peers.drain(..).map(|peer| Box::pin(TcpStream::connect(peer)))).await?;
    stream.set_nodelay(true)?;
    peers.push(stream.peer_addr()?);
    Ok(stream)
}

fn unreachable(address: &ServerAddress) -> impl Fn(io::Error) -> Fault {
    |error| Fault::new(FaultKind::Broken, address, format_args!("cannot be reached ({error})"))
}
