//! What an operator can ask of a running Turnike.

use turnike_core::store::StoreError;

use super::Turnike;
use crate::{
    Client,
    observe::{self, ClientUsage, RefusedClient, Statistics, UsageError},
};

impl Turnike {
    /// The counts so far. It visits every limit's table, so keep it off the request path.
    pub fn statistics(&self) -> Statistics {
        let (pipeline, reloads) = (&self.0.pipeline, self.0.reloads.lock().snapshot());
        Statistics::collect(&pipeline.rules.load_full(), &pipeline.engine, reloads)
    }

    /// Whether the shared store is responding, as far as is known; `None` if there is none.
    pub fn store_health(&self) -> Option<Result<(), StoreError>> {
        self.0.pipeline.engine.store().map(|store| store.health())
    }

    /// The limits of which `client` has used anything, or for which it is waiting. It charges
    /// nothing. A limit whose key combines the client with another value, such as a caller with a
    /// parameter, is left out; one that combines it with the route is not.
    pub async fn inspect(&self, client: &Client) -> Result<Vec<ClientUsage>, UsageError> {
        observe::inspect(&self.0.pipeline.rules.load_full(), &self.0.pipeline.engine, client).await
    }

    /// Forgets what `client` has used of the limits that [`inspect`](Self::inspect) shows, and
    /// returns what that was. Its waiters are served; its concurrency permits stay with their
    /// holders.
    ///
    /// It reaches this instance's memory and the shared store. What other instances count on their
    /// own, under `local` limits or in an outage, must be reset on each.
    pub async fn reset(&self, client: &Client) -> Result<Vec<ClientUsage>, UsageError> {
        observe::reset(&self.0.pipeline.rules.load_full(), &self.0.pipeline.engine, client).await
    }

    /// Up to `count` of the clients refused most in this instance, the most refused first. At most
    /// 1,024 are remembered, each until it has not been refused for an hour.
    pub fn most_refused(&self, count: usize) -> Vec<RefusedClient> {
        self.0.pipeline.events.most_refused(count)
    }

    /// Logs the summary of a flood now, instead of within ten seconds. Call it before exiting.
    pub fn flush_log(&self) {
        self.0.pipeline.events.flush();
    }

    /// Sets the advice in the warning that requests carry credentials but no caller is identified.
    /// It replaces the default advice about the order of layers. Only the first call counts.
    pub fn advise_on_unidentified(&self, advice: &'static str) {
        self.0.pipeline.warnings.identity_advice.get_or_init(|| advice);
    }
}
