//! `/metrics`: the limiter's metrics, and the counters that only the binary has.

use bytes::Bytes;
use http::Response;
use turnike::observe::prometheus::{
    CONTENT_TYPE,
    prometheus_client::{
        encoding::prometheus_text,
        metrics::{counter::Counter, family::Family},
        registry::Registry,
    },
};

use crate::{problem::content, serve::Instance};

/// The counts live where they are counted, and are read at each scrape.
pub(super) fn response(instance: &Instance) -> Response<Bytes> {
    let mut scrape = Scrape::default();
    scrape.0.register_collector(instance.turnike.collector());
    let failures = instance.live.load().identity.failures();
    scrape.counter(
        "credential_failures",
        "Tokens and API keys that identified nobody",
        failures.into_iter().map(|(reason, count)| ([("reason", reason)], count)),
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
}
