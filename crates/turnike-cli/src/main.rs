//! The `turnike` binary puts rate limits in front of an API in any language.

// Errors, terminal output and the header names in the rules are needed everywhere.
mod error;
mod named_headers;
mod terminal;

// The `[serve]` settings and the two web pages are plain data.
mod pages;
mod settings;

// The log, HTTP messages and network connections are the parts that servers are built from.
mod log;
mod messages;
mod net;

// The bounds share connections and memory among clients, and `identity` verifies callers.
mod bounds;
mod identity;

// The HTTP server accepts connections, and hands each request to a `Handler`.
mod server;

// The HTTP client sends admitted requests to the upstream.
mod upstream;

// A running instance holds the limiter, the server and the settings in force.
mod instance;

// Each listener is a `Handler`: the reverse proxy, forward-auth and the admin API.
mod listeners;

// The subcommands put all of this together.
mod commands;
mod replay;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    commands::{check, explain, key, schema, serve, usage},
    error::{Result, ResultExt},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXAMPLES: &str = "\
Examples:
  turnike serve --upstream http://127.0.0.1:3000 --limit 100/1m
  turnike serve --config turnike.toml
  turnike check
  turnike explain POST /api/auth/login
  turnike inspect 203.0.113.7

Exit status: 0 done, 1 failed or invalid, 2 wrong usage.";

const COMPLETION_EXAMPLES: &str = "\
Examples:
  turnike completions bash > ~/.local/share/bash-completion/completions/turnike
  turnike completions fish > ~/.config/fish/completions/turnike.fish";

/// Exact rate limits in front of an API in any language.
#[derive(Debug, Parser)]
#[command(name = "turnike", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Limit an API, as a reverse proxy or for another proxy
    Serve(serve::ServeArgs),
    /// Validate the file, list its routes and limits, and audit them
    Check(check::CheckArgs),
    /// Show which rules win for a request, and why
    Explain(explain::ExplainArgs),
    /// Show what the limits would have done to the traffic in access logs
    Replay(replay::ReplayArgs),
    /// Show what a client has used, on a running server
    Inspect(usage::UsageArgs),
    /// Give a client its whole quota back, on a running server
    Reset(usage::UsageArgs),
    /// Manage API keys
    #[command(subcommand)]
    Key(key::KeyCommand),
    /// Print the file's JSON Schema, for your editor
    Schema,
    /// Print a completion script for your shell
    #[command(after_help = COMPLETION_EXAMPLES)]
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    // clap reports wrong usage itself, with status 2.
    match run(&Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => terminal::report(&error),
    }
}

fn run(command: &Command) -> Result {
    match command {
        Command::Serve(args) => block_on(serve::run(args)),
        Command::Check(args) => check::run(args),
        Command::Explain(args) => block_on(explain::run(args)),
        Command::Replay(args) => replay::run(args),
        Command::Inspect(args) => block_on(usage::inspect(args)),
        Command::Reset(args) => block_on(usage::reset(args)),
        Command::Key(command) => key::run(command),
        Command::Schema => schema::run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "turnike", &mut script);
            terminal::print(&String::from_utf8_lossy(&script))
        }
    }
}

fn block_on(command: impl Future<Output = Result>) -> Result {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context(|| "cannot start a runtime")?;
    let result = runtime.block_on(command);
    // Dropping the runtime would wait for any name lookup that hangs.
    runtime.shutdown_background();
    result
}
