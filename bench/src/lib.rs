//! What the suites share: interleaved rounds, checks of the outcomes, and the table of ratios.

pub mod keys;
mod race;
mod report;

pub use race::{Contestant, Expect, Round, median, process_cpu_time, thread_cpu_time};
pub use report::{Report, Row};

/// A failure ends the run.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
