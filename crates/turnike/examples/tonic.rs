//! A gRPC service with limits, and a client that runs into them:
//! `cargo run --example tonic --features tonic`.

use std::error::Error;

use tonic::transport::{Endpoint, Server, server::TcpIncoming};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use turnike::{Limit, MINUTE, Turnike};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let turnike = Turnike::builder()
        .policy("checks", Limit::sliding(3, MINUTE))
        .route("POST /grpc.health.v1.Health/Check", "checks")
        .build()?;

    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
    let url = format!("http://{}", incoming.local_addr()?);
    let (_, service) = tonic_health::server::health_reporter();
    tokio::spawn(
        Server::builder().layer(turnike.layer()).add_service(service).serve_with_incoming(incoming),
    );

    let mut client = HealthClient::new(Endpoint::from_shared(url)?.connect().await?);
    for call in 1..=4 {
        match client.check(HealthCheckRequest::default()).await {
            Ok(_) => println!("call {call}: ok"),
            Err(status) => println!("call {call}: {:?}: {}", status.code(), status.message()),
        }
    }
    Ok(())
}
