//! Names keys in Redis and places them on a Cluster. All of this is part of the stored format.

use sha2::{Digest, Sha256};
use turnike_core::key::Key;

use crate::settings::RedisSettings;

const FORMAT_VERSION: u32 = 1;
const HASH_SLOTS: usize = 16_384;
const LIMIT_BYTES: usize = 6;
const KEY_BYTES: usize = 15;

/// Names keys and sorts them into partitions, the groups of keys that one script call may mix. A
/// single server has one partition, and a Cluster has one for each hash slot in use.
#[derive(Debug)]
pub(crate) struct KeyNames {
    /// What the names in each partition start with.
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

impl KeyNames {
    pub(crate) fn new(settings: &RedisSettings) -> Self {
        let stem = format!("{}:{FORMAT_VERSION}:", settings.prefix);
        if !settings.cluster {
            return Self { stems: vec![stem] };
        }
        let count = usize::from(settings.cluster_slots);
        Self {
            stems: (0..count).map(|index| format!("{stem}{{{}}}:", tag(index, count))).collect(),
        }
    }

    pub(crate) fn partitions(&self) -> usize {
        self.stems.len()
    }

    /// The partition depends on the client's key alone, so that all limits on one client are
    /// charged atomically.
    pub(crate) fn partition(&self, key: Key) -> usize {
        // Without this check, a single server would pay for a SHA-256 of each request's key.
        if self.partitions() == 1 {
            return 0;
        }
        usize::from(u16::from_be_bytes(digest(&key.to_bytes()))) % self.partitions()
    }

    /// Writes a key's name over the contents of `name`.
    pub(crate) fn write(&self, partition: usize, limit: LimitName, key: Key, name: &mut Vec<u8>) {
        name.clear();
        name.extend_from_slice(self.stems[partition].as_bytes());
        push_hex(limit.0, name);
        name.push(b':');
        push_hex(digest::<KEY_BYTES>(&key.to_bytes()), name);
    }

    /// The name of a key in the partition that holds no count, for probes and heartbeats.
    pub(crate) fn probe(&self, partition: usize) -> String {
        format!("{}probe", self.stems[partition])
    }
}

/// A partition's hash tag: the least number that hashes into its share of the slots. Shards usually
/// own equal ranges of slots, and so get nearly equal numbers of partitions.
fn tag(partition: usize, partitions: usize) -> u32 {
    let crc = |tag: &u32| crc16::State::<crc16::XMODEM>::calculate(tag.to_string().as_bytes());
    let slot = |tag: &u32| usize::from(crc(tag)) % HASH_SLOTS;
    (0..u32::MAX).find(|tag| slot(tag) * partitions / HASH_SLOTS == partition).unwrap_or_default()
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
