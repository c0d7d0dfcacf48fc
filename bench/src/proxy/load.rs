//! A load generator that keeps one request in flight on each of its connections.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    time::Duration,
};

use turnike_bench::{Result, Round};

const CONNECTIONS: usize = 64;
const CLIENTS: usize = 10_000;

pub struct Load {
    connections: Vec<BufReader<TcpStream>>,
    /// One from each client, as a load balancer would forward it.
    requests: Vec<String>,
    sent: usize,
}

impl Load {
    pub fn connect(port: u16, line: &str, body_bytes: usize) -> Result<Self> {
        let rest = match body_bytes {
            0 => "\r\n".to_owned(),
            _ => format!("Content-Length: {body_bytes}\r\n\r\n{}", "x".repeat(body_bytes)),
        };
        let request = |client: usize| {
            format!(
                "{line} HTTP/1.1\r\nHost: api.test\r\nUser-Agent: turnike-bench\r\n\
                 Accept: application/json\r\nX-Forwarded-For: 198.18.{}.{}\r\n{rest}",
                client / 256,
                client % 256
            )
        };
        let mut requests: Vec<_> = (0..CLIENTS).map(request).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut requests);
        let connections = (0..CONNECTIONS).map(|_| open(port)).collect::<Result<_>>()?;
        Ok(Self { connections, requests, sent: 0 })
    }

    pub fn send(&mut self, count: usize) -> Result<Round> {
        let (mut round, mut line) = (Round::default(), String::new());
        for turn in 0..count + CONNECTIONS {
            let connection = &mut self.connections[turn % CONNECTIONS];
            if turn >= CONNECTIONS {
                match read_response(connection, &mut line)? {
                    200 => round.admitted += 1,
                    429 => round.refused += 1,
                    other => return Err(format!("status {other}").into()),
                }
            }
            if turn < count {
                connection.get_mut().write_all(self.requests[self.sent % CLIENTS].as_bytes())?;
                self.sent += 1;
            }
        }
        Ok(round)
    }
}

/// The status that a server gives one request from nobody in particular.
pub fn probe(port: u16) -> Result<u16> {
    let mut connection = open(port)?;
    connection.get_mut().write_all(b"GET / HTTP/1.1\r\nHost: api.test\r\n\r\n")?;
    read_response(&mut connection, &mut String::new())
}

fn open(port: u16) -> Result<BufReader<TcpStream>> {
    let stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;
    Ok(BufReader::with_capacity(128 * 1024, stream))
}

fn read_response(connection: &mut BufReader<TcpStream>, line: &mut String) -> Result<u16> {
    line.clear();
    connection.read_line(line)?;
    let status = line.split(' ').nth(1).ok_or("the connection closed")?.parse()?;
    let mut length = None;
    while line.len() > "\r\n".len() {
        line.clear();
        connection.read_line(line)?;
        if let Some((name, value)) = line.split_once(':')
            && name.eq_ignore_ascii_case("content-length")
        {
            length = Some(value.trim().parse()?);
        }
    }
    io::copy(&mut connection.take(length.ok_or("no content-length")?), &mut io::sink())?;
    Ok(status)
}
