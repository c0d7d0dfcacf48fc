//! The report's notes say what the logs could not tell about these rules.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use turnike::{Algorithm, Limit, Per};

use super::{
    log::{Format, Nanos, SECOND, Summary},
    stats::ReplayStats,
    text::{counted, share},
};

/// For periods shorter than this, time stamps in whole seconds are too coarse.
const SHORT_PERIOD: Duration = Duration::from_secs(10);

pub(super) fn notes(stats: &ReplayStats, logs: &[Summary], tier: Option<&str>) -> Vec<String> {
    // This lists the policies that were used and have a limit which passes `test`.
    let having = |test: &dyn Fn(&Limit) -> bool| {
        let policies = stats.limits.iter().filter(|it| test(&it.limit));
        let used = policies.map(|it| &stats.policies[it.policy]);
        let names: BTreeSet<_> =
            used.filter(|(_, totals)| !totals.clients.is_empty()).map(|it| it.0.as_str()).collect();
        (!names.is_empty()).then(|| Vec::from_iter(names).join(", "))
    };
    let mut notes = Vec::from_iter(proxy(stats));

    let tiered = having(&|limit| limit.tier.is_some());
    notes.extend(match (tier, tiered) {
        (Some(tier), _) => {
            Some(format!("Each address was replayed as one caller in the tier {tier}."))
        }
        (None, Some(policies)) => Some(format!(
            "Logs do not tell tiers ({policies}): every client was anonymous, unless [tiers] lists \
             its address. --tier NAME replays all as one tier."
        )),
        (None, None) => having(&|limit| limit.per.contains(&Per::Caller)).map(|_| {
            "Logs hold no verified identity, so each address counted as one caller.".to_owned()
        }),
    });

    let parts: BTreeSet<_> = stats.limits.iter().flat_map(|it| &it.limit.per).collect();
    for part in parts {
        let is_missing = match part {
            Per::Attr(_) => true,
            Per::Header(name) => !stats.headers_seen.iter().any(|seen| seen == name.as_str()),
            _ => false,
        };
        let policies = having(&|limit| is_missing && limit.per.contains(part));
        notes.extend(policies.map(|policies| {
            format!("The logs do not show {part}, so it was replaced by the address ({policies}).")
        }));
    }

    if stats.has_durations {
        let partial = stats.limits.iter().filter(|it| it.untimed > 0);
        let partial = BTreeSet::from_iter(partial.map(|it| (it.policy, it.untimed)));
        notes.extend(partial.into_iter().map(|(policy, untimed)| {
            format!(
                "A concurrency limit was not judged in full ({}): {} under it had no duration and \
                 counted as ending at once, so it may have refused too few.",
                stats.policies[policy].0,
                counted(untimed, "request")
            )
        }));
    } else {
        let policies = having(&|limit| limit.algorithm == Some(Algorithm::Concurrency));
        notes.extend(policies.map(|policies| {
            format!(
                "Concurrency limits were not judged and let everything pass ({policies}): that \
                 needs a duration on each line, as in the JSON logs of Caddy and Traefik."
            )
        }));
    }
    if logs.iter().any(|log| log.formats.contains(&Format::Common)) {
        let policies = having(&|limit| !limit.period.is_zero() && limit.period < SHORT_PERIOD);
        notes.extend(policies.map(|policies| {
            format!(
                "Common and combined logs give whole seconds, and nginx stamps a request's end, \
                 so limits with short periods are only roughly judged ({policies})."
            )
        }));
    }
    notes.extend(having(&|limit| limit.weighted).map(|policies| {
        format!("Weighted limits were charged each route's cost; logs show no other ({policies}).")
    }));
    if stats.possible_preflights > 0 {
        notes.push(format!(
            "The logs have no CORS headers for {}, so none counted as a preflight.",
            counted(stats.possible_preflights, "OPTIONS request")
        ));
    }
    if stats.turnike.statistics().limits.iter().any(|limit| limit.stats.overflowed > 0) {
        notes.push(
            "More clients were active at once than max_keys allows, so some shared a budget, and \
             their peaks may be too high."
                .to_owned(),
        );
    }
    let empty = logs.iter().filter(|log| log.requests == 0);
    notes.extend(empty.map(|log| format!("{} is empty.", log.name)));
    notes
}

/// Warns if the log seems to be from behind a load balancer, where many clients look like one.
fn proxy(stats: &ReplayStats) -> Option<String> {
    const ENOUGH_TO_TELL: u64 = 100;
    let is_proxy = |client: IpAddr| {
        stats.turnike.trusts(client)
            || match client {
                IpAddr::V4(v4) => v4.is_private() || v4.is_loopback(),
                IpAddr::V6(v6) => v6.is_unique_local() || v6.is_loopback() || v6.is_unspecified(),
            }
    };
    let clients = stats.all.clients.iter();
    let internal: u64 = clients.filter(|it| is_proxy(*it.0)).map(|it| it.1.requests).sum();
    let all = stats.all.timeline.total().requests;
    (all >= ENOUGH_TO_TELL && internal > all / 2).then(|| {
        format!(
            "{} of the requests count against private addresses or trusted proxies. If those are \
             proxies, the log must hold the forwarded header and trusted_proxies must list them.",
            share(internal, all)
        )
    })
}

/// Describes the `late` lines, and returns the `--reorder` option that would cover them.
pub(super) fn late_lines(late: u64, disorder: Nanos) -> (String, String) {
    let needed = humantime::format_duration(Duration::from_secs(disorder.div_ceil(SECOND)));
    (
        format!("{} came too far out of order to be put back", counted(late, "line")),
        format!("--reorder {}", needed.to_string().replace(' ', "")),
    )
}
