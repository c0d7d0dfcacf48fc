//! Keys: who a budget belongs to, in 32 bytes whatever the client sent.

use std::{
    borrow::Cow,
    fmt,
    hash::{BuildHasher, Hasher, RandomState},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use sha2::{Digest, Sha256};
use siphasher::sip128::{Hasher128, SipHasher13};
use smallvec::SmallVec;

const INLINE_BYTES: usize = 31;

/// How many leading bits of an IPv6 address make one client, unless told otherwise: the network
/// that a home usually gets.
pub const DEFAULT_IPV6_PREFIX: u8 = 56;

/// What a key's bytes stand for. Equal bytes of different kinds are different keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// Any text or bytes.
    Text = 0,
    /// An IP address or prefix.
    Address = 1,
    /// A user's id.
    User = 2,
    /// An API key's id.
    ApiKey = 3,
    /// An integer.
    Number = 4,
    /// Several keys in one.
    Combined = 5,
}

/// The kind of a key whose value is too long to store inline.
const DIGEST: u8 = 7;

/// The identity of one budget.
///
/// Up to 31 bytes are held as they are, and anything longer as a 120-bit cryptographic digest, so
/// that no key can be made to collide with another. Byte 15 holds the kind and the length.
// Two integers are passed in registers, where an array would go through memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub(crate) u128, pub(crate) u128);

impl Key {
    /// The key of a budget that everyone shares.
    pub const EVERYONE: Self = Self((Kind::Combined as u128) << 125, 0);

    /// The key's bytes. With a shared store they are the same in every process, and stores derive
    /// their own keys from them, so the layout is part of the stored format.
    pub fn to_bytes(self) -> [u8; 32] {
        let mut bytes = [0; 32];
        bytes[..16].copy_from_slice(&self.0.to_le_bytes());
        bytes[16..].copy_from_slice(&self.1.to_le_bytes());
        bytes
    }

    /// Whether the second half is zero, so that a table need keep only the first.
    #[inline]
    pub(crate) fn is_narrow(self) -> bool {
        self.1 == 0
    }

    /// Packs up to 31 bytes into a key. Overlapping reads from both ends avoid a copy of variable
    /// length, and the length in the tag keeps distinct inputs distinct.
    #[inline]
    fn inline(kind: u8, bytes: &[u8]) -> Self {
        let (head, tail) = if let Some((first, last)) = ends::<16>(bytes) {
            (u128::from_le_bytes(first) << 8 >> 8, u128::from_le_bytes(last))
        } else if let Some((first, last)) = ends::<8>(bytes) {
            (
                u128::from(u64::from_le_bytes(first))
                    | u128::from(u64::from_le_bytes(last) >> 8) << 64,
                0,
            )
        } else if let Some((first, last)) = ends::<4>(bytes) {
            (u128::from(u32::from_le_bytes(first)) | u128::from(u32::from_le_bytes(last)) << 32, 0)
        } else {
            (bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)).into(), 0)
        };
        let tag = u128::from(kind) << 5 | bytes.len() as u128;
        Self(head | tag << 120, tail)
    }
}

#[inline]
fn ends<const N: usize>(bytes: &[u8]) -> Option<([u8; N], [u8; N])> {
    Some((*bytes.first_chunk()?, *bytes.last_chunk()?))
}

/// Hides the bytes, because a key may hold a secret such as a header's value.
impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

/// A random value that no client can know.
pub(crate) fn secret() -> u64 {
    RandomState::new().hash_one(0_u8)
}

/// The IPv4 client that an IPv6 address only carries: in a mapped address, under NAT64's well-known
/// prefix (RFC 6052), or through Teredo (RFC 4380) or 6to4 (RFC 3056).
#[inline]
pub fn carried_ipv4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let bits = address.to_bits();
    let carried = match address.segments() {
        [0, 0, 0, 0, 0, 0xffff, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..] => bits,
        [0x2001, 0, ..] => !bits,
        [0x2002, ..] => bits >> 80,
        _ => return None,
    };
    Some(Ipv4Addr::from_bits(carried as u32))
}

/// Makes the [`Key`]s of one engine.
#[derive(Clone, Copy)]
pub struct KeyMaker {
    /// The SipHash key for digests. `None` selects SHA-256, which is slower but the same in every
    /// process.
    secret: Option<(u64, u64)>,
    ipv6_mask: u128,
}

impl KeyMaker {
    pub(crate) fn new(is_shared: bool) -> Self {
        Self { secret: (!is_shared).then(|| (secret(), secret())), ipv6_mask: 0 }
            .with_ipv6_prefix(DEFAULT_IPV6_PREFIX)
    }

    /// Counts IPv6 addresses by their first `bits` bits instead of [`DEFAULT_IPV6_PREFIX`].
    #[must_use]
    pub fn with_ipv6_prefix(self, bits: u8) -> Self {
        Self { ipv6_mask: !u128::MAX.checked_shr(bits.into()).unwrap_or(0), ..self }
    }

    /// The key for `bytes` of this kind.
    #[inline]
    pub fn bytes(&self, kind: Kind, bytes: &[u8]) -> Key {
        if bytes.len() <= INLINE_BYTES {
            Key::inline(kind as u8, bytes)
        } else {
            Key(self.digest(kind, bytes), 0)
        }
    }

    /// The address that stands for `address`. For IPv6 it is the [`carried_ipv4`] address if there
    /// is one, and else the prefix.
    #[inline]
    pub fn network(&self, address: IpAddr) -> IpAddr {
        match address {
            IpAddr::V6(v6) if let Some(v4) = carried_ipv4(v6) => v4.into(),
            IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() & self.ipv6_mask).into(),
            v4 => v4,
        }
    }

    /// The key for the [`network`](Self::network) of `address`.
    #[inline]
    pub fn address(&self, address: IpAddr) -> Key {
        let kind = Kind::Address as u8;
        match self.network(address) {
            IpAddr::V4(v4) => Key::inline(kind, &v4.octets()),
            IpAddr::V6(v6) if v6.to_bits() as u64 == 0 => Key::inline(kind, &v6.octets()[..8]),
            IpAddr::V6(v6) => Key::inline(kind, &v6.octets()),
        }
    }

    /// Combines several keys into one. Each part's tag fixes its width, so parts cannot run
    /// together.
    pub fn combine(&self, parts: &[Key]) -> Key {
        let mut joined = SmallVec::<[u8; 128]>::new();
        for part in parts {
            let bytes = part.to_bytes();
            let width = if usize::from(bytes[15]) & INLINE_BYTES < 16 { 16 } else { 32 };
            joined.extend_from_slice(&bytes[..width]);
        }
        self.bytes(Kind::Combined, &joined)
    }

    /// The first half of the key that stands for a long value. Its second half is zero.
    fn digest(&self, kind: Kind, bytes: &[u8]) -> u128 {
        let key = match self.secret {
            None => {
                let digest = Sha256::new().chain_update(bytes).chain_update([kind as u8]);
                Key::inline(DIGEST, &digest.finalize()[..15])
            }
            Some((first, second)) => {
                // Each kind has a secret of its own, which keeps the kinds apart.
                let mut hasher = SipHasher13::new_with_keys(first ^ kind as u64, second);
                hasher.write(bytes);
                Key::inline(DIGEST, &hasher.finish128().as_bytes()[..15])
            }
        };
        key.0
    }
}

impl fmt::Debug for KeyMaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyMaker").finish_non_exhaustive()
    }
}

/// A value that names a budget: text, bytes, an integer, an IP address, a pair or triple of
/// these, or `()` for a single budget.
///
/// An IPv6 address is counted by its /56 prefix, which one client usually holds whole, or as the
/// IPv4 address that it [carries](carried_ipv4). To count single IPv6 addresses, pass their
/// `octets()`.
pub trait AsKey {
    /// The key for this value.
    fn as_key(&self, keys: &KeyMaker) -> Key;
}

macro_rules! as_key {
    ($([$($generics:tt)*] $type:ty),+ => |$value:ident, $keys:ident| $key:expr) => {$(
        impl<$($generics)*> AsKey for $type {
            #[inline]
            fn as_key(&self, $keys: &KeyMaker) -> Key {
                let $value = self;
                $key
            }
        }
    )+};
}

as_key!([] str, [] String, [] Cow<'_, str> => |text, keys| keys.bytes(Kind::Text, text.as_bytes()));
as_key!([] [u8], [] Vec<u8>, [const N: usize] [u8; N] => |bytes, keys| keys.bytes(Kind::Text, bytes));
as_key!([] IpAddr => |address, keys| keys.address(*address));
as_key!([] Ipv4Addr, [] Ipv6Addr => |address, keys| keys.address((*address).into()));
as_key!([] u8, [] u16, [] u32, [] u64, [] usize, [] i8, [] i16, [] i32, [] i64, [] isize
    => |number, keys| keys.bytes(Kind::Number, &(*number as i128).to_le_bytes()[..9]));
as_key!([] u128 => |number, keys| match u64::try_from(*number) {
    Ok(small) => small.as_key(keys),
    Err(_) => keys.bytes(Kind::Number, &number.to_le_bytes()),
});
as_key!([] () => |_unit, _keys| Key::EVERYONE);
as_key!([T: AsKey + ?Sized] &T, [T: AsKey + ?Sized] Box<T>, [T: AsKey + ?Sized] Arc<T>
    => |pointer, keys| (**pointer).as_key(keys));
as_key!([A: AsKey, B: AsKey] (A, B)
    => |pair, keys| keys.combine(&[pair.0.as_key(keys), pair.1.as_key(keys)]));
as_key!([A: AsKey, B: AsKey, C: AsKey] (A, B, C)
    => |all, keys| keys.combine(&[all.0.as_key(keys), all.1.as_key(keys), all.2.as_key(keys)]));
