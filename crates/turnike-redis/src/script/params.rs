//! Encodes a charge's numbers for the script. Lua has only doubles, so whatever needs more than 53
//! bits is worked out here.

use std::time::Duration;

use turnike_core::{
    Algorithm,
    store::{MAX_DEBT, MAX_USED, Rule, Stamp},
};

use super::reply::MICROSECOND;

/// All of a charge but its key. Many charges in a call share these, so each set is sent once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ChargeParams {
    pub(super) rule: Rule,
    pub(super) cost: u64,
    pub(super) shadow: bool,
    pub(super) stamp: Stamp,
}

impl ChargeParams {
    pub(super) fn encode(&self, lease: Duration, input: &mut Vec<u8>) {
        let Self { rule, cost, shadow, stamp } = *self;
        let (algorithm, span) = match rule.algorithm {
            Algorithm::Fixed => (0, rule.period / MICROSECOND),
            Algorithm::Sliding => (1, rule.period / MICROSECOND),
            Algorithm::Bucket => (2, rule.count),
            Algorithm::Concurrency => (3, lease.as_micros() as u64),
            _ => unreachable!("this crate depends on one exact version of the core"),
        };
        input.extend([algorithm, shadow.into()]);
        push_number(span, input);
        let segment = if rule.algorithm == Algorithm::Sliding { rule.segment } else { 0 };
        push_number(segment / MICROSECOND, input);
        push_permits(&rule, cost, input);
        match rule.capacity.checked_sub(cost.max(1)) {
            Some(allowed) => push_permits(&rule, allowed, input),
            // The cost is above the limit. No usage is below -1, so the script never finds room.
            None => input.extend([-1.0_f64, 0.0].into_iter().flat_map(f64::to_le_bytes)),
        }
        push_permits(&rule, MAX_USED, input);
        push_number(stamp.time, input);
        push_number(stamp.generation, input);
    }
}

/// Writes a number as a double, which is exact because every number sent is below 2^53.
pub(super) fn push_number(number: u64, input: &mut Vec<u8>) {
    input.extend_from_slice(&(number as f64).to_le_bytes());
}

/// Writes permits as a whole number and a fraction. For a bucket, the two give the time that the
/// permits take to refill.
fn push_permits(rule: &Rule, permits: u64, input: &mut Vec<u8>) {
    let permits = permits.min(MAX_USED);
    let (whole, part) = if rule.algorithm == Algorithm::Bucket {
        let count = u128::from(rule.count);
        let parts = (u128::from(permits) * u128::from(rule.period / MICROSECOND))
            .min(u128::from(MAX_DEBT / MICROSECOND) * count);
        ((parts / count) as u64, (parts % count) as u64)
    } else {
        (permits, 0)
    };
    push_number(whole, input);
    push_number(part, input);
}
