//! A relay in front of a server, which loses or delays replies when told to.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use turnike_redis::RedisSettings;

use super::{GENEROUS, Server, free_port};

pub(crate) struct Relay {
    pub(crate) port: u16,
    faults: Arc<Faults>,
}

#[derive(Default)]
struct Faults {
    drops_next: AtomicBool,
    delay_millis: AtomicU64,
}

impl Relay {
    pub(crate) async fn to(server: &Server) -> Self {
        let relay = Self { port: free_port(), faults: Arc::default() };
        let listener = TcpListener::bind(("127.0.0.1", relay.port)).await.unwrap();
        let (port, faults) = (server.port, Arc::clone(&relay.faults));
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(pass(client, port, Arc::clone(&faults)));
            }
        });
        relay
    }

    pub(crate) fn settings(&self) -> RedisSettings {
        RedisSettings::new(format!("redis://127.0.0.1:{}", self.port)).timeout(GENEROUS)
    }

    /// Closes a connection in place of passing on the next decisions, which have been made by then.
    pub(crate) fn drop_next_reply(&self) {
        self.faults.drops_next.store(true, SeqCst);
    }

    pub(crate) fn delay_replies(&self, delay: Duration) {
        self.faults.delay_millis.store(delay.as_millis() as u64, SeqCst);
    }
}

async fn pass(mut client: TcpStream, port: u16, faults: Arc<Faults>) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let replies = async {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = from_server.read(&mut buffer).await?;
            // Shorter replies are for probes and heartbeats.
            let has_decisions =
                length > 56 && !buffer[..length].windows(6).any(|word| word == b"Memory");
            if length == 0
                || (has_decisions && buffer[0] == b'$' && faults.drops_next.swap(false, SeqCst))
            {
                return Ok(());
            }
            if let millis @ 1.. = faults.delay_millis.load(SeqCst) {
                tokio::time::sleep(Duration::from_millis(millis)).await;
            }
            to_client.write_all(&buffer[..length]).await?;
        }
    };
    tokio::select! {
        sent = io::copy(&mut from_client, &mut to_server) => sent.map(drop),
        passed = replies => passed,
    }
}
