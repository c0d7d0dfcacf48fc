//! Serving a Turnike's statistics to Prometheus.

use std::fmt;

use http::{HeaderValue, Response, header};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, prometheus_text},
    registry::Registry,
};

use super::Turnike;
use crate::observe::prometheus::{self, CONTENT_TYPE};

impl Turnike {
    /// The metrics in Prometheus' text format, to be served as [`CONTENT_TYPE`].
    pub fn metrics(&self) -> String {
        let mut registry = Registry::default();
        registry.register_collector(self.collector());
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_text::encode(&mut text, &registry);
        text
    }

    /// The [metrics](Self::metrics) with their content type, for an axum or hyper handler to
    /// return.
    pub fn metrics_response(&self) -> Response<String> {
        let mut response = Response::new(self.metrics());
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(CONTENT_TYPE));
        response
    }

    /// The metrics for your own registry of the `prometheus-client` crate.
    ///
    /// ```
    /// # let turnike = turnike::Turnike::builder().build()?;
    /// let mut registry = prometheus_client::registry::Registry::default();
    /// registry.register_collector(turnike.collector());
    /// # Ok::<(), turnike::ConfigError>(())
    /// ```
    pub fn collector(&self) -> Box<dyn Collector> {
        Box::new(Metrics(self.clone()))
    }
}

struct Metrics(Turnike);

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

impl Collector for Metrics {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        prometheus::encode(&self.0.statistics(), encoder)
    }
}
