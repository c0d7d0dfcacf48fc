//! What a replay gathers as it goes.

use hashbrown::HashSet;
use http::{HeaderMap, HeaderName, Method, header};
use turnike::{Algorithm, Limit, ManualClock, Turnike};

use super::{
    clients::Clients,
    log::{Nanos, Request, SECOND},
    peaks::Peaks,
    tally::Tally,
};
use crate::error::{Context, Result};

pub(super) struct Findings {
    pub(super) turnike: Turnike,
    pub(super) clients: Clients,
    pub(super) all: Tally,
    pub(super) policies: Vec<(String, Tally)>,
    /// In the order of the engine's statistics.
    pub(super) limits: Vec<Measured>,
    /// Without durations, concurrency limits let everything pass.
    pub(super) has_durations: bool,
    /// The times of the first request and of the last.
    pub(super) span: Option<(Nanos, Nanos)>,
    /// Requests that were too far out of order to be put back.
    pub(super) late: u64,
    /// Requests that no limit applied to.
    pub(super) unlimited: u64,
    /// `OPTIONS` requests of which the log has no `Origin`.
    pub(super) possible_preflights: u64,
    pub(super) headers_seen: HashSet<HeaderName>,
}

pub(super) struct Measured {
    pub(super) policy: usize,
    pub(super) limit: Limit,
    /// `None` for a limit that the logs cannot judge.
    pub(super) peaks: Option<Peaks>,
    /// For concurrency, the requests under it whose lines had no duration.
    pub(super) untimed: u64,
}

pub(super) fn is_concurrency(limit: &Limit) -> bool {
    limit.algorithm == Some(Algorithm::Concurrency)
}

impl Findings {
    pub(super) fn new(turnike: &Turnike, clock: &ManualClock, has_durations: bool) -> Result<Self> {
        let (config, statistics) = (turnike.config(), turnike.statistics());
        let policies: Vec<_> =
            statistics.policies.into_iter().map(|it| (it.name, Tally::default())).collect();
        let mut limits = Vec::new();
        for it in statistics.limits {
            let is_judged = has_durations || !is_concurrency(&it.limit);
            let peaks = is_judged.then(|| Peaks::new(&it.limit, clock, config.store.max_keys));
            limits.push(Measured {
                policy: policies.partition_point(|(name, _)| *name < it.policy),
                peaks: peaks.transpose().context(|| format!("cannot follow {:?}", it.policy))?,
                limit: it.limit,
                untimed: 0,
            });
        }
        Ok(Self {
            turnike: turnike.clone(),
            clients: Clients::new(&config.clients)?,
            all: Tally::default(),
            policies,
            limits,
            has_durations,
            span: None,
            late: 0,
            unlimited: 0,
            possible_preflights: 0,
            headers_seen: HashSet::new(),
        })
    }

    /// Takes note of a request before it is decided.
    pub(super) fn notice(&mut self, request: &Request) {
        match &mut self.span {
            Some((_, last)) => *last = request.time,
            None => {
                self.span = Some((request.time, request.time));
                for tally in self.tallies() {
                    tally.timeline.reach(request.time / SECOND);
                }
            }
        }
        let headers = request.headers.0.as_deref();
        self.headers_seen.extend(headers.into_iter().flat_map(HeaderMap::keys).cloned());
        if request.method == Method::OPTIONS {
            let has_origin = headers.is_some_and(|it| it.contains_key(header::ORIGIN));
            self.possible_preflights += u64::from(!has_origin);
        }
    }

    /// Completes the counts, and gives all timelines the same bins.
    pub(super) fn close(&mut self) {
        let (_, last) = self.span.unwrap_or_default();
        for tally in self.tallies() {
            tally.flush();
            tally.timeline.reach(last / SECOND);
        }
        for Measured { peaks, untimed, .. } in &mut self.limits {
            // Peaks that leave requests out would suggest too low a limit.
            peaks.take_if(|_| *untimed > 0);
            peaks.iter_mut().for_each(Peaks::flush);
        }
    }

    fn tallies(&mut self) -> impl Iterator<Item = &mut Tally> {
        self.policies.iter_mut().map(|(_, tally)| tally).chain([&mut self.all])
    }
}
