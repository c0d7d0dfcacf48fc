//! Seeded sets of distinct keys.

use std::net::{IpAddr, Ipv4Addr};

/// IPv4 addresses from all over the address space.
pub fn addresses(count: usize) -> Vec<IpAddr> {
    // An odd factor permutes the 32-bit numbers.
    let address = |index| Ipv4Addr::from_bits((index as u32 + 1).wrapping_mul(0x9E37_79B1));
    (0..count).map(|index| address(index).into()).collect()
}

/// Strings of 24 bytes, shaped like API keys.
pub fn strings(count: usize) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(24);
    (0..count).map(|index| format!("key_{:012x}{index:08x}", rng.u64(..1 << 48))).collect()
}
