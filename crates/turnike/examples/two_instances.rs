//! Two instances that share one count. Start `redis-server`, then run
//! `cargo run --example two_instances --features redis`. `REDIS_URL` names another server.

use std::{env, error::Error, net::SocketAddr};

use axum::{Router, routing::get};
use tokio::net::TcpListener;
use turnike::{Limit, MINUTE, Turnike};

/// Everything that one instance would do in a process of its own.
async fn instance(port: u16, redis_url: &str) -> Result<(), Box<dyn Error>> {
    let turnike = Turnike::builder().global(Limit::sliding(5, MINUTE)).redis(redis_url).build()?;
    let app = Router::new().route("/", get("hello\n")).layer(turnike.layer());
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    // It shows the warning if Redis is not there, in which case each instance counts alone.
    tracing_subscriber::fmt().init();
    let url = env::var("REDIS_URL").unwrap_or_else(|_| "redis://127.0.0.1:6379".into());
    println!("Five requests pass, whichever instance gets them:");
    println!("  for port in 8081 8082 8081 8082 8081 8082; do curl http://127.0.0.1:$port; done");
    tokio::try_join!(instance(8081, &url), instance(8082, &url))?;
    Ok(())
}
