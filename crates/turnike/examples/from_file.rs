//! The smallest service that takes its limits from a file, follows changes to it, and serves its
//! metrics: `cargo run --example from_file -- examples/turnike.toml 127.0.0.1:3000`.

use std::{env, error::Error, net::SocketAddr};

use axum::{Router, routing::get};
use tokio::net::TcpListener;
use turnike::Turnike;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let path = env::args().nth(1).unwrap_or_else(|| "turnike.toml".to_owned());
    let address = env::args().nth(2).unwrap_or_else(|| "127.0.0.1:3000".to_owned());

    let turnike = Turnike::from_file(&path)?.build()?;
    turnike.watch_file(&path)?;
    let app = Router::new()
        .fallback("hello\n")
        .layer(turnike.layer())
        // Added after the layer, so scrapes are not limited. In production, give it a private port.
        .route("/metrics", get(async move || turnike.metrics_response()));

    let listener = TcpListener::bind(address).await?;
    println!("http://{}", listener.local_addr()?);
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}
