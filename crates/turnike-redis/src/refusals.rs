//! The memory of refusals, which answers a flood without asking Redis.
//!
//! A refusal is repeated only to the very same question, and only while this process has neither
//! charged nor amended any of its keys. What other processes do shows after [`MAX_AGE`] at most.

use std::{
    hash::BuildHasher,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use foldhash::fast::RandomState;
use parking_lot::Mutex;
use turnike_core::{
    clock::{Clock, Nanos},
    store::{Availability, LimitStatus, StoreCharge, StoreRequest},
};

const MAX_AGE: Nanos = 500_000_000;

// Whatever shares a place in these tables only costs the other a trip to Redis.
const MEMORIES: usize = 16_384;
const WORDS: usize = 4096;

/// A key's word counts its adjustments under way below this bit, and its changes from it up.
const CHANGE: u64 = 1 << 24;

pub(crate) struct Refusals {
    clock: Clock,
    hasher: RandomState,
    words: Arc<[AtomicU64]>,
    memories: Box<[Mutex<Option<Box<Memory>>>]>,
    /// A bit for each memory, small enough to stay in the cache for the questions that have none.
    occupied: Box<[AtomicU64]>,
}

struct Memory {
    question: StoreRequest,
    readings: Vec<LimitStatus>,
    version: Version,
    heard_at: Nanos,
    until: Nanos,
}

/// Differs after any change to a question's keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Version(u64);

/// An adjustment under way, during which its key's refusals are neither kept nor repeated.
pub(crate) struct Amending {
    words: Arc<[AtomicU64]>,
    slot: usize,
}

impl Drop for Amending {
    fn drop(&mut self) {
        self.words[self.slot].fetch_add(CHANGE - 1, SeqCst);
    }
}

impl Refusals {
    pub(crate) fn new(clock: Clock) -> Self {
        Self {
            clock,
            hasher: RandomState::default(),
            occupied: (0..MEMORIES / 64).map(|_| AtomicU64::new(0)).collect(),
            words: (0..WORDS).map(|_| AtomicU64::new(0)).collect(),
            memories: (0..MEMORIES).map(|_| Mutex::new(None)).collect(),
        }
    }

    pub(crate) fn now(&self) -> Nanos {
        self.clock.precise()
    }

    fn slot(&self, charge: &StoreCharge) -> usize {
        self.hasher.hash_one(charge.key) as usize % WORDS
    }

    /// The question's place, and the word and the bit that say whether it is taken.
    fn memory(&self, question: &StoreRequest) -> (&Mutex<Option<Box<Memory>>>, &AtomicU64, u64) {
        let place = self.hasher.hash_one(question) as usize % MEMORIES;
        (&self.memories[place], &self.occupied[place / 64], 1 << (place % 64))
    }

    /// To be taken before a question is sent. `None` while one of its keys is being amended.
    pub(crate) fn version(&self, question: &StoreRequest) -> Option<Version> {
        let add = |sum: u64, charge| {
            let word = self.words[self.slot(charge)].load(SeqCst);
            word.is_multiple_of(CHANGE).then(|| sum.wrapping_add(word))
        };
        question.charges.iter().try_fold(0, add).map(Version)
    }

    pub(crate) fn amending(&self, charge: &StoreCharge) -> Amending {
        let slot = self.slot(charge);
        self.words[slot].fetch_add(1, SeqCst);
        Amending { words: Arc::clone(&self.words), slot }
    }

    pub(crate) fn note_charged(&self, question: &StoreRequest) {
        for charge in question.charges.iter().filter(|charge| charge.cost > 0) {
            self.words[self.slot(charge)].fetch_add(CHANGE, SeqCst);
        }
    }

    /// Keeps the answer to a question sent at `asked_at`, if only time can change it.
    pub(crate) fn note(
        &self,
        question: &StoreRequest,
        readings: &[LimitStatus],
        version: Version,
        asked_at: Nanos,
    ) {
        let (mut is_refused, mut lasts) = (false, MAX_AGE);
        for (charge, reading) in question.charges.iter().zip(readings) {
            match reading.availability {
                Availability::Now => continue,
                Availability::After(wait) => lasts = lasts.min(wait),
                Availability::Never => {}
                _ => return,
            }
            is_refused |= !charge.shadow && charge.cost > 0;
        }
        if is_refused {
            // Redis read its clock between the two moments. Ending early refuses nobody who is due,
            // and counting down from late tells nobody to come back too soon.
            let (until, heard_at) = (asked_at + lasts, self.now());
            let (asked, readings) = (question.clone(), readings.to_vec());
            let memory = Box::new(Memory { question: asked, readings, version, heard_at, until });
            let (place, occupied, bit) = self.memory(question);
            let mut place = place.lock();
            *place = Some(memory);
            occupied.fetch_or(bit, SeqCst);
        }
    }

    pub(crate) fn recall(&self, question: &StoreRequest) -> Option<Vec<LimitStatus>> {
        let (place, occupied, bit) = self.memory(question);
        if occupied.load(SeqCst) & bit == 0 {
            return None;
        }
        let (mut place, now) = (place.lock(), self.now());
        let is_stale = |memory: &mut Box<Memory>| {
            now >= memory.until || self.version(&memory.question) != Some(memory.version)
        };
        if place.take_if(is_stale).is_some() {
            occupied.fetch_and(!bit, SeqCst);
        }
        let memory = place.as_ref().filter(|memory| memory.question == *question)?;
        let age = now.saturating_sub(memory.heard_at);
        let aged = |status: &LimitStatus| {
            let mut status = *status;
            if let Availability::After(wait) = &mut status.availability {
                *wait = wait.saturating_sub(age);
            }
            status.reset_in = status.reset_in.saturating_sub(age);
            status
        };
        Some(memory.readings.iter().map(aged).collect())
    }
}
