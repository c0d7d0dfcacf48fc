//! The report is plain data, from which the JSON, the text and the page are all made.

use std::{cmp::Reverse, net::IpAddr};

use jiff::Timestamp;
use serde::Serialize;
use turnike::{Algorithm, Per, config::describe};

use super::{
    clients::ClientResolver,
    log::{SECOND, SHOWN_LINES, Skipped, Summary},
    stats::{MeasuredLimit, ReplayStats},
    totals::{ClientRefusals, Counts, Timeline, Totals},
};
use crate::terminal;

const MOST_REFUSED: usize = 10;

#[derive(Debug, Serialize)]
pub(super) struct ReplayReport {
    #[serde(flatten)]
    pub(super) all: TrafficReport,
    /// No limit applied to this many requests.
    pub(super) unlimited: u64,
    pub(super) skipped_lines: u64,
    pub(super) late_lines: u64,
    pub(super) first_request: Timestamp,
    pub(super) last_request: Timestamp,
    pub(super) notes: Vec<String>,
    pub(super) first_skipped: Vec<Skipped>,
    pub(super) logs: Vec<Summary>,
    pub(super) policies: Vec<PolicyReport>,
}

#[derive(Debug, Serialize)]
pub(super) struct TrafficReport {
    #[serde(flatten)]
    pub(super) counts: Counts,
    pub(super) clients: u64,
    pub(super) clients_refused: u64,
    /// This many clients were refused or made to wait.
    pub(super) clients_affected: u64,
    pub(super) most_refused: Vec<RefusedClientReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) timeline: Option<Timeline>,
}

#[derive(Debug, Serialize)]
pub(super) struct RefusedClientReport {
    pub(super) client: String,
    pub(super) requests: u64,
    pub(super) refused: u64,
    pub(super) first_refused_at: Timestamp,
    pub(super) first_refused_request: String,
}

#[derive(Debug, Serialize)]
pub(super) struct PolicyReport {
    pub(super) name: String,
    #[serde(flatten)]
    pub(super) outcomes: TrafficReport,
    pub(super) limits: Vec<LimitReport>,
}

#[derive(Debug, Serialize)]
pub(super) struct LimitReport {
    pub(super) limit: String,
    /// This names the setting that the peaks are compared with: `limit` or `capacity`.
    pub(super) setting: &'static str,
    pub(super) value: u64,
    /// This is true if each client has one budget, and each budget one client.
    pub(super) is_per_client: bool,
    /// A limit is not judged if the logs cannot tell what it would do.
    pub(super) is_judged: bool,
    /// A shadow limit would have refused this many of the admitted requests.
    pub(super) shadow_refused: Option<u64>,
    /// There are no peaks if the limit is not judged or applied to no request.
    pub(super) peaks: Option<PeakReport>,
}

#[derive(Debug, Serialize)]
pub(super) struct PeakReport {
    pub(super) budgets: u64,
    /// This many budgets peaked above the setting.
    pub(super) over: u64,
    pub(super) median: u64,
    /// This is the smallest setting that leaves 99% of the budgets untouched.
    pub(super) p99: u64,
    pub(super) p99_9: u64,
    pub(super) max: u64,
    /// Each peak is listed with the number of budgets that had it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) spread: Vec<(u64, u64)>,
}

impl ReplayReport {
    pub(super) fn new(stats: &ReplayStats, logs: Vec<Summary>, notes: Vec<String>) -> Self {
        let (config, statistics) = (stats.turnike.config(), stats.turnike.statistics());
        let mut policies: Vec<_> = (stats.policies.iter())
            .map(|(name, totals)| PolicyReport {
                name: name.clone(),
                outcomes: TrafficReport::new(totals, &stats.clients),
                limits: Vec::new(),
            })
            .collect();
        for (watched, it) in stats.limits.iter().zip(&statistics.limits) {
            policies[watched.policy]
                .limits
                .push(LimitReport::new(watched, it.stats.shadow_refused));
        }
        // The built-in preflight policy is shown only if it applied to a request.
        policies.retain(|it| it.outcomes.clients > 0 || config.policies.contains_key(&it.name));
        policies
            .sort_by_key(|it| Reverse((it.outcomes.counts.refused, it.outcomes.counts.requests)));
        let (first, last) = stats.span.unwrap_or_default();
        let skipped = logs.iter().flat_map(|log| &log.first_skipped);
        Self {
            all: TrafficReport::new(&stats.all, &stats.clients),
            unlimited: stats.unlimited,
            skipped_lines: logs.iter().map(|log| log.skipped_lines).sum(),
            late_lines: stats.late,
            first_request: timestamp(first / SECOND),
            last_request: timestamp(last / SECOND),
            notes,
            first_skipped: skipped.take(SHOWN_LINES).cloned().collect(),
            logs,
            policies,
        }
    }

    /// Leaves out the series that only charts need.
    pub(super) fn drop_chart_data(&mut self) {
        self.all.timeline = None;
        for policy in &mut self.policies {
            policy.outcomes.timeline = None;
            let peaks = policy.limits.iter_mut().filter_map(|limit| limit.peaks.as_mut());
            peaks.for_each(|peaks| peaks.spread.clear());
        }
    }
}

impl TrafficReport {
    fn new(totals: &Totals, clients: &ClientResolver) -> Self {
        let affected = (totals.clients.iter()).filter_map(|(client, counts)| {
            Some((*client, counts.requests, counts.refusals.as_deref()?))
        });
        let mut refused: Vec<_> = affected.clone().filter(|(.., it)| it.refused > 0).collect();
        refused.sort_unstable_by_key(|(client, _, refusals)| (Reverse(refusals.refused), *client));
        let listed = |&(client, requests, refusals): &(IpAddr, u64, &ClientRefusals)| {
            let (second, request) = refusals.first_refused.as_ref()?;
            Some(RefusedClientReport {
                client: clients.name(client),
                requests,
                refused: refusals.refused,
                first_refused_at: timestamp(*second),
                first_refused_request: terminal::safe(request).into_owned(),
            })
        };
        Self {
            counts: totals.timeline.total(),
            clients: totals.clients.len() as u64,
            clients_refused: refused.len() as u64,
            clients_affected: affected.count() as u64,
            most_refused: refused.iter().take(MOST_REFUSED).filter_map(listed).collect(),
            timeline: Some(totals.timeline.clone()),
        }
    }
}

impl LimitReport {
    fn new(MeasuredLimit { limit, peaks, .. }: &MeasuredLimit, shadow_refused: u64) -> Self {
        let value = limit.capacity.unwrap_or(limit.count);
        Self {
            limit: describe(limit),
            setting: if limit.algorithm == Some(Algorithm::Bucket) { "capacity" } else { "limit" },
            value,
            is_per_client: limit.per.iter().all(|per| matches!(per, Per::Caller | Per::Ip)),
            is_judged: peaks.is_some(),
            shadow_refused: (limit.shadow && peaks.is_some()).then_some(shadow_refused),
            peaks: peaks.as_ref().and_then(|peaks| PeakReport::new(peaks.spread(), value)),
        }
    }
}

impl PeakReport {
    fn new(spread: Vec<(u64, u64)>, setting: u64) -> Option<Self> {
        let above = |level| spread.iter().filter(move |it| it.0 > level).map(|it| it.1).sum();
        let budgets: u64 = above(0);
        let covering = |per_mille: u64| {
            let mut covered = 0;
            let enough = spread.iter().find(|(_, count)| {
                covered += count;
                covered * 1000 >= budgets * per_mille
            });
            enough.map(|(peak, _)| *peak)
        };
        Some(Self {
            budgets,
            over: above(setting),
            median: covering(500)?,
            p99: covering(990)?,
            p99_9: covering(999)?,
            max: covering(1000)?,
            spread,
        })
    }
}

fn timestamp(second: u64) -> Timestamp {
    Timestamp::from_second(second as i64).unwrap_or_default()
}
