//! The names of keys, and their places on a Cluster. All of it is part of the stored format.

use sha2::{Digest, Sha256};
use turnike_core::key::Key;

use crate::RedisSettings;

const FORMAT_VERSION: u32 = 1;
const HASH_SLOTS: usize = 16_384;
const LIMIT_BYTES: usize = 6;
const KEY_BYTES: usize = 15;

/// Names keys, and sorts them into lanes: groups of keys that one script call may mix.
#[derive(Debug)]
pub(crate) struct Names {
    /// What the names in each lane start with.
    stems: Vec<String>,
}

/// The part of a name that stands for the limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LimitName([u8; LIMIT_BYTES]);

impl LimitName {
    pub(crate) fn of(identity: &str) -> Self {
        Self(digest(identity.as_bytes()))
    }
}

impl Names {
    pub(crate) fn new(settings: &RedisSettings) -> Self {
        let stem = format!("{}:{FORMAT_VERSION}:", settings.prefix);
        if !settings.cluster {
            return Self { stems: vec![stem] };
        }
        let lanes = usize::from(settings.cluster_slots);
        Self { stems: (0..lanes).map(|lane| format!("{stem}{{{}}}:", tag(lane, lanes))).collect() }
    }

    pub(crate) fn lanes(&self) -> usize {
        self.stems.len()
    }

    /// It depends on the client alone, so that all limits on one client are charged atomically.
    pub(crate) fn lane(&self, key: Key) -> usize {
        if self.lanes() == 1 {
            return 0;
        }
        usize::from(u16::from_be_bytes(digest(&key.to_bytes()))) % self.lanes()
    }

    /// Replaces the contents of `name`.
    pub(crate) fn write(&self, lane: usize, limit: LimitName, key: Key, name: &mut Vec<u8>) {
        name.clear();
        name.extend_from_slice(self.stems[lane].as_bytes());
        push_hex(limit.0, name);
        name.push(b':');
        push_hex(digest::<KEY_BYTES>(&key.to_bytes()), name);
    }

    /// A key of the lane that holds no count.
    pub(crate) fn probe(&self, lane: usize) -> String {
        format!("{}probe", self.stems[lane])
    }
}

/// The least number that hashes into the lane's share of the slots. Shards usually own equal
/// ranges, and so get nearly equal numbers of lanes.
fn tag(lane: usize, lanes: usize) -> u32 {
    let slot = |tag: &u32| {
        usize::from(crc16::State::<crc16::XMODEM>::calculate(tag.to_string().as_bytes()))
            % HASH_SLOTS
    };
    (0..u32::MAX).find(|tag| slot(tag) * lanes / HASH_SLOTS == lane).unwrap_or_default()
}

/// The first bytes of the SHA-256.
fn digest<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let digest = Sha256::digest(bytes);
    std::array::from_fn(|index| digest[index])
}

fn push_hex<const N: usize>(bytes: [u8; N], text: &mut Vec<u8>) {
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    text.extend_from_slice(bytes.map(|byte| [digit(byte >> 4), digit(byte & 15)]).as_flattened());
}
