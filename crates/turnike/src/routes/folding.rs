//! Resolving the things in a decoded path that servers disagree on.
//!
//! The path is cut into pieces once. Each way of folding it then takes a step for each piece, and a
//! run of ordinary segments is one piece however long it is.

use memchr::memrchr;
use smallvec::SmallVec;

use super::variants::{ENCODED_SLASH, PathVariant};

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

    fn has(self, quirk: u8) -> bool {
        self.0 & quirk != 0
    }
}

/// A decoded path, cut at each byte that may end a segment.
pub(super) struct Pieces<'a> {
    path: &'a [u8],
    pieces: SmallVec<[Piece; 8]>,
    /// The quirks that may change how this path is read.
    quirks: Quirks,
}

#[derive(Clone, Copy)]
struct Piece {
    /// The quirk that gives the byte before it a meaning; 0 for a slash, which always has one.
    opener: u8,
    start: usize,
    end: usize,
}

impl<'a> Pieces<'a> {
    pub(super) fn of(path: &'a [u8]) -> Self {
        let mut all = Self { path, pieces: SmallVec::new(), quirks: Quirks(0) };
        let (mut piece, mut is_in_run) = (Piece { opener: 0, start: 0, end: 0 }, false);
        for (at, &byte) in path.iter().enumerate() {
            let opener = match byte {
                b'/' => 0,
                ENCODED_SLASH => Quirks::ENCODED_SLASH,
                b'\\' => Quirks::BACKSLASH,
                b';' => Quirks::PARAMETERS,
                _ => continue,
            };
            is_in_run = all.add(Piece { end: at, ..piece }, is_in_run);
            piece = Piece { opener, start: at + 1, end: at + 1 };
        }
        all.add(Piece { end: path.len(), ..piece }, is_in_run);
        all
    }

    /// Adds a piece. Returns whether it is an ordinary segment, which the next ordinary one may
    /// join.
    fn add(&mut self, piece: Piece, is_in_run: bool) -> bool {
        let is_inner = piece.start > 0 && piece.end < self.path.len();
        let (is_ordinary, quirk) = match self.path[piece.start..piece.end] {
            _ if piece.opener == Quirks::PARAMETERS => (false, 0),
            [] => (false, if is_inner { Quirks::DOUBLED_SLASH } else { 0 }),
            [b'.'] | [b'.', b'.'] => (false, Quirks::DOTS),
            _ => (piece.opener == 0, 0),
        };
        self.quirks.0 |= piece.opener | quirk;
        match self.pieces.last_mut() {
            Some(run) if is_in_run && is_ordinary => run.end = piece.end,
            _ => self.pieces.push(piece),
        }
        is_ordinary
    }

    /// Every way to honour some of the path's quirks: a server that resolves `..` need not split at
    /// `%2F`, and the two together can mean a third path. There are at most 24.
    pub(super) fn combinations(&self) -> impl Iterator<Item = Quirks> {
        let all = self.quirks;
        // Unless dots are resolved, it makes no difference when empty segments are dropped.
        let is_distinct = move |some: &Quirks| {
            some.has(Quirks::DOTS)
                || some.has(Quirks::DOUBLED_SLASH) == all.has(Quirks::DOUBLED_SLASH)
        };
        (1..=all.0).filter(move |some| some & all.0 == *some).map(Quirks).filter(is_distinct)
    }

    /// The path, as a server that honours `quirks` reads it. Empty segments are always dropped, and
    /// `DOUBLED_SLASH` says whether that happens before `..` is resolved.
    pub(super) fn fold(&self, quirks: Quirks) -> PathVariant {
        let mut folded = Folded {
            bytes: PathVariant::from_elem(b'/', self.path.len() + 1),
            length: 0,
            empties: SmallVec::new(),
        };
        let Some((first, others)) = self.pieces.split_first() else { return folded.finish() };
        let (mut start, mut end, mut is_in_parameters) = (first.start, first.end, false);
        for piece in others {
            if piece.opener & !quirks.0 != 0 {
                end = if is_in_parameters { end } else { piece.end };
            } else if piece.opener == Quirks::PARAMETERS {
                is_in_parameters = true;
            } else {
                folded.add(&self.path[start..end], quirks);
                (start, end, is_in_parameters) = (piece.start, piece.end, false);
            }
        }
        folded.add(&self.path[start..end], quirks);
        folded.finish()
    }
}

/// The segments of a path so far.
struct Folded {
    /// The output buffer, which is long enough for all segments.
    bytes: PathVariant,
    length: usize,
    /// Where the empty segments stand that a `..` may yet remove in place of a real one.
    empties: SmallVec<[usize; 8]>,
}

impl Folded {
    fn add(&mut self, segment: &[u8], quirks: Quirks) {
        let resolves_dots = quirks.has(Quirks::DOTS);
        match segment {
            [] if resolves_dots && !quirks.has(Quirks::DOUBLED_SLASH) => {
                self.empties.push(self.length);
            }
            [] => {}
            [b'.'] if resolves_dots => {}
            [b'.', b'.'] if resolves_dots && self.empties.last() == Some(&self.length) => {
                self.empties.pop();
            }
            [b'.', b'.'] if resolves_dots => {
                self.length = memrchr(b'/', &self.bytes[..self.length]).unwrap_or(0);
            }
            _ => {
                let room = &mut self.bytes[self.length..=self.length + segment.len()];
                room[0] = b'/';
                room[1..].copy_from_slice(segment);
                self.length += room.len();
            }
        }
    }

    fn finish(mut self) -> PathVariant {
        // The first byte is always a slash.
        self.bytes.truncate(self.length.max(1));
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// The definition of folding, a byte at a time.
    fn fold_slowly(path: &[u8], quirks: Quirks) -> Vec<u8> {
        let is_separator = |byte: &u8| match *byte {
            ENCODED_SLASH => quirks.has(Quirks::ENCODED_SLASH),
            b'\\' => quirks.has(Quirks::BACKSLASH),
            byte => byte == b'/',
        };
        let mut segments = Vec::new();
        for mut segment in path.split(is_separator) {
            if quirks.has(Quirks::PARAMETERS) {
                segment = segment.split(|&byte| byte == b';').next().unwrap();
            }
            match segment {
                b"" if quirks.has(Quirks::DOUBLED_SLASH) => {}
                b"." if quirks.has(Quirks::DOTS) => {}
                b".." if quirks.has(Quirks::DOTS) => drop(segments.pop()),
                _ => segments.push(segment),
            }
        }
        segments.retain(|segment| !segment.is_empty());
        [&b"/"[..], &segments.join(&b'/')].concat()
    }

    #[test]
    fn the_chosen_combinations_give_every_folding() {
        let parts: [&[u8]; 11] =
            [b"/", b"/", b"/a", b"/bc", b"/..", b"/..", b".", b"x", b"\\", b";", &[ENCODED_SLASH]];
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let mut path = vec![b'/'];
            (0..rng.usize(..12)).for_each(|_| path.extend(rng.choice(parts).unwrap()));
            let pieces = Pieces::of(&path);
            let chosen = pieces.combinations().chain([Quirks(0)]);
            assert_eq!(
                BTreeSet::from_iter(chosen.map(|quirks| pieces.fold(quirks).to_vec())),
                BTreeSet::from_iter((0..32).map(|quirks| fold_slowly(&path, Quirks(quirks)))),
                "{}",
                path.escape_ascii()
            );
        }
    }

    #[test]
    fn ordinary_segments_add_no_steps_to_a_folding() {
        let odd = |length| [&b"/\xFF\\;//./"[..], &b"a/".repeat(length)].concat();
        let steps = |path: Vec<u8>| {
            let pieces = Pieces::of(&path);
            (pieces.combinations().count(), pieces.pieces.len())
        };
        assert_eq!(steps(odd(16_000)), steps(odd(1)));
        assert_eq!(steps(odd(1)).0, 24);
    }
}
