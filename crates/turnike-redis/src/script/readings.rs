//! From the script's reply to readings. The script reports each key once, after all askings of a
//! question; what each asker saw on the way is worked out here.

use smallvec::SmallVec;
use turnike_core::{
    Algorithm,
    store::{Availability, LimitStatus, Stamp, StoreCharge, StoreRequest},
};

use super::MICROSECOND;

/// Whether a question with these readings was charged.
pub(crate) fn is_granted(question: &StoreRequest, readings: &[LimitStatus]) -> bool {
    let passes = |(charge, reading): (&StoreCharge, &LimitStatus)| {
        charge.shadow || reading.availability == Availability::Now
    };
    question.commit && question.charges.iter().zip(readings).all(passes)
}

/// The script's reply, read from the front.
#[derive(Debug)]
pub(crate) struct Results<'a>(&'a [u8]);

/// What became of all askings of one question.
#[derive(Debug)]
pub(crate) struct Outcome {
    /// So many were charged, and they are the first.
    pub(crate) granted: u64,
    standings: SmallVec<[Standing; 2]>,
}

/// One key after the askings. Times are in microseconds.
#[derive(Clone, Copy, Debug)]
struct Standing {
    /// How many askings it had room for.
    fit: u64,
    used: u64,
    ends_in: u64,
    room_in: u64,
    now: u64,
    /// For a bucket's stamps.
    generation: u64,
}

impl<'a> Results<'a> {
    /// The results, and how many keys held something other than a count.
    pub(crate) fn new(reply: &'a [u8]) -> Option<(Self, u64)> {
        let (results, corrupt) = reply.split_last_chunk()?;
        Some((Self(results), f64::from_le_bytes(*corrupt) as u64))
    }

    fn numbers<const N: usize>(&mut self) -> Option<[f64; N]> {
        let (numbers, rest) = self.0.split_at_checked(N * 8)?;
        self.0 = rest;
        let numbers = numbers.as_chunks().0;
        Some(std::array::from_fn(|index| f64::from_le_bytes(numbers[index])))
    }

    fn standing(&mut self, times: u16) -> Option<Standing> {
        let whole = |number: f64| (number as u64).min(1 << 53);
        let (mut fit, mut room_at) = (times.into(), 0.0);
        if f64::from_le_bytes(*self.0.first_chunk()?) < 0.0 {
            let [shortfall, at] = self.numbers()?;
            (fit, room_at) = (whole(-1.0 - shortfall), at);
        }
        let [now, _skew, _expiry, used, ends, extra] = self.numbers()?;
        let [used, ends_in, room_in, now] = [used, ends - now, room_at - now, now].map(whole);
        // A negative sixth number is a generation.
        Some(Standing { fit, used, ends_in, room_in, now, generation: whole(-extra) })
    }

    /// The outcome of the next question, which was asked `times` times.
    pub(crate) fn next(&mut self, question: &StoreRequest, times: u16) -> Option<Outcome> {
        let mut granted = if question.commit { times.into() } else { 0 };
        let mut standings = SmallVec::new();
        for charge in &question.charges {
            let standing = self.standing(times)?;
            if !charge.shadow {
                granted = standing.fit.min(granted);
            }
            standings.push(standing);
        }
        Some(Outcome { granted, standings })
    }
}

impl Outcome {
    /// The readings of the asking at `turn`, counted from 0.
    pub(crate) fn readings(&self, question: &StoreRequest, turn: u64) -> Vec<LimitStatus> {
        let reading = |(charge, standing): (&StoreCharge, &Standing)| {
            let charged = standing.fit.min(self.granted);
            let has_room = standing.fit > turn.min(charged);
            standing.reading(charge, has_room, charged.saturating_sub(turn + 1) * charge.cost)
        };
        question.charges.iter().zip(&self.standings).map(reading).collect()
    }
}

impl Standing {
    /// The reading before `later` more permits were charged.
    fn reading(&self, charge: &StoreCharge, has_room: bool, later: u64) -> LimitStatus {
        let StoreCharge { rule, cost, .. } = *charge;
        let allowed = rule.capacity.checked_sub(cost.max(1));
        let (used, reset_in, wait, time) = match rule.algorithm {
            Algorithm::Concurrency => (self.used.saturating_sub(later), 0, None, self.now),
            Algorithm::Fixed | Algorithm::Sliding => {
                let wait = (self.room_in * MICROSECOND).min(rule.period);
                (self.used.saturating_sub(later), self.ends_in * MICROSECOND, Some(wait), self.now)
            }
            Algorithm::Bucket => {
                // In the memory store's unit, of which a token has `period`.
                let (count, period) = (u128::from(rule.count), u128::from(rule.period));
                let parts = u128::from(self.ends_in) * count + u128::from(self.used);
                let debt =
                    (parts * u128::from(MICROSECOND)).saturating_sub(u128::from(later) * period);
                let reset_in = debt.div_ceil(count) as u64;
                let missing = debt.saturating_sub(u128::from(allowed.unwrap_or(0)) * period);
                let wait = if has_room { 0 } else { missing.div_ceil(count) as u64 };
                let refilled_at = self.now + reset_in.div_ceil(MICROSECOND);
                (debt.div_ceil(period) as u64, reset_in, Some(wait), refilled_at)
            }
            _ => unreachable!("this crate depends on one exact version of the core"),
        };
        let room = match wait {
            _ if allowed.is_none() => Availability::Never,
            _ if has_room => Availability::Now,
            Some(wait) => Availability::After(wait),
            None => Availability::OnRelease,
        };
        let stamp = Stamp { time, generation: self.generation };
        LimitStatus::new(room, rule.capacity.saturating_sub(used), reset_in, stamp)
    }
}
