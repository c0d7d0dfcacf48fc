//! What the log says of Redis: an outage once, however many requests and attempts it spans.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::net::{Address, Fault, Kind};

/// A server that fails again within this long has not recovered.
const SETTLED: Duration = Duration::from_secs(2);

const CORRUPTION_REPORTS: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(crate) struct OutageLog {
    outage: Mutex<Option<Outage>>,
    corruption_told_at: Mutex<Option<Instant>>,
}

#[derive(Debug)]
struct Outage {
    began: Instant,
    last_failure: Instant,
    /// One mistake can hide another, which shows once the first is mended.
    mistakes_told: HashSet<Box<str>>,
}

impl OutageLog {
    pub(crate) fn failed(&self, fault: &Fault) {
        let (now, is_mistake) = (Instant::now(), fault.kind == Kind::Mistake);
        let mut outage = self.outage.lock();
        let is_new = outage.is_none();
        let new = || Outage { began: now, last_failure: now, mistakes_told: HashSet::new() };
        let known = outage.get_or_insert_with(new);
        let is_new_mistake = is_mistake && known.mistakes_told.insert(fault.diagnosis.clone());
        known.last_failure = now;
        drop(outage);
        if is_new_mistake {
            tracing::error!(
                target: "turnike",
                "{}. Until that is fixed, shared limits follow `on_error`",
                fault.error
            );
        } else if is_new {
            tracing::warn!(
                target: "turnike",
                "{}. Until it is back, shared limits follow `on_error`",
                fault.error
            );
        }
    }

    /// To be called now and then while all is well.
    pub(crate) fn healthy(&self, address: &Address) {
        let over = self.outage.lock().take_if(|outage| outage.last_failure.elapsed() >= SETTLED);
        if let Some(Outage { began, last_failure, .. }) = over {
            tracing::info!(
                target: "turnike",
                "Redis at {address} is back after about {:.1?}, and limits are shared again",
                last_failure - began
            );
        }
    }

    pub(crate) fn found_corrupt(&self, address: &Address, keys: u64) {
        let mut told_at = self.corruption_told_at.lock();
        if told_at.is_none_or(|at| at.elapsed() >= CORRUPTION_REPORTS) {
            *told_at = Some(Instant::now());
            drop(told_at);
            tracing::warn!(
                target: "turnike",
                keys,
                "Redis at {address} held something other than a count in a key, which starts afresh"
            );
        }
    }
}
