//! Keeping outbound calls within someone else's limits: `cargo run --example pacing`.

use std::{
    error::Error,
    time::{Duration, Instant},
};

use tokio::task::JoinSet;
use turnike::{Limit, Limiter, Refusal, SECOND};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    // Five calls a second, evenly spaced, and two at most under way. The rest wait in order.
    let limiter = Limiter::new([
        Limit::bucket(5, SECOND).capacity(1).queue(100),
        Limit::concurrency(2).queue(100),
    ])?;

    let (start, mut calls) = (Instant::now(), JoinSet::new());
    for call in 1..=10 {
        let limiter = limiter.clone();
        calls.spawn(async move {
            let _permit = limiter.acquire("api.example.com").await?;
            println!("call {call:2} starts at {:.1} s", start.elapsed().as_secs_f32());
            tokio::time::sleep(Duration::from_millis(300)).await; // the call itself
            Ok::<_, Refusal>(())
        });
    }
    Ok(calls.join_all().await.into_iter().collect::<Result<_, _>>()?)
}
