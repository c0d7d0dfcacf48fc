//! The `turnike` binary: rate limits in front of an API in any language.

mod error;
mod pages;
mod replay;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::error::Result;

/// Exact rate limits in front of an API in any language.
#[derive(Debug, Parser)]
#[command(name = "turnike", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Show what the limits would have done to the traffic in access logs
    Replay(replay::Args),
    /// Print a completion script for your shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    // clap reports wrong usage itself, with status 2.
    match run(&Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => error.report(),
    }
}

fn run(command: &Command) -> Result {
    match command {
        Command::Replay(args) => replay::run(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "turnike", &mut script);
            terminal::print(&String::from_utf8_lossy(&script))
        }
    }
}
