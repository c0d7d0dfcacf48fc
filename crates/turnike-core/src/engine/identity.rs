//! Identity strings, by which a limit is recognised across reloads and across processes.

use std::collections::HashMap;

use crate::{Algorithm, Limit};

/// Names each of a policy's limits by the policy and its own tier, algorithm, period and `per`.
/// Limits with the same name are numbered in order, shadow limits last, so that adding one renames
/// no enforced limit. Limits that name a [counter](Limit::counter) have that name in place of their
/// tier and number.
///
/// Shared stores derive their keys from these names, so the spelling is part of the stored format.
pub fn identities<'a>(policy: &str, limits: impl IntoIterator<Item = &'a Limit>) -> Vec<String> {
    let limits = Vec::from_iter(limits);
    let mut names = Vec::from_iter(limits.iter().map(|limit| name(policy, limit)));
    let mut order = Vec::from_iter((0..limits.len()).filter(|&it| limits[it].counter.is_none()));
    order.sort_by_key(|&index| limits[index].shadow);
    let mut twins = HashMap::new();
    for index in order {
        let number = twins.entry(names[index].clone()).or_insert(0);
        *number += 1;
        names[index] += &format!("#{number}");
    }
    names
}

fn name(policy: &str, limit: &Limit) -> String {
    let algorithm = limit.algorithm.map_or("unlimited", Algorithm::name);
    let mut name = format!("{algorithm}/{}", limit.period.as_nanos().div_ceil(1000));
    let owner = limit.counter.as_ref().or(limit.tier.as_ref());
    let parts = [policy.to_owned(), owner.cloned().unwrap_or_default()];
    // Each part is preceded by its length, so that one part cannot imitate two.
    for part in parts.into_iter().chain(limit.per.iter().map(ToString::to_string)) {
        name += &format!("/{}:{part}", part.len());
    }
    name
}
