//! What a face needs to know of its claims to report on a decision.

use std::borrow::Borrow;

use super::{Claim, Counter, blocker};

impl<C: Borrow<Counter>> Claim<C> {
    /// The permits that are claimed.
    pub fn cost(&self) -> u64 {
        self.cost
    }

    /// After a refusal: the claim that the refusal's retry time and quota come from.
    pub fn longest_blocker(claims: &[Self]) -> Option<&Self> {
        blocker::longest(claims).map(|(claim, _)| claim)
    }
}
