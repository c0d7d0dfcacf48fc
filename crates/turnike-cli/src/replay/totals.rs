//! Totals count what became of the requests: overall, over time, and by policy and client.

use std::net::IpAddr;

use hashbrown::HashMap;
use serde::Serialize;

use super::log::{LoggedRequest, SECOND};

/// A chart has at most this many points.
const MAX_BINS: u64 = 180;

/// Each bin width, in seconds, divides the next, so bins merge exactly. Past a day they double.
const WIDTHS: [u64; 13] = [1, 5, 10, 30, 60, 300, 600, 1800, 3600, 10_800, 21_600, 43_200, 86_400];

/// Large tables are updated this many entries at a time, so that their cache misses overlap.
pub(super) const BATCH: usize = 256;

/// At most this much of a request's method and path is shown.
const MAX_PATH: usize = 100;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(super) struct Counts {
    pub(super) requests: u64,
    /// These requests were admitted, at once or after a wait.
    pub(super) admitted: u64,
    /// These requests waited, whether or not they were admitted.
    pub(super) queued: u64,
    pub(super) refused: u64,
}

impl Counts {
    fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.admitted += other.admitted;
        self.queued += other.queued;
        self.refused += other.refused;
    }
}

#[derive(Debug, Default)]
pub(super) struct ClientCounts {
    pub(super) requests: u64,
    /// The refusals are boxed, because most clients have none.
    pub(super) refusals: Option<Box<ClientRefusals>>,
}

#[derive(Debug, Default)]
pub(super) struct ClientRefusals {
    pub(super) queued: u64,
    pub(super) refused: u64,
    /// The first refusal is kept as its Unix second, and its method and path.
    pub(super) first_refused: Option<(u64, String)>,
}

/// Totals cover the requests that one policy applied to, or all requests.
#[derive(Debug, Default)]
pub(super) struct Totals {
    pub(super) clients: HashMap<IpAddr, ClientCounts>,
    pub(super) timeline: Timeline,
    /// These clients' requests have not been added to `clients` yet.
    batch: Vec<IpAddr>,
}

impl Totals {
    pub(super) fn count(&mut self, client: IpAddr, request: &LoggedRequest, outcome: Counts) {
        let second = request.time / SECOND;
        self.timeline.add(second, outcome);
        self.batch.push(client);
        if self.batch.len() == BATCH {
            self.flush();
        }
        if outcome.queued + outcome.refused == 0 {
            return;
        }
        let refusals = self.clients.entry(client).or_default().refusals.get_or_insert_default();
        refusals.queued += outcome.queued;
        refusals.refused += outcome.refused;
        if outcome.refused > 0 && refusals.first_refused.is_none() {
            let mut line = format!("{} {}", request.method, request.shown_path());
            line.truncate(line.floor_char_boundary(MAX_PATH));
            refusals.first_refused = Some((second, line));
        }
    }

    pub(super) fn flush(&mut self) {
        for client in self.batch.drain(..) {
            self.clients.entry(client).or_default().requests += 1;
        }
    }
}

/// A timeline counts requests by time of arrival, in bins that widen as the log goes on.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Timeline {
    /// The first bin starts at this Unix second.
    start: u64,
    bin_seconds: u64,
    bins: Vec<Counts>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { start: 0, bin_seconds: 1, bins: Vec::new() }
    }
}

impl Timeline {
    /// Extends the bins to `second`, and returns its bin. The first call sets their start.
    pub(super) fn reach(&mut self, second: u64) -> &mut Counts {
        if self.bins.is_empty() {
            self.start = second;
        }
        while second.saturating_sub(self.start) >= self.bin_seconds * MAX_BINS {
            self.widen();
        }
        let bin = (second.saturating_sub(self.start) / self.bin_seconds) as usize;
        if bin >= self.bins.len() {
            self.bins.resize(bin + 1, Counts::default());
        }
        &mut self.bins[bin]
    }

    fn add(&mut self, second: u64, outcome: Counts) {
        self.reach(second).add(outcome);
    }

    fn widen(&mut self) {
        let width = WIDTHS.into_iter().find(|width| *width > self.bin_seconds);
        let width = width.unwrap_or(2 * self.bin_seconds);
        let start = self.start - self.start % width;
        let mut wider = Self { start, bin_seconds: width, bins: vec![Counts::default()] };
        for (index, counts) in self.bins.iter().enumerate() {
            wider.add(self.start + index as u64 * self.bin_seconds, *counts);
        }
        *self = wider;
    }

    pub(super) fn total(&self) -> Counts {
        let mut total = Counts::default();
        self.bins.iter().for_each(|counts| total.add(*counts));
        total
    }
}
