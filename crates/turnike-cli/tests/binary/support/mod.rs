mod client;
mod frames;
mod process;
mod upstream;

use std::time::Duration;

pub(crate) use self::{client::*, frames::*, process::*, upstream::*};

/// Longer than anything that a test waits for takes on a loaded machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) const ROOMY: &str = "[policies]\nglobal = { fixed = \"1000000/1h\" }\n";
pub(crate) const ONE_AN_HOUR: &str = "[policies]\nglobal = { fixed = \"1/1h\" }\n";
pub(crate) const ONE_AT_ONCE: &str = "[policies]\nglobal = { concurrency = 1 }\n";
pub(crate) const TRUSTING: &str = "[clients]\ntrusted_proxies = [\"127.0.0.1\"]\n";

pub(crate) const GRPC: [(&str, &str); 2] =
    [("content-type", "application/grpc"), ("te", "trailers")];

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it never happened")
}

pub(crate) async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    soon(async {
        while !condition().await {
            pause(20).await;
        }
    })
    .await;
}

pub(crate) async fn pause(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
