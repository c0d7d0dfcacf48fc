//! Counting the small pieces of HTTP/2 bodies that nobody is reading.
//!
//! Each one keeps alive the whole read buffer that it arrived in. A client that spreads a body
//! thinly among other frames can so take many times its flow-control window. hyper tells nothing of
//! unread frames, so they are counted as they pass the socket.

use smallvec::SmallVec;

use crate::bounds::weights;

/// A piece below this size is a fragment. The weight of an unread body covers larger ones.
pub(super) const SMALL: usize = 8 * 1024;

/// More than can arrive in one turn of a connection, before its new streams have started.
const BURST: usize = 256;

const PREFACE_BYTES: usize = 24;
const HEADER_BYTES: usize = 9;
const DATA: u8 = 0;
const PADDED: u8 = 8;

/// Follows the frames that a client sends (RFC 9113, section 4.1).
#[derive(Debug)]
pub(super) struct Scanner {
    /// The bytes before the next frame's header.
    skip: usize,
    header: SmallVec<[u8; HEADER_BYTES]>,
}

/// Those of one connection.
#[derive(Debug, Default)]
pub(super) struct Fragments {
    /// Too many by those of refused requests, which are dropped unseen.
    pub(super) unread: usize,
    /// How many bodies nobody is reading.
    pub(super) stalled: usize,
}

impl Scanner {
    pub(super) fn new() -> Self {
        Self { skip: PREFACE_BYTES, header: SmallVec::new() }
    }

    /// How many fragments begin in the next `bytes` of the connection.
    pub(super) fn count(&mut self, mut bytes: &[u8]) -> usize {
        let mut fragments = 0;
        while let Some(rest) = bytes.get(self.skip..) {
            let (part, rest) = rest.split_at((HEADER_BYTES - self.header.len()).min(rest.len()));
            self.header.extend_from_slice(part);
            (bytes, self.skip) = (rest, 0);
            let &[high, middle, low, kind, flags, _, _, _, _] = &self.header[..] else {
                return fragments;
            };
            self.header.clear();
            self.skip = u32::from_be_bytes([0, high, middle, low]) as usize;
            fragments += usize::from(
                kind == DATA && ((1..SMALL).contains(&self.skip) || flags & PADDED != 0),
            );
        }
        self.skip -= bytes.len();
        fragments
    }
}

impl Fragments {
    /// Applies `change`, and gives their weight before and after it.
    pub(super) fn reweigh(&mut self, change: impl FnOnce(&mut Self)) -> (usize, usize) {
        let before = self.weight();
        change(self);
        if self.stalled == 0 {
            self.unread = self.unread.min(BURST);
        }
        (before, self.weight())
    }

    fn weight(&self) -> usize {
        if self.stalled == 0 { 0 } else { self.unread * weights::FRAGMENT }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fragments_are_found_however_the_bytes_are_cut() {
        let frame = |kind, flags, length: usize| {
            [&(length as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, 1], &vec![0; length]]
                .concat()
        };
        let frames = [
            (DATA, 0, 1),
            (1, 0, 9),
            (DATA, 1, 0),
            (DATA, 0, SMALL),
            (DATA, PADDED, SMALL),
            (DATA, 1, 300),
        ];
        let mut bytes = vec![0; PREFACE_BYTES];
        bytes.extend(
            frames.into_iter().flat_map(|(kind, flags, length)| frame(kind, flags, length)),
        );
        for size in [1, 4, 9, 24, 1000, bytes.len()] {
            let mut scanner = Scanner::new();
            assert_eq!(bytes.chunks(size).map(|chunk| scanner.count(chunk)).sum::<usize>(), 3);
        }
    }
}
