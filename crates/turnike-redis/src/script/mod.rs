//! The script, what is sent to it and what comes back.

mod batch;
mod readings;
mod terms;

use std::sync::LazyLock;

use redis::{Cmd, Script};

pub(crate) use batch::{Batch, Header};
pub(crate) use readings::{Outcome, Results, is_granted};

/// The most charges in one call: about a millisecond of the server's time, and well within what
/// Lua's `unpack` and managed services take.
pub(crate) const MAX_CHARGES: usize = 512;

const PROBE: &str = include_str!("probe.lua");

const SOURCE: &str = include_str!("decide.lua");

static HASH: LazyLock<String> = LazyLock::new(|| Script::new(SOURCE).get_hash().to_owned());

const MICROSECOND: u64 = 1000;

/// Calls that succeed only on a server that is ready to count. The first loads the second's script.
pub(crate) fn probes(keys: &[String]) -> [Cmd; 2] {
    [("EVAL", PROBE), ("EVALSHA", Script::new(PROBE).get_hash())].map(|(name, script)| {
        let mut command = redis::cmd(name);
        command.arg(script).arg(keys.len()).arg(keys);
        command
    })
}

/// Every number that the script is sent is below 2^53.
fn push_number(number: u64, input: &mut Vec<u8>) {
    input.extend_from_slice(&(number as f64).to_le_bytes());
}
