//! A small shop API behind Turnike: `cargo run --release --example shop`.
//!
//! The limits are in `examples/turnike.toml`, and apply as soon as the file is saved.

mod api;
mod auth;

use std::{env, error::Error, net::SocketAddr, path::Path};

use tokio::net::TcpListener;
use turnike::Turnike;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().init();

    let limits = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/turnike.toml");
    let turnike = Turnike::from_file(&limits)?.identify(auth::caller).build()?;
    turnike.watch_file(&limits)?;
    let app = api::app(&turnike)?;

    let port = env::var("PORT").map_or(Ok(8080), |port| port.parse::<u16>());
    let port = port.map_err(|error| format!("PORT is not a port number: {error}"))?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await;
    let listener = listener
        .map_err(|error| format!("cannot listen on port {port}: {error}; set PORT to another"))?;
    print_things_to_try(listener.local_addr()?);

    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}

fn print_things_to_try(address: SocketAddr) {
    let url = format!("http://{address}");
    println!(
        r#"The shop is listening on {url}

Five wrong passwords get 401, and the sixth gets 429:
  for i in 1 2 3 4 5 6; do curl -s -w ' %{{http_code}}\n' {url}/api/auth/login -H 'content-type: application/json' -d '{{"email":"ada@example.com","password":"guess"}}'; done

Each tier has its own quota, shown in the x-ratelimit headers:
  curl -i {url}/api/account
  curl -i {url}/api/account -H 'authorization: Bearer demo-plain-token'
  curl -i {url}/api/account -H 'authorization: Bearer demo-premium-token'
  curl -i {url}/api/account -H 'x-api-key: demo-api-key'

Three exports run, two wait their turn, and the sixth is refused:
  for i in 1 2 3 4 5 6; do curl -s -o /dev/null -w '%{{http_code}} after %{{time_total}}s\n' {url}/api/products/export & done; wait

Search allows 5 a second and 100 a minute; health is never limited:
  for i in 1 2 3 4 5 6; do curl -s -w ' %{{http_code}}\n' '{url}/api/search?q=tea'; done
  curl -i {url}/api/products/health

What an operator sees:
  curl {url}/metrics
"#
    );
}
