//! Following the frames of a client's HTTP/2 connection, to take a burst of them in turns.
//!
//! One read can hold hundreds of requests. If every connection handed over all that it had, a few
//! could keep a worker's queue so long that each step of another client's request waited behind them.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use smallvec::SmallVec;
use tokio::{
    sync::Semaphore,
    task::{JoinHandle, yield_now},
};

/// A piece below this size is a fragment. The weight of an unread body covers larger ones.
pub(super) const FRAGMENT_BYTES: usize = 8 * 1024;

/// The frames that one turn takes, where a request counts for many.
pub(super) const FRAMES_PER_TURN: usize = 256;
const FRAMES_PER_REQUEST: usize = 16;

/// The format is in RFC 9113, section 4.1.
const PREFACE_BYTES: usize = 24;
const HEADER_BYTES: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const PADDED: u8 = 8;

thread_local! {
    /// Lets one connection with a burst go on in each round of its worker. The others do not wait.
    static BURST_GATE: Arc<Semaphore> = Arc::new(Semaphore::new(1));
}

#[derive(Debug)]
pub(super) struct Pacer {
    /// The bytes before the next frame's header.
    skip: usize,
    header: SmallVec<[u8; HEADER_BYTES]>,
    /// Those of this turn.
    frames: usize,
    /// In a task of its own, since hyper may stop reading and would then block the turnstile.
    next_turn: Option<JoinHandle<()>>,
}

/// The part of a read that belongs to this turn.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct PacedRead {
    pub(super) bytes: usize,
    /// How many [fragments](super::fragments) begin in it.
    pub(super) fragments: usize,
}

impl Pacer {
    pub(super) fn new() -> Self {
        Self { skip: PREFACE_BYTES, header: SmallVec::new(), frames: 0, next_turn: None }
    }

    /// Pending from the end of one turn to the start of the next.
    pub(super) fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.frames >= FRAMES_PER_TURN {
            let next_turn = self.next_turn.get_or_insert_with(|| {
                let gate = BURST_GATE.with(Arc::clone);
                tokio::spawn(async move {
                    let _passing = gate.acquire().await;
                    yield_now().await;
                })
            });
            let _ = ready!(Pin::new(next_turn).poll(cx));
            (self.frames, self.next_turn) = (0, None);
        }
        Poll::Ready(())
    }

    /// Notes that the client has sent nothing more, so that what it sent was no burst.
    pub(super) fn note_pause(&mut self) {
        self.frames = 0;
    }

    /// Takes the next `bytes` of the connection, as far as this turn goes.
    pub(super) fn take(&mut self, bytes: &[u8]) -> PacedRead {
        let (mut rest, mut fragments) = (bytes, 0);
        while self.frames < FRAMES_PER_TURN && !rest.is_empty() {
            let skipped = self.skip.min(rest.len());
            self.skip -= skipped;
            let wanted = (HEADER_BYTES - self.header.len()).min(rest.len() - skipped);
            self.header.extend_from_slice(&rest[skipped..][..wanted]);
            rest = &rest[skipped + wanted..];
            if let &[high, middle, low, kind, flags, _, _, _, _] = &self.header[..] {
                self.header.clear();
                self.skip = u32::from_be_bytes([0, high, middle, low]) as usize;
                self.frames += if kind == HEADERS { FRAMES_PER_REQUEST } else { 1 };
                let is_small = (1..FRAGMENT_BYTES).contains(&self.skip) || flags & PADDED != 0;
                fragments += usize::from(kind == DATA && is_small);
            }
        }
        PacedRead { bytes: bytes.len() - rest.len(), fragments }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::*;

    fn connection(frames: &[(u8, u8, usize)]) -> Vec<u8> {
        let frames = frames.iter().flat_map(|&(kind, flags, length)| {
            let header = [&(length as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, 1]].concat();
            [header, vec![0; length]].concat()
        });
        [0; PREFACE_BYTES].into_iter().chain(frames).collect()
    }

    #[test]
    fn fragments_are_found_however_the_bytes_are_cut() {
        let bytes = connection(&[
            (DATA, 0, 1),
            (HEADERS, 0, 9),
            (DATA, 1, 0),
            (DATA, 0, FRAGMENT_BYTES),
            (DATA, PADDED, FRAGMENT_BYTES),
            (DATA, 1, 300),
        ]);
        for size in [1, 4, 9, 24, 1000, bytes.len()] {
            let mut pacer = Pacer::new();
            let taken = bytes.chunks(size).map(|chunk| pacer.take(chunk));
            let sums = taken.fold((0, 0), |sums, it| (sums.0 + it.bytes, sums.1 + it.fragments));
            assert_eq!(sums, (bytes.len(), 3));
        }
    }

    #[tokio::test]
    async fn a_burst_of_requests_is_taken_in_turns() {
        let (bytes, mut pacer) = (connection(&[(HEADERS, 5, 1); 40]), Pacer::new());
        let (mut rest, mut turns) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            poll_fn(|cx| pacer.poll_turn(cx)).await;
            rest = &rest[pacer.take(rest).bytes..];
            turns.push(pacer.frames / FRAMES_PER_REQUEST);
        }
        assert_eq!(turns, [16, 16, 8]);
    }
}
