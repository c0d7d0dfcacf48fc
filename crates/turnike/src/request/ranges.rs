//! Looking an address up among many ranges.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use rangemap::RangeInclusiveMap;

use super::Address;
use crate::error::{Problem, SettingPath};

/// Maps an address to the value of the narrowest range that holds it.
#[derive(Debug)]
pub(crate) struct Ranges<T> {
    /// The ranges, disjoint and sorted, each as its first address, last address and value.
    v4: Box<[(u32, u32, T)]>,
    v6: Box<[(u128, u128, T)]>,
}

impl<T: Copy + Eq> Ranges<T> {
    pub(crate) fn new(mut ranges: Vec<(IpNet, T)>) -> Self {
        // Wider ranges go in first, because a later insertion overwrites the part that it covers.
        ranges.sort_by_key(|(range, _)| range.prefix_len());
        let (mut v4, mut v6) = (RangeInclusiveMap::new(), RangeInclusiveMap::new());
        for (range, value) in ranges {
            match range {
                IpNet::V4(net) => {
                    v4.insert(net.network().to_bits()..=net.broadcast().to_bits(), value)
                }
                IpNet::V6(net) => {
                    v6.insert(net.network().to_bits()..=net.broadcast().to_bits(), value)
                }
            }
        }
        Self {
            v4: v4
                .into_iter()
                .map(|(range, value)| (*range.start(), *range.end(), value))
                .collect(),
            v6: v6
                .into_iter()
                .map(|(range, value)| (*range.start(), *range.end(), value))
                .collect(),
        }
    }

    /// Looks up a client: first as the IPv4 address that its IPv6 address may carry.
    #[inline]
    pub(crate) fn get(&self, address: Address) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        let carried = address.v4().is_none().then(|| find(&self.v4, address.carried_v4()?));
        carried.flatten().or_else(|| self.get_as_written(address))
    }

    #[inline]
    pub(super) fn get_as_written(&self, address: Address) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        match address.v4() {
            Some(bits) => find(&self.v4, bits),
            None => find(&self.v6, address.0),
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.v4.is_empty() && self.v6.is_empty()
    }
}

#[inline]
fn find<A: Copy + Ord, T: Copy>(ranges: &[(A, A, T)], address: A) -> Option<T> {
    let (first, _, value) = ranges.get(ranges.partition_point(|(_, last, _)| *last < address))?;
    (*first <= address).then_some(*value)
}

/// Reads an address or a CIDR range. An IPv4-mapped one becomes IPv4.
pub(crate) fn parse(text: &str, at: impl Fn() -> SettingPath) -> Result<IpNet, Problem> {
    let text = text.trim();
    let range = text
        .parse::<IpNet>()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| {
            Problem::new(at(), format!("{text:?} is not an IP address or a CIDR range")).with_help(
                r#"write one address, as in "10.0.0.1", or one range, as in "10.0.0.0/8""#
                    .to_owned(),
            )
        })?;
    if range != range.trunc() {
        let help = format!(
            r#"write "{}" for the range, or "{}" for the one address"#,
            range.trunc(),
            range.addr()
        );
        return Err(
            Problem::new(at(), format!("{text:?} has bits set beyond its prefix")).with_help(help)
        );
    }
    let mapped = match (range.addr().to_canonical(), range.prefix_len().checked_sub(96)) {
        (IpAddr::V4(v4), Some(prefix)) => Ipv4Net::new(v4, prefix).ok(),
        _ => None,
    };
    Ok(mapped.map_or(range, IpNet::V4))
}
