//! What the suites share: interleaved rounds, checks of the outcomes, and the table of ratios.

pub mod keys;
mod race;
mod report;

pub use race::{Contestant, Expect, Round, median, process_cpu_time, thread_cpu_time};
pub use report::{Report, Row};

/// A failure ends the run.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Builds the `turnike` binary as users do, and gives its path.
pub fn build() -> Result<std::path::PathBuf> {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--release", "--target-dir", "target"]);
    let is_built = cargo.current_dir(&root).status()?.success();
    is_built.then(|| root.join("target/release/turnike")).ok_or_else(|| "the build failed".into())
}
