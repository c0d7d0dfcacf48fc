//! An actix-web service with limits: `cargo run --example actix --features actix`.

use std::error::Error;

use actix_web::{App, HttpServer, web};
use turnike::{Limit, MINUTE, Per, Turnike};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    // Built once, outside the closure that makes each worker's app, so that the workers share counts.
    let turnike = Turnike::builder()
        .global(Limit::sliding(100, MINUTE))
        .policy("login", Limit::fixed(5, 15 * MINUTE).per(Per::Ip))
        .route("POST /login", "login")
        .build()?;
    let app = move || {
        App::new().route("/login", web::post().to(async || "welcome")).wrap(turnike.actix())
    };

    // A client that hangs up then frees its place in a queue, and its permits, at once.
    let server = HttpServer::new(app).h1_allow_half_closed(false).bind("127.0.0.1:8080")?;
    println!("try: curl -i -X POST http://127.0.0.1:8080/login");
    Ok(server.run().await?)
}
