//! A replay gathers these statistics as it goes.

use hashbrown::HashSet;
use http::{HeaderMap, HeaderName, Method, header};
use turnike::{Algorithm, Limit, ManualClock, Turnike};

use super::{
    clients::ClientResolver,
    log::{LoggedRequest, Nanos, SECOND},
    peaks::Peaks,
    totals::Totals,
};
use crate::error::{Result, ResultExt};

pub(super) struct ReplayStats {
    pub(super) turnike: Turnike,
    pub(super) clients: ClientResolver,
    pub(super) all: Totals,
    pub(super) policies: Vec<(String, Totals)>,
    /// The limits are in the same order as in the limiter's statistics.
    pub(super) limits: Vec<MeasuredLimit>,
    /// Without durations, concurrency limits let everything pass.
    pub(super) has_durations: bool,
    /// These are the times of the first and the last request.
    pub(super) span: Option<(Nanos, Nanos)>,
    /// This many requests were too far out of order to be put back.
    pub(super) late: u64,
    /// No limit applied to this many requests.
    pub(super) unlimited: u64,
    /// This many `OPTIONS` requests were logged without an `Origin` header.
    pub(super) possible_preflights: u64,
    pub(super) headers_seen: HashSet<HeaderName>,
}

pub(super) struct MeasuredLimit {
    pub(super) policy: usize,
    pub(super) limit: Limit,
    /// A limit that the logs cannot judge has no peaks.
    pub(super) peaks: Option<Peaks>,
    /// This many requests under a concurrency limit were logged without a duration.
    pub(super) untimed: u64,
}

pub(super) fn is_concurrency(limit: &Limit) -> bool {
    limit.algorithm == Some(Algorithm::Concurrency)
}

impl ReplayStats {
    pub(super) fn new(turnike: &Turnike, clock: &ManualClock, has_durations: bool) -> Result<Self> {
        let (config, statistics) = (turnike.config(), turnike.statistics());
        let policies: Vec<_> =
            statistics.policies.into_iter().map(|it| (it.name, Totals::default())).collect();
        let mut limits = Vec::new();
        for it in statistics.limits {
            let is_judged = has_durations || !is_concurrency(&it.limit);
            let peaks = is_judged.then(|| Peaks::new(&it.limit, clock, config.store.max_keys));
            limits.push(MeasuredLimit {
                policy: policies.partition_point(|(name, _)| *name < it.policy),
                peaks: peaks.transpose().context(|| format!("cannot follow {:?}", it.policy))?,
                limit: it.limit,
                untimed: 0,
            });
        }
        Ok(Self {
            turnike: turnike.clone(),
            clients: ClientResolver::new(&config.clients)?,
            all: Totals::default(),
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

    /// Records a request before it is decided.
    pub(super) fn notice(&mut self, request: &LoggedRequest) {
        match &mut self.span {
            Some((_, last)) => *last = request.time,
            None => {
                self.span = Some((request.time, request.time));
                for totals in self.all_totals() {
                    totals.timeline.reach(request.time / SECOND);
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
        for totals in self.all_totals() {
            totals.flush();
            totals.timeline.reach(last / SECOND);
        }
        for MeasuredLimit { peaks, untimed, .. } in &mut self.limits {
            // Peaks that leave requests out would suggest too low a limit.
            peaks.take_if(|_| *untimed > 0);
            peaks.iter_mut().for_each(Peaks::flush);
        }
    }

    fn all_totals(&mut self) -> impl Iterator<Item = &mut Totals> {
        self.policies.iter_mut().map(|(_, totals)| totals).chain([&mut self.all])
    }
}
