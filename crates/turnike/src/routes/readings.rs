//! The ways in which servers read one path.
//!
//! Readings are bytes. They are valid UTF-8 but for [`ENCODED_SLASH`], so no client can imitate it.

use percent_encoding::percent_decode;
use smallvec::SmallVec;

pub(super) type Reading = SmallVec<[u8; 192]>;

/// A `%2F`, which only some servers take for a separator.
const ENCODED_SLASH: u8 = 0xFF;

/// A set of the things in a path that servers disagree on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Quirks(u8);

impl Quirks {
    const ENCODED_SLASH: u8 = 1;
    const BACKSLASH: u8 = 2;
    const PARAMETERS: u8 = 4;
    const DOUBLED_SLASH: u8 = 8;
    const DOTS: u8 = 16;
    pub(super) const ALL: Self = Self(31);

    /// Those that may change how this decoded path is read.
    pub(super) fn of(path: &[u8]) -> Self {
        let is_separator = |byte: u8| matches!(byte, b'/' | b'\\' | ENCODED_SLASH);
        let (mut quirks, mut previous) = (0, 0);
        for &byte in path {
            quirks |= match byte {
                ENCODED_SLASH => Self::ENCODED_SLASH,
                b'\\' => Self::BACKSLASH,
                b';' => Self::PARAMETERS,
                b'.' if is_separator(previous) => Self::DOTS,
                _ => 0,
            };
            if is_separator(previous) && (is_separator(byte) || byte == b';') {
                quirks |= Self::DOUBLED_SLASH;
            }
            previous = byte;
        }
        Self(quirks)
    }

    /// Every way to honour some of them: a server that resolves `..` need not split at `%2F`, and
    /// the two together can mean a third path. At most 31.
    pub(super) fn combinations(self) -> impl Iterator<Item = Self> {
        (1..=self.0).filter(move |subset| subset & self.0 == *subset).map(Self)
    }

    fn has(self, quirk: u8) -> bool {
        self.0 & quirk != 0
    }
}

/// Whether every server reads the path as it stands.
#[inline]
pub(super) fn is_plain(path: &[u8]) -> bool {
    // No early exit, so that it compiles to vector instructions.
    let is_odd = |previous: u8, byte: u8| {
        byte.is_ascii_uppercase()
            | !byte.is_ascii()
            | (byte == b'%')
            | (byte == b';')
            | (byte == b'\\')
            | ((previous == b'/') & ((byte == b'/') | (byte == b'.')))
    };
    match path {
        [b'/'] => true,
        [b'/', rest @ ..] if !rest.ends_with(b"/") => !path
            .iter()
            .zip(rest)
            .fold(false, |any, (&previous, &byte)| any | is_odd(previous, byte)),
        _ => false,
    }
}

/// Decodes and lower-cases each segment.
pub(super) fn decode(path: &[u8]) -> Reading {
    if path.is_ascii() && !path.contains(&b'%') {
        return path.iter().map(u8::to_ascii_lowercase).collect();
    }
    let mut decoded = Reading::new();
    for segment in path.split(|&byte| byte == b'/') {
        let text = percent_decode(segment).decode_utf8_lossy().to_lowercase();
        decoded.extend(text.bytes().map(|byte| if byte == b'/' { ENCODED_SLASH } else { byte }));
        decoded.push(b'/');
    }
    decoded.pop();
    decoded
}

pub(super) fn without_trailing_slash(path: &[u8]) -> &[u8] {
    path.strip_suffix(b"/").filter(|shorter| !shorter.is_empty()).unwrap_or(path)
}

/// A decoded path, as a server that honours `quirks` reads it. Empty segments go in any case; the
/// quirk says whether they go before `..` is resolved.
pub(super) fn fold(decoded: &[u8], quirks: Quirks) -> Reading {
    let is_separator = |byte: &u8| match *byte {
        ENCODED_SLASH => quirks.has(Quirks::ENCODED_SLASH),
        b'\\' => quirks.has(Quirks::BACKSLASH),
        byte => byte == b'/',
    };
    let mut segments = SmallVec::<[&[u8]; 16]>::new();
    for mut segment in decoded.split(is_separator) {
        if quirks.has(Quirks::PARAMETERS) {
            segment = segment.split(|&byte| byte == b';').next().unwrap_or(segment);
        }
        match segment {
            b"" if quirks.has(Quirks::DOUBLED_SLASH) => {}
            b"." if quirks.has(Quirks::DOTS) => {}
            b".." if quirks.has(Quirks::DOTS) => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    let mut folded = Reading::new();
    for segment in segments.into_iter().filter(|segment| !segment.is_empty()) {
        folded.push(b'/');
        folded.extend_from_slice(segment);
    }
    if folded.is_empty() {
        folded.push(b'/');
    }
    folded
}

/// A reading with its encoded slashes as slashes, which makes it UTF-8.
pub(super) fn to_text(reading: &[u8]) -> Reading {
    reading.iter().map(|&byte| if byte == ENCODED_SLASH { b'/' } else { byte }).collect()
}
