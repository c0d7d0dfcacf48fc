//! What makes a limit the same limit, across changes and across processes.

use std::collections::HashMap;

use crate::{Limit, clock::MICROSECOND, terms::Terms};

/// Names limits by their policy, tier, algorithm, period and `per`, and twins by their order.
/// Shared stores derive their keys from these names, so the spelling is part of the stored format.
#[derive(Debug, Default)]
pub struct Identities {
    seen: HashMap<String, usize>,
}

impl Identities {
    /// The identity of the next limit of `policy`.
    pub fn next(&mut self, policy: &str, limit: &Limit, terms: &Terms) -> String {
        let mut identity = format!("{}/{}", terms.rule.algorithm, terms.rule.period / MICROSECOND);
        let names = [policy.to_owned(), limit.tier.clone().unwrap_or_default()];
        // Lengths keep one name from imitating two.
        for name in names.into_iter().chain(limit.per.iter().map(ToString::to_string)) {
            identity += &format!("/{}:{name}", name.len());
        }
        let twins = self.seen.entry(identity.clone()).or_default();
        *twins += 1;
        format!("{identity}#{twins}")
    }
}
