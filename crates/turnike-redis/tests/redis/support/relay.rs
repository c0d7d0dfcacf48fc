//! A relay in front of a server, which loses replies when told to.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use turnike_redis::RedisSettings;

use super::{GENEROUS, Server, free_port};

pub(crate) struct Relay {
    port: u16,
    drops_next: Arc<AtomicBool>,
}

impl Relay {
    pub(crate) async fn to(server: &Server) -> Self {
        let relay = Self { port: free_port(), drops_next: Arc::default() };
        let listener = TcpListener::bind(("127.0.0.1", relay.port)).await.unwrap();
        let (port, drops_next) = (server.port, Arc::clone(&relay.drops_next));
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(pass(client, port, Arc::clone(&drops_next)));
            }
        });
        relay
    }

    pub(crate) fn settings(&self) -> RedisSettings {
        RedisSettings::new(format!("redis://127.0.0.1:{}", self.port)).timeout(GENEROUS)
    }

    /// Closes a connection in place of passing on the next decisions, which have been made by then.
    pub(crate) fn drop_next_reply(&self) {
        self.drops_next.store(true, SeqCst);
    }
}

async fn pass(mut client: TcpStream, port: u16, drops_next: Arc<AtomicBool>) -> io::Result<()> {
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
            if length == 0 || (has_decisions && buffer[0] == b'$' && drops_next.swap(false, SeqCst))
            {
                return Ok(());
            }
            to_client.write_all(&buffer[..length]).await?;
        }
    };
    tokio::select! {
        sent = io::copy(&mut from_client, &mut to_server) => sent.map(drop),
        passed = replies => passed,
    }
}
