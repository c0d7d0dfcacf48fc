//! A snapshot of the counts, for any metrics system.

use std::{collections::BTreeMap, path::PathBuf};

use turnike_core::{Limit, Stats, engine::Engine, store::StoreError};

use crate::rules::{Refusals, Rules};

/// This instance's counts since it started. They carry over a reload for as long as their policy
/// or limit does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Each policy, by name.
    pub policies: Vec<PolicyStatistics>,
    /// Each limit that counts, by policy and then in the order given.
    pub limits: Vec<LimitStatistics>,
    /// How reloads have gone.
    pub reloads: Reloads,
    /// The shared store's health; `None` if counts are kept in memory.
    pub store: Option<Result<(), StoreError>>,
    /// Decisions that followed `on_error`, because the store was down, slow or overloaded.
    pub store_errors: u64,
}

/// The requests that one policy applied to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PolicyStatistics {
    /// The policy's name.
    pub name: String,
    /// Requests that passed.
    pub admitted: u64,
    /// Requests that this policy refused, alone or with others.
    pub refused: Vec<Refusals>,
}

/// One limit's totals and present load.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LimitStatistics {
    /// The policy's name.
    pub policy: String,
    /// A name that is unique in the policy and stays when the count changes: `fixed 15m per ip`.
    pub label: String,
    /// The limit.
    pub limit: Limit,
    /// The limit's statistics. Those of a [counter](Limit::counter) that tiers share stand under
    /// its first limit.
    pub stats: Stats,
}

/// How reloads have gone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reloads {
    /// Reloads that took effect.
    pub succeeded: u64,
    /// Reloads that left the running rules in force.
    pub failed: u64,
    /// Why the latest reload of the rules, or of any other file, failed.
    pub last_error: Option<String>,
    /// The changes that a watcher has held back for three seconds.
    pub waiting: Vec<WaitingReload>,
}

/// A file that has changed and not yet settled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WaitingReload {
    /// The file.
    pub path: PathBuf,
    /// Whether its writer has it open. Otherwise it keeps changing.
    pub is_open: bool,
}

/// What [`Reloads`] is made from.
#[derive(Debug, Default)]
pub(crate) struct ReloadLog {
    succeeded: u64,
    failed: u64,
    /// Each file's error stays until that file is reloaded. The rules are under `None`.
    errors: BTreeMap<Option<String>, String>,
    waiting: Vec<WaitingReload>,
}

impl PolicyStatistics {
    /// The total of the policy's refusals.
    pub fn refused_total(&self) -> u64 {
        self.refused.iter().map(|refusals| refusals.count).sum()
    }
}

impl WaitingReload {
    /// Why the reload waits, in words that follow the file's name.
    pub fn reason(&self) -> &'static str {
        if self.is_open { "is held open by its writer" } else { "keeps changing" }
    }
}

impl ReloadLog {
    pub(crate) fn record(&mut self, file: Option<&str>, outcome: Result<(), String>) {
        let file = file.map(str::to_owned);
        match outcome {
            Ok(()) => {
                self.succeeded += 1;
                self.errors.remove(&file);
            }
            Err(error) => {
                self.failed += 1;
                self.errors.insert(file, error);
            }
        }
    }

    #[cfg(feature = "watch")]
    pub(crate) fn replace_waiting(
        &mut self,
        earlier: Option<&WaitingReload>,
        next: Option<WaitingReload>,
    ) {
        if let Some(position) = self.waiting.iter().position(|it| Some(it) == earlier) {
            self.waiting.remove(position);
        }
        self.waiting.extend(next);
    }

    pub(crate) fn snapshot(&self) -> Reloads {
        let last_error = self.errors.values().cloned().reduce(|all, next| all + "\n" + &next);
        let Self { succeeded, failed, .. } = *self;
        Reloads { succeeded, failed, last_error, waiting: self.waiting.clone() }
    }
}

impl Statistics {
    pub(crate) fn collect(rules: &Rules, engine: &Engine, reloads: Reloads) -> Self {
        let policies = rules.policies.iter().map(|policy| PolicyStatistics {
            name: policy.name.to_string(),
            admitted: policy.counters.admitted(),
            refused: policy.counters.refused(),
        });
        let limits = rules.limits.iter().map(|bound| LimitStatistics {
            policy: rules.policies[bound.policy].name.to_string(),
            label: bound.label.to_string(),
            limit: bound.limit.clone(),
            stats: if bound.owns_counter { bound.counter.stats() } else { Stats::default() },
        });
        Self {
            policies: policies.collect(),
            limits: limits.collect(),
            reloads,
            store: engine.store().map(|store| store.health()),
            store_errors: engine.store_errors(),
        }
    }
}
