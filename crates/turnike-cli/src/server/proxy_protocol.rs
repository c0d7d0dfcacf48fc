//! A TCP load balancer names its client in a header of HAProxy's PROXY protocol, v1 or v2.

use std::{io, net::IpAddr};

use ppp::{v1, v2};
use tokio::{io::AsyncReadExt, net::TcpStream};

use crate::log::LogThrottle;

/// Version 1 allows no longer line than this.
const MAX_V1_BYTES: usize = 107;

/// Version 2 allows 64 KiB, but balancers add no more than a few names and ids.
const MAX_V2_BYTES: usize = 4096;

static BAD_HEADERS: LogThrottle = LogThrottle::new();

#[derive(Debug, thiserror::Error)]
enum ReadError {
    /// Health checks connect and close, so this is not logged.
    #[error(transparent)]
    Closed(#[from] io::Error),
    #[error("the connection does not start with one")]
    Missing,
    #[error("it is over the limit of {0} bytes")]
    TooLong(usize),
    #[error(transparent)]
    V1(#[from] v1::BinaryParseError),
    #[error(transparent)]
    V2(#[from] v2::ParseError),
}

/// Reads exactly the header from `stream`, and returns the client's address. That is `peer` if the
/// balancer connects on its own behalf, as in a health check.
///
/// The header is required, as the protocol says. If it were optional, a client behind a balancer
/// that sends none could send its own.
pub(super) async fn read_source(stream: &mut TcpStream, peer: IpAddr) -> io::Result<IpAddr> {
    match read(stream).await {
        Ok(source) => Ok(source.unwrap_or(peer)),
        Err(ReadError::Closed(error)) => Err(error),
        Err(error) => {
            if let Some(times) = BAD_HEADERS.count() {
                tracing::error!(%peer, %error, times, "cannot read a trusted proxy's PROXY protocol header");
            }
            Err(io::ErrorKind::InvalidData.into())
        }
    }
}

async fn read(stream: &mut TcpStream) -> Result<Option<IpAddr>, ReadError> {
    let mut header = vec![0; v1::PROTOCOL_PREFIX.len()];
    stream.read_exact(&mut header).await?;
    if header == v1::PROTOCOL_PREFIX.as_bytes() {
        read_v1(stream, header).await
    } else if v2::PROTOCOL_PREFIX.starts_with(&header) {
        read_v2(stream, header).await
    } else {
        Err(ReadError::Missing)
    }
}

async fn read_v1(stream: &mut TcpStream, mut header: Vec<u8>) -> Result<Option<IpAddr>, ReadError> {
    while !header.ends_with(b"\n") {
        let mut space = [0; MAX_V1_BYTES];
        let space = &mut space[header.len()..];
        if space.is_empty() {
            return Err(ReadError::TooLong(MAX_V1_BYTES));
        }
        let seen = stream.peek(space).await?;
        let count = memchr::memchr(b'\n', &space[..seen]).map_or(seen.max(1), |end| end + 1);
        extend(stream, &mut header, count).await?;
    }
    Ok(match v1::Header::try_from(&header[..])?.addresses {
        v1::Addresses::Tcp4(addresses) => Some(addresses.source_address.into()),
        v1::Addresses::Tcp6(addresses) => Some(addresses.source_address.into()),
        v1::Addresses::Unknown => None,
    })
}

async fn read_v2(stream: &mut TcpStream, mut header: Vec<u8>) -> Result<Option<IpAddr>, ReadError> {
    const FIXED_BYTES: usize = 16;
    let rest = FIXED_BYTES - header.len();
    extend(stream, &mut header, rest).await?;
    if let Err(v2::ParseError::Partial(_, length)) = v2::Header::try_from(&header[..]) {
        if FIXED_BYTES + length > MAX_V2_BYTES {
            return Err(ReadError::TooLong(MAX_V2_BYTES));
        }
        extend(stream, &mut header, length).await?;
    }
    let header = v2::Header::try_from(&header[..])?;
    Ok(match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(addresses)) => {
            Some(addresses.source_address.into())
        }
        (v2::Command::Proxy, v2::Addresses::IPv6(addresses)) => {
            Some(addresses.source_address.into())
        }
        _ => None,
    })
}

async fn extend(stream: &mut TcpStream, header: &mut Vec<u8>, count: usize) -> io::Result<()> {
    let start = header.len();
    header.resize(start + count, 0);
    stream.read_exact(&mut header[start..]).await.map(drop)
}
