//! `/metrics` serves the limiter's metrics and those that only the binary has.

use bytes::Bytes;
use http::Response;
use turnike::observe::prometheus::{
    CONTENT_TYPE,
    prometheus_client::{
        encoding::prometheus_text,
        metrics::{counter::Counter, family::Family, gauge::Gauge},
        registry::Registry,
    },
};

use crate::{
    bounds::{Bound, Bounds},
    instance::Instance,
    log,
    messages::content,
};

/// Builds a new registry for each scrape, because the counts are kept by their own modules.
pub(super) fn response(instance: &Instance) -> Response<Bytes> {
    let mut scrape = Scrape::default();
    scrape.0.register_collector(instance.turnike.collector());
    let failures = instance.live.load().identity.failures();
    scrape.counter(
        "credential_failures",
        "Tokens and API keys that identified nobody",
        failures.into_iter().map(|(reason, count)| ([("reason", reason)], count)),
    );
    let bounds = &instance.server.bounds;
    let by_bound = |read: fn(&Bounds, Bound) -> u64| {
        Bound::ALL.map(|it| ([("bound", it.name())], read(bounds, it)))
    };
    scrape.gauge(
        "bound_used",
        "The connections or bytes that clients hold",
        by_bound(|it, bound| it.used(bound) as u64),
    );
    scrape.gauge(
        "bound_limit",
        "The most that clients may hold",
        by_bound(|it, bound| it.limit(bound) as u64),
    );
    scrape.counter(
        "given_way",
        "Connections and streams closed or turned away at a bound",
        by_bound(Bounds::given_way),
    );
    scrape.counter(
        "dropped_log_lines",
        "Log lines that their reader did not take",
        [([], log::dropped_lines())],
    );
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_text::encode(&mut text, &scrape.0);
    content(CONTENT_TYPE, text)
}

type Label = (&'static str, &'static str);

#[derive(Default)]
struct Scrape(Registry);

impl Scrape {
    /// Adds `api_rate_limit_NAME_total`, with a full stop after `help`. A counter without labels is
    /// the one series `[([], count)]`.
    fn counter<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = ([Label; N], u64)>,
    ) {
        let family = Family::<[Label; N], Counter>::default();
        for (labels, count) in series {
            family.get_or_create(&labels).inc_by(count);
        }
        self.0.register(format!("api_rate_limit_{name}"), help, family);
    }

    fn gauge(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = ([Label; 1], u64)>,
    ) {
        let family = Family::<[Label; 1], Gauge>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).set(value.try_into().unwrap_or(i64::MAX));
        }
        self.0.register(format!("api_rate_limit_{name}"), help, family);
    }
}
