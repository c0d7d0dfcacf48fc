//! The [statistics](crate::Turnike::statistics) as Prometheus metrics. They are worked out at each
//! scrape, so requests pay nothing for them.
//!
//! ```
//! # use axum::{Router, routing::get};
//! # let turnike = turnike::Turnike::builder().build()?;
//! let admin: Router =
//!     Router::new().route("/metrics", get(move || async move { turnike.metrics_response() }));
//! # Ok::<(), turnike::ConfigError>(())
//! ```

use std::fmt;

pub use prometheus_client::{self, encoding::prometheus_text::CONTENT_TYPE};
use prometheus_client::{
    encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet},
    metrics::MetricType,
};
use turnike_core::{Algorithm, WaitTimes};

use super::{LimitStatistics, Statistics};

/// Writes `statistics` as metrics.
pub(crate) fn encode(statistics: &Statistics, encoder: DescriptorEncoder<'_>) -> fmt::Result {
    let mut families = Families(encoder);
    families.of_policies(statistics)?;
    families.of_limits(&statistics.limits)?;
    families.of_instance(statistics)
}

type Labels<'a, const N: usize> = [(&'static str, &'a str); N];

struct Families<'a>(DescriptorEncoder<'a>);

impl Families<'_> {
    fn of_policies(&mut self, statistics: &Statistics) -> fmt::Result {
        let policies = statistics.policies.iter();
        self.counter(
            "admitted",
            "Requests that the policy applied to and that were admitted.",
            policies.clone().map(|policy| ([("policy", &*policy.name)], policy.admitted)),
        )?;
        let refusals = policies.flat_map(|policy| {
            policy.refused.iter().map(|it| {
                ([("policy", &*policy.name), ("path", &it.path), ("method", it.method)], it.count)
            })
        });
        self.counter("rejected", "Requests that the policy refused, by route pattern.", refusals)
    }

    /// Writes the metrics of limits. A limit has series only for what it can do, or has done before
    /// a reload.
    fn of_limits(&mut self, limits: &[LimitStatistics]) -> fmt::Result {
        let those = |has: fn(&LimitStatistics) -> bool| {
            let labelled = limits.iter().filter(move |it| has(it));
            labelled.map(|it| ([("policy", &*it.policy), ("limit", &*it.label)], &it.stats))
        };
        self.counter(
            "shadow_rejected",
            "Admitted requests that the shadow limit would have refused.",
            those(|it| it.limit.shadow || it.stats.shadow_refused > 0)
                .map(|(labels, stats)| (labels, stats.shadow_refused)),
        )?;
        let queues =
            those(|it| it.limit.queue > 0 || it.stats.waiting > 0 || it.stats.waits.count() > 0);
        self.gauge(
            "queue_length",
            "Requests now waiting in the limit's queues.",
            queues.clone().map(|(labels, stats)| (labels, stats.waiting)),
        )?;
        self.family(
            ("queue_wait_seconds", MetricType::Histogram),
            "How long requests waited in the limit's queues, whatever became of them.",
            queues.map(|(labels, stats)| (labels, &stats.waits)),
            histogram,
        )?;
        self.gauge(
            "permits_in_use",
            "Permits of the concurrency limit that this instance now holds.",
            those(|it| it.limit.algorithm == Some(Algorithm::Concurrency))
                .map(|(labels, stats)| (labels, stats.in_use)),
        )?;
        self.gauge(
            "tracked_keys",
            "Keys that the limit has an entry for in memory.",
            those(|_| true).map(|(labels, stats)| (labels, stats.tracked_keys)),
        )?;
        self.counter(
            "overflow",
            "Charges that went to a shared overflow cell because max_keys keys were tracked.",
            those(|it| it.limit.algorithm != Some(Algorithm::Concurrency))
                .map(|(labels, stats)| (labels, stats.overflowed)),
        )
    }

    fn of_instance(
        &mut self,
        Statistics { reloads, store, store_errors, .. }: &Statistics,
    ) -> fmt::Result {
        self.counter(
            "reloads",
            "Reloads of the rules. After a failure the running rules stay in force.",
            [
                ([("result", "success")], reloads.succeeded),
                ([("result", "failure")], reloads.failed),
            ],
        )?;
        self.gauge(
            "last_reload_successful",
            "0 while the latest reload of any file has failed, else 1.",
            [([], reloads.last_error.is_none().into())],
        )?;
        self.gauge(
            "reloads_waiting",
            "Changed files that are held open by their writer, or keep changing.",
            [([], reloads.waiting.len() as u64)],
        )?;
        self.counter(
            "store_errors",
            "Decisions that followed on_error, because the shared store was down or slow.",
            store.iter().map(|_| ([], *store_errors)),
        )?;
        self.gauge(
            "store_up",
            "1 while the shared store is answering, else 0.",
            store.iter().map(|health| ([], health.is_ok().into())),
        )
    }

    fn counter<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'a, N>, u64)>,
    ) -> fmt::Result {
        self.family((name, MetricType::Counter), help, series, |mut metric, count| {
            metric.encode_counter::<NoLabelSet, _, u64>(&count, None)
        })
    }

    fn gauge<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'a, N>, u64)>,
    ) -> fmt::Result {
        self.family((name, MetricType::Gauge), help, series, |mut metric, value| {
            metric.encode_gauge(&i64::try_from(value).unwrap_or(i64::MAX))
        })
    }

    fn family<'a, const N: usize, T>(
        &mut self,
        (name, kind): (&str, MetricType),
        help: &str,
        series: impl IntoIterator<Item = (Labels<'a, N>, T)>,
        encode: impl Fn(MetricEncoder<'_>, T) -> fmt::Result,
    ) -> fmt::Result {
        let (name, mut series) = (format!("api_rate_limit_{name}"), series.into_iter().peekable());
        if series.peek().is_none() {
            return Ok(());
        }
        let mut family = self.0.encode_descriptor(&name, help, None, kind)?;
        series.try_for_each(|(labels, value)| encode(family.encode_family(&labels)?, value))
    }
}

fn histogram(mut metric: MetricEncoder<'_>, waits: &WaitTimes) -> fmt::Result {
    let bounds = WaitTimes::BOUNDS.iter().map(|bound| bound.as_secs_f64()).chain([f64::INFINITY]);
    let buckets: Vec<_> = bounds.zip(waits.counts).collect();
    metric.encode_histogram::<NoLabelSet>(waits.total.as_secs_f64(), waits.count(), &buckets, None)
}
