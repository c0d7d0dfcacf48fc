//! A client at 127.0.0.2 that takes all it can. Each connection that it loses, it opens again.

use std::{io, time::Duration};

use tokio::{
    io::{AsyncWriteExt, Interest, copy, sink},
    net::{TcpSocket, TcpStream},
    runtime::Builder,
    time::{sleep, timeout},
};

/// More than the server's default `max_connections`.
const MANY: usize = 12_000;

/// The most streams that the server allows on one connection.
const STREAMS: u32 = 250;

const LONG_BODY: &str = "content-length: 900000\r\n";

static FILLING: [u8; 300_000] = [b'x'; 300_000];

#[derive(Clone, Copy, Debug)]
pub enum Attack {
    /// Sends most of the largest head that is allowed, and trickles the rest.
    SlowHeads,
    /// Trickles bodies, admitted and refused.
    SlowBodies,
    /// Asks for large responses, and never reads.
    Unread,
    /// Queues with long bodies.
    Waiters,
    /// Opens HTTP/2 streams whose bodies never come.
    OpenStreams,
    /// Gives HTTP/2 responses and refusals a window of one byte, or never reads the connection.
    UnreadStreams,
    /// Queues HTTP/2 streams with long bodies.
    WaitingStreams,
    /// Resets HTTP/2 streams as soon as it has opened them.
    ResetStreams,
    /// Opens HTTP/2 streams faster than they can be answered. Its routes have limits: on an exempt one
    /// it would slow the upstream itself, which no proxy can hide.
    StreamFlood,
    /// Hangs up at any point of a request or its response, with and without a permit.
    HangUps,
    /// Stalls in bodies on the admin listener.
    Admin,
}

/// Prints how many connections it has opened.
pub fn run(attacks: &[Attack], port: u16, admin: u16, time: Duration) -> io::Result<()> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let (opened, count) = tokio::sync::watch::channel(0_u64);
    // Together they must fit in this process's descriptors.
    let divisor = if attacks.len() > 1 { 4 } else { 1 };
    for (seed, attack) in
        (0..).zip(attacks.iter().flat_map(|&it| vec![it; it.connections() / divisor]))
    {
        let port = if matches!(attack, Attack::Admin) { admin } else { port };
        let (opened, mut random) = (opened.clone(), fastrand::Rng::with_seed(seed));
        runtime.spawn(async move {
            loop {
                sleep(attack.pause().mul_f64(random.f64())).await;
                if let Ok(mut stream) = connect(port).await {
                    opened.send_modify(|count| *count += 1);
                    let _ = attack.play(&mut stream, &mut random).await;
                }
            }
        });
    }
    runtime.block_on(async { sleep(time).await });
    println!("{}", *count.borrow());
    Ok(())
}

async fn connect(port: u16) -> io::Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    // Small buffers leave the unread bytes with the server, and a reset frees the port at once.
    socket.set_recv_buffer_size(4096)?;
    socket.set_send_buffer_size(32 * 1024)?;
    socket.set_zero_linger()?;
    socket.bind(([127, 0, 0, 2], 0).into())?;
    socket.connect(([127, 0, 0, 1], port).into()).await
}

impl Attack {
    pub const ALL: [Self; 11] = [
        Self::SlowHeads,
        Self::SlowBodies,
        Self::Unread,
        Self::Waiters,
        Self::OpenStreams,
        Self::UnreadStreams,
        Self::WaitingStreams,
        Self::ResetStreams,
        Self::StreamFlood,
        Self::HangUps,
        Self::Admin,
    ];

    fn connections(self) -> usize {
        match self {
            Self::SlowHeads | Self::SlowBodies | Self::Unread => MANY,
            Self::Waiters => MANY / 3,
            Self::OpenStreams | Self::UnreadStreams | Self::Admin => 600,
            Self::WaitingStreams | Self::HangUps => 200,
            Self::ResetStreams | Self::StreamFlood => 20,
        }
    }

    /// The longest wait before a connection is opened again.
    fn pause(self) -> Duration {
        match self {
            Self::HangUps | Self::ResetStreams | Self::StreamFlood => Duration::from_millis(100),
            _ => Duration::from_secs(4),
        }
    }

    async fn play(self, stream: &mut TcpStream, random: &mut fastrand::Rng) -> io::Result<()> {
        let mut any = |choices: &[&'static str]| choices[random.usize(..choices.len())];
        match self {
            Self::SlowHeads => {
                stream
                    .write_all(&[b"GET / HTTP/1.1\r\nx-long: ", &FILLING[..30_000]].concat())
                    .await?;
                trickle(stream).await
            }
            Self::SlowBodies => {
                stream
                    .write_all(&head(
                        "POST",
                        any(&["/open/upload", "/refused"]),
                        "content-length: 60000\r\n",
                    ))
                    .await?;
                trickle(stream).await
            }
            Self::Admin => {
                let fields = "content-type: application/json\r\ncontent-length: 60000\r\n";
                stream.write_all(&head("POST", "/api/reset", fields)).await?;
                trickle(stream).await
            }
            Self::Unread => {
                stream.write_all(&head("GET", "/open/large", "")).await?;
                wait_unread(stream).await
            }
            Self::Waiters => {
                stream
                    .write_all(&[&head("POST", "/queued", LONG_BODY), &FILLING[..]].concat())
                    .await?;
                trickle(stream).await
            }
            Self::OpenStreams => {
                let streams = each_stream(|id| headers(id, POST, "/open/upload"));
                send_and_read(stream, &[preface(65_535), streams].concat()).await
            }
            Self::UnreadStreams => {
                let path = any(&["/open/large", "/refused"]);
                let streams = each_stream(|id| headers(id, GET, path));
                if random.bool() {
                    return send_and_read(stream, &[preface(1), streams].concat()).await;
                }
                let window = frame(8, 0, 0, &(1_u32 << 30).to_be_bytes());
                stream.write_all(&[preface(1 << 30), window, streams].concat()).await?;
                wait_unread(stream).await
            }
            Self::WaitingStreams => {
                stream.write_all(&preface(65_535)).await?;
                // Thirty fit in the connection's window.
                for id in (1..60).step_by(2) {
                    let body = frame(0, 0, id, &FILLING[..16_384]).repeat(16);
                    stream.write_all(&[headers(id, POST, "/queued"), body].concat()).await?;
                }
                send_and_read(stream, &[]).await
            }
            Self::ResetStreams => {
                stream.write_all(&preface(65_535)).await?;
                let path = any(&["/open/large", "/held/large", "/refused"]);
                for id in (1..2 * STREAMS).step_by(2) {
                    stream.write_all(&headers(id, GET, path)).await?;
                    sleep(Duration::from_millis(random.u64(..10))).await;
                    stream.write_all(&frame(3, 0, id, &8_u32.to_be_bytes())).await?;
                }
                Ok(())
            }
            Self::StreamFlood => {
                let (path, window) = (any(&["/", "/refused"]), 1_u32 << 30);
                stream
                    .write_all(&[preface(window), frame(8, 0, 0, &window.to_be_bytes())].concat())
                    .await?;
                for first in (0..1 << 20).step_by(2 * STREAMS as usize) {
                    stream.write_all(&each_stream(|id| headers(first + id, GET, path))).await?;
                    let _ = timeout(Duration::from_millis(20), copy(stream, &mut sink())).await;
                }
                Ok(())
            }
            Self::HangUps => {
                let path = any(&["/open/upload", "/held/upload", "/queued", "/refused"]);
                let upload =
                    [&head("POST", path, "content-length: 100\r\n"), &FILLING[..100]].concat();
                let download = head("GET", any(&["/open/large", "/held/large", "/held/slow"]), "");
                let request = if random.bool() { upload } else { download };
                let sent = random.usize(..2 * request.len()).min(request.len());
                stream.write_all(&request[..sent]).await?;
                let stay = Duration::from_millis(random.u64(..50));
                let _ = timeout(stay, copy(stream, &mut sink())).await;
                if random.bool() { stream.shutdown().await } else { Ok(()) }
            }
        }
    }
}

/// Keeps just ahead of the pace that the server asks of a body.
async fn trickle(stream: &mut TcpStream) -> io::Result<()> {
    while timeout(Duration::from_secs(2), copy(stream, &mut sink())).await.is_err() {
        stream.write_all(&FILLING[..510]).await?;
    }
    Ok(())
}

async fn send_and_read(stream: &mut TcpStream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    copy(stream, &mut sink()).await.map(drop)
}

/// A close cannot be seen behind unread bytes, so this gives up after a while too.
async fn wait_unread(stream: &TcpStream) -> io::Result<()> {
    timeout(Duration::from_secs(10), stream.ready(Interest::ERROR)).await?.map(drop)
}

fn head(method: &str, path: &str, fields: &str) -> Vec<u8> {
    format!("{method} {path} HTTP/1.1\r\nhost: 127.0.0.1\r\n{fields}\r\n").into()
}

/// These are their entries in HPACK's static table.
const GET: u8 = 0x82;
const POST: u8 = 0x83;

/// `window` is that of each stream.
fn preface(window: u32) -> Vec<u8> {
    let settings = frame(4, 0, 0, &[&[0, 4], &window.to_be_bytes()[..]].concat());
    [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &settings, &frame(4, 1, 0, &[])].concat()
}

fn each_stream(frames: impl Fn(u32) -> Vec<u8>) -> Vec<u8> {
    (1..2 * STREAMS).step_by(2).flat_map(frames).collect()
}

/// A `POST` leaves its stream open.
fn headers(stream: u32, method: u8, path: &str) -> Vec<u8> {
    let block = [&[method, 0x86, 1, 1, b'a', 4, path.len() as u8], path.as_bytes()].concat();
    frame(1, if method == GET { 5 } else { 4 }, stream, &block)
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}
