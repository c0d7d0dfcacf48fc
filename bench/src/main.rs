//! Turnike beside its peers, in one run. `scripts/bench` builds and starts it.

use std::{env, process::ExitCode};

use turnike_bench::{Report, Result};

#[cfg(feature = "decide")]
mod decide;
#[cfg(feature = "layer")]
mod layer;
#[cfg(feature = "memory")]
mod memory;
#[cfg(feature = "proxy")]
mod proxy;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "replay")]
mod replay;

type Suite = fn(&mut Report) -> Result;

/// Each suite is behind the cargo feature of its name.
const SUITES: &[(&str, Suite)] = &[
    // First, since a child's peak memory counts from that of this process.
    #[cfg(feature = "replay")]
    ("replay", replay::run),
    #[cfg(feature = "decide")]
    ("decide", decide::run),
    #[cfg(feature = "layer")]
    ("layer", layer::run),
    #[cfg(feature = "memory")]
    ("memory", memory::run),
    #[cfg(feature = "proxy")]
    ("proxy", proxy::run),
    #[cfg(feature = "redis")]
    ("redis", redis::run),
];

const USAGE: &str = "usage: scripts/bench [SUITE] [--json] [--only TEXT]";

fn main() -> ExitCode {
    if let Err(error) = run() {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run() -> Result {
    let (mut suites, mut is_json, mut only) = (SUITES.to_vec(), false, String::new());
    let mut args = env::args().skip(1);
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--json" => is_json = true,
            "--only" => only = args.next().ok_or(USAGE)?,
            name => suites = vec![*SUITES.iter().find(|suite| suite.0 == name).ok_or(USAGE)?],
        }
    }
    let mut report = Report::new(is_json, only);
    suites.iter().try_for_each(|(_, suite)| suite(&mut report))?;
    report.finish()
}
