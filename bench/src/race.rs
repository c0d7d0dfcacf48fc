//! Running contestants in turns, so that a change in the machine's load hits them all.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::{Report, Result};

/// What one contestant did in one round.
#[derive(Clone, Copy, Debug, Default)]
pub struct Round {
    /// What the round took: CPU time, where the work allows it.
    pub time: Duration,
    pub admitted: u64,
    pub refused: u64,
}

impl Round {
    /// Times `calls` calls of `is_admitted`, each with its number, in this thread's CPU time.
    #[inline]
    pub fn of(calls: usize, mut is_admitted: impl FnMut(usize) -> bool) -> Self {
        let start = thread_cpu_time();
        let admitted = (0..calls).filter(|&call| is_admitted(call)).count() as u64;
        Self { time: thread_cpu_time() - start, admitted, refused: calls as u64 - admitted }
    }

    /// The work of two threads together.
    pub fn plus(self, other: Self) -> Self {
        Self {
            time: self.time + other.time,
            admitted: self.admitted + other.admitted,
            refused: self.refused + other.refused,
        }
    }

    /// The time of one request.
    pub fn nanos_each(&self) -> f64 {
        self.time.as_nanos() as f64 / (self.admitted + self.refused) as f64
    }
}

/// What every contestant must have answered for its time to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    Admitted,
    Refused,
    /// Some of each, over all rounds.
    Mixed,
}

impl Expect {
    fn is_met_by(self, total: Round) -> bool {
        (total.admitted > 0, total.refused > 0) == (self != Self::Refused, self != Self::Admitted)
    }
}

/// A name, and a way to run one round.
pub struct Contestant<'a> {
    name: String,
    round: Box<dyn FnMut() -> Round + 'a>,
}

impl<'a> Contestant<'a> {
    pub fn new(name: impl Into<String>, round: impl FnMut() -> Round + 'a) -> Self {
        Self { name: name.into(), round: Box::new(round) }
    }
}

impl Report {
    /// Records the median time per request of the first contestant, ours, beside each other's.
    /// Of peers with one name, which are its variants, the fastest counts.
    ///
    /// One more round comes first, to warm up and to use up quotas; it is not timed or checked.
    pub fn race<'a>(
        &mut self,
        cell: &str,
        expect: Expect,
        rounds: usize,
        contestants: impl IntoIterator<Item = Contestant<'a>>,
    ) -> Result {
        if !self.wants(cell) {
            return Ok(());
        }
        let mut runs: Vec<_> = contestants.into_iter().map(|it| (it, Vec::new())).collect();
        let count = runs.len();
        for round in 0..=rounds {
            // The order rotates, so that nobody always finds the caches as one rival left them.
            for turn in 0..count {
                let (contestant, results) = &mut runs[(round + turn) % count];
                results.extend(Some((contestant.round)()).filter(|_| round > 0));
            }
        }
        let mut medians = Vec::new();
        for (Contestant { name, .. }, results) in runs {
            let total = results.iter().copied().fold(Round::default(), Round::plus);
            if !expect.is_met_by(total) {
                return Err(format!("{cell}: expected {expect:?}, but {name} had {total:?}").into());
            }
            medians.push((name, median(results.iter().map(Round::nanos_each))));
        }
        let ((_, ours), peers) = medians.split_first().ok_or("a race needs contestants")?;
        for variants in peers.chunk_by(|a, b| a.0 == b.0) {
            let best = variants.iter().map(|(_, time)| *time).fold(f64::INFINITY, f64::min);
            self.record(cell, &variants[0].0, "ns", *ours, best);
        }
        Ok(())
    }
}

/// The middle value; NaN if there is none.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// The CPU time that this thread has used.
pub fn thread_cpu_time() -> Duration {
    read(ClockId::ThreadCPUTime)
}

/// The CPU time that all threads of this process have used.
pub fn process_cpu_time() -> Duration {
    read(ClockId::ProcessCPUTime)
}

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().expect("CPU time is never negative")
}
