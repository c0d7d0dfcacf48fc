//! The pacer counts the frames of a client's HTTP/2 connection, and hands hyper a burst in turns.
//!
//! One read can hold hundreds of requests. Without pacing, a few connections could keep a worker's
//! run queue so long that every step of another client's request waited behind them.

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

/// A DATA frame below this size is a fragment. The weight of an unread body covers larger ones.
pub(super) const FRAGMENT_BYTES: usize = 8 * 1024;

/// One turn takes this many frames, and a request counts as several.
pub(super) const FRAMES_PER_TURN: usize = 256;
const FRAMES_PER_REQUEST: usize = 16;

/// The frame format is in RFC 9113, section 4.1.
const PREFACE_BYTES: usize = 24;
const HEADER_BYTES: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const PADDED: u8 = 8;

thread_local! {
    /// The gate lets one bursting connection continue in each round of its worker's run queue.
    static BURST_GATE: Arc<Semaphore> = Arc::new(Semaphore::new(1));
}

#[derive(Debug)]
pub(super) struct Pacer {
    /// This many bytes come before the next frame's header.
    skip: usize,
    header: SmallVec<[u8; HEADER_BYTES]>,
    /// The current turn has taken this many frames.
    frames: usize,
    /// The wait is its own task, because hyper may stop polling and would then block the gate.
    next_turn: Option<JoinHandle<()>>,
}

/// This is the part of a read that belongs to the current turn.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct PacedRead {
    pub(super) bytes: usize,
    /// This many [fragments](super::fragments) begin in it.
    pub(super) fragments: usize,
}

impl Pacer {
    pub(super) fn new() -> Self {
        Self { skip: PREFACE_BYTES, header: SmallVec::new(), frames: 0, next_turn: None }
    }

    /// Returns `Pending` from the end of one turn to the start of the next.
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

    /// Resets the turn when the client has nothing more to send, since that was no burst.
    pub(super) fn note_pause(&mut self) {
        self.frames = 0;
    }

    /// Consumes as much of `bytes` as the current turn allows.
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
