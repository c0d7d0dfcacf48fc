//! The ways in which servers read one path.
//!
//! Variants are bytes. They are valid UTF-8 but for [`ENCODED_SLASH`], so no client can imitate it.

use memchr::{memchr_iter, memmem, memrchr, memrchr2};
use percent_encoding::percent_decode;
use smallvec::SmallVec;

pub(super) type PathVariant = SmallVec<[u8; 192]>;

/// A `%2F`, which only some servers take for a separator.
pub(super) const ENCODED_SLASH: u8 = 0xFF;

/// PHP applications serve the same routes with and without this before them.
const FRONT_CONTROLLER: &[u8] = b"/index.php";

/// The suffixes of styles, scripts, images and fonts. A page often loads one of its own name.
const ASSETS: [&str; 18] = [
    "css", "js", "mjs", "map", "apng", "avif", "bmp", "gif", "ico", "jpeg", "jpg", "png", "svg",
    "webp", "otf", "ttf", "woff", "woff2",
];

/// Whether every server reads the path as it stands.
pub(super) fn is_plain(path: &[u8]) -> bool {
    // The check has no early exit, so that it compiles to vector instructions.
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

/// Decodes and lower-cases a path.
pub(super) fn decode(path: &[u8]) -> PathVariant {
    let (mut decoded, mut start) = (PathVariant::with_capacity(path.len()), 0);
    for percent in memchr_iter(b'%', path) {
        if matches!(path[percent..], [_, b'2', b'f' | b'F', ..]) {
            append_decoded(&mut decoded, &path[start..percent]);
            decoded.push(ENCODED_SLASH);
            start = percent + 3;
        }
    }
    append_decoded(&mut decoded, &path[start..]);
    decoded
}

fn append_decoded(decoded: &mut PathVariant, text: &[u8]) {
    let start = decoded.len();
    if text.contains(&b'%') {
        decoded.extend(percent_decode(text));
    } else {
        decoded.extend_from_slice(text);
    }
    let added = &mut decoded[start..];
    if added.is_ascii() {
        return added.make_ascii_lowercase();
    }
    let lower = String::from_utf8_lossy(added).to_lowercase();
    decoded.truncate(start);
    decoded.extend_from_slice(lower.as_bytes());
}

pub(super) fn without_trailing_slash(path: &[u8]) -> &[u8] {
    path.strip_suffix(b"/").filter(|shorter| !shorter.is_empty()).unwrap_or(path)
}

/// What follows a leading `/index.php` in a decoded path.
pub(super) fn without_front_controller(path: &[u8]) -> Option<&[u8]> {
    match path.strip_prefix(FRONT_CONTROLLER)? {
        [] => Some(b"/"),
        rest => rest.starts_with(b"/").then_some(rest),
    }
}

/// A decoded path, split before an ending that servers do not route by.
#[derive(Clone, Copy)]
pub(super) struct Suffixed<'a> {
    stem: &'a [u8],
    suffix: &'a [u8],
}

impl<'a> Suffixed<'a> {
    /// Splits a path at the last dot of its last segment.
    pub(super) fn of(path: &'a [u8]) -> Option<Self> {
        let dot = memrchr2(b'.', b'/', path).filter(|&at| path[at] == b'.')?;
        Some(Self { stem: &path[..dot], suffix: &path[dot + 1..] })
    }

    /// Splits a path after a PHP script's name, since the script runs whatever follows it.
    pub(super) fn of_script(path: &'a [u8]) -> Option<Self> {
        let (stem, suffix) = path.split_at(memmem::find(path, b".php/")? + ".php".len());
        (stem != FRONT_CONTROLLER).then_some(Self { stem, suffix })
    }

    pub(super) fn is_asset(self) -> bool {
        ASSETS.iter().any(|asset| asset.as_bytes() == self.suffix)
    }

    /// The path without its suffix. Rails cuts at the segment's last dot, and Spring at its first.
    pub(super) fn stems(self) -> impl Iterator<Item = &'a [u8]> {
        let segment = memrchr(b'/', self.stem).map_or(0, |slash| slash + 1);
        let first_dot = memchr_iter(b'.', &self.stem[segment..]).next();
        let shortest = first_dot.map(|dot| &self.stem[..segment + dot]);
        [self.stem].into_iter().chain(shortest).filter(move |stem| stem.len() > segment)
    }
}

/// A variant with its encoded slashes as slashes, which makes it UTF-8.
pub(super) fn to_text(variant: &[u8]) -> PathVariant {
    let mut text = PathVariant::from_slice(variant);
    text.iter_mut().for_each(|byte| *byte = if *byte == ENCODED_SLASH { b'/' } else { *byte });
    text
}
