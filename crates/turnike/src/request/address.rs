//! An IP address in the form that is quickest to pass around.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use turnike_core::key::{Key, KeyMaker, carried_ipv4};

/// The bits of an IPv6 address, with IPv4 mapped into them. It stays in registers, whereas an
/// [`IpAddr`] is 17 unaligned bytes that are slow to copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address(pub(super) u128);

const MAPPED: u128 = 0xffff << 32;

impl Address {
    #[inline]
    pub(super) fn v4(self) -> Option<u32> {
        (self.0 >> 32 == MAPPED >> 32).then_some(self.0 as u32)
    }

    /// The IPv4 client that an IPv6 address carries. No translator or tunnel may carry an internal
    /// address, so one that claims to is not believed.
    pub(super) fn carried_v4(self) -> Option<u32> {
        let v4 = carried_ipv4(Ipv6Addr::from_bits(self.0))?;
        let is_shared_space = matches!(v4.octets(), [100, 64..128, ..]);
        let is_internal =
            v4.is_private() || v4.is_loopback() || v4.is_link_local() || is_shared_space;
        (!is_internal).then(|| v4.to_bits())
    }

    #[inline]
    pub(crate) fn key(self, keys: &KeyMaker) -> Key {
        match self.v4() {
            Some(bits) => keys.address(Ipv4Addr::from_bits(bits).into()),
            None => keys.address(Ipv6Addr::from_bits(self.0).into()),
        }
    }
}

impl From<IpAddr> for Address {
    #[inline]
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(v4) => Self(MAPPED | u128::from(v4.to_bits())),
            IpAddr::V6(v6) => Self(v6.to_bits()),
        }
    }
}

impl From<Address> for IpAddr {
    fn from(address: Address) -> Self {
        Ipv6Addr::from_bits(address.0).to_canonical()
    }
}
