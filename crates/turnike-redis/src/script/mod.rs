//! The script, what is sent to it and what comes back.

mod batch;
mod readings;
mod terms;

use std::sync::LazyLock;

pub(crate) use batch::{Batch, Header};
pub(crate) use readings::{Outcome, Results, is_granted};

/// The most charges in one call: about a millisecond of the server's time, and well within what
/// Lua's `unpack` and managed services take.
pub(crate) const MAX_CHARGES: usize = 512;

pub(crate) const PROBE: &str = include_str!("probe.lua");

const SOURCE: &str = include_str!("decide.lua");

static HASH: LazyLock<String> = LazyLock::new(|| redis::Script::new(SOURCE).get_hash().to_owned());

const MICROSECOND: u64 = 1000;

/// Every number that the script is sent is below 2^53.
fn push_number(number: u64, input: &mut Vec<u8>) {
    input.extend_from_slice(&(number as f64).to_le_bytes());
}
