//! Many operations as one script call.
//!
//! The script takes steps, each on one key. A question with several charges first checks all but
//! one, and then decides each, starting with the one that was not checked.

use std::time::Duration;

use foldhash::{HashMap, HashMapExt};
use redis::Cmd;
use turnike_core::{
    key::Key,
    store::{Amendment, Charge, Question},
};

use super::{HASH, SOURCE, push_number, terms::Terms};
use crate::names::{LimitName, Names};

const HEADER_BYTES: usize = 32;
const STEP_BYTES: usize = 12;

/// What the script needs beside the steps.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    /// Microseconds since the Unix epoch, to stand in for the server's clock.
    pub(crate) time: Option<u64>,
    /// Tells this store's leases from those of others.
    pub(crate) holder: u64,
    /// Rises from call to call, so that one that arrives late cannot undo a newer lease.
    pub(crate) sequence: u64,
    pub(crate) lease: Duration,
}

#[derive(Clone, Copy)]
enum Step {
    Check = 0,
    Decide = 1,
    Refund = 2,
    Add = 3,
    Reset = 4,
}

/// A script call in the making. Indices and positions count from 1, as Lua has it.
#[derive(Debug)]
pub(crate) struct Batch<'a> {
    header: Header,
    /// Each with the offset of the last step on it, after which the script saves it.
    keys: Vec<(&'a str, Key, usize)>,
    key_indices: HashMap<(&'a str, Key), usize>,
    terms: Vec<u8>,
    term_positions: HashMap<Terms, u32>,
    last_terms: Option<(Terms, u32)>,
    steps: Vec<u8>,
}

impl<'a> Batch<'a> {
    pub(crate) fn new(header: Header, charges: usize) -> Self {
        Self {
            header,
            keys: Vec::with_capacity(charges),
            key_indices: HashMap::with_capacity(charges),
            terms: Vec::with_capacity(128),
            term_positions: HashMap::new(),
            last_terms: None,
            steps: Vec::with_capacity(charges * STEP_BYTES),
        }
    }

    /// Adds `times` askings of a question. The reply has its charges in order.
    pub(crate) fn ask(&mut self, question: &'a Question, times: u16) {
        let checked =
            question.charges.iter().skip(1).filter(|charge| question.commit && !charge.shadow);
        let checks = checked.map(|charge| (Step::Check, charge));
        let decisions = question.charges.iter().map(|charge| (Step::Decide, charge));
        // The first step says how many may be granted, and the others go on from there.
        let mut grant = if question.commit { times as i16 } else { 0 };
        for (step, charge) in checks.chain(decisions) {
            self.push(step, charge, 0, times, grant);
            grant = -1;
        }
    }

    pub(crate) fn amend(&mut self, charge: &'a Charge, amendment: Amendment) {
        let (step, stamp) = match amendment {
            Amendment::Refund { stamp } => (Step::Refund, stamp),
            Amendment::Add => (Step::Add, 0),
            Amendment::Reset => (Step::Reset, 0),
        };
        self.push(step, charge, stamp, 1, -1);
    }

    /// Whether a step is on the key of `charge`.
    pub(crate) fn touches(&self, charge: &Charge) -> bool {
        self.key_indices.contains_key(&(&*charge.limit, charge.key))
    }

    fn push(&mut self, step: Step, charge: &'a Charge, stamp: u64, times: u16, grant: i16) {
        let Charge { ref limit, key, rule, cost, shadow, .. } = *charge;
        let offset = self.steps.len();
        let index = *self.key_indices.entry((limit, key)).or_insert(self.keys.len());
        match self.keys.get_mut(index) {
            Some((.., last_use)) => self.steps[std::mem::replace(last_use, offset) + 1] = 0,
            None => self.keys.push((limit, key, offset)),
        }
        let position = self.position(Terms { rule, cost, shadow, stamp });
        self.steps.extend([step as u8, 1]);
        self.steps.extend(times.to_le_bytes());
        self.steps.extend(grant.to_le_bytes());
        self.steps.extend((index as u16 + 1).to_le_bytes());
        self.steps.extend(position.to_le_bytes());
    }

    /// Where in the input the terms are.
    fn position(&mut self, terms: Terms) -> u32 {
        if let Some((_, position)) = self.last_terms.filter(|(last, _)| *last == terms) {
            return position;
        }
        let position = *self.term_positions.entry(terms).or_insert_with(|| {
            let position = HEADER_BYTES + self.terms.len() + 1;
            terms.encode(self.header.lease, &mut self.terms);
            position as u32
        });
        self.last_terms = Some((terms, position));
        position
    }

    /// The call by the script's hash, or `with_source` for a server that does not have it.
    pub(crate) fn command(&self, names: &Names, lane: usize, with_source: bool) -> Cmd {
        let input = self.input();
        let mut command =
            Cmd::with_capacity(self.keys.len() + 5, self.keys.len() * 64 + input.len() + 64);
        if with_source {
            command.arg("EVAL").arg(SOURCE);
        } else {
            command.arg("EVALSHA").arg(HASH.as_str());
        }
        command.arg(self.keys.len().max(1));
        let (mut limits, mut last) = (HashMap::new(), None);
        let mut name = Vec::with_capacity(96);
        for &(limit, key, _) in &self.keys {
            let limit_name = match last {
                Some((last_limit, limit_name)) if std::ptr::eq(last_limit, limit) => limit_name,
                _ => *limits.entry(limit).or_insert_with(|| LimitName::of(limit)),
            };
            last = Some((limit, limit_name));
            names.write(lane, limit_name, key, &mut name);
            command.arg(name.as_slice());
        }
        // A heartbeat too needs a key, by which a Cluster knows whether it came to the right node.
        if self.keys.is_empty() {
            command.arg(names.probe(lane));
        }
        command.arg(input.as_slice());
        command
    }

    fn input(&self) -> Vec<u8> {
        let Header { time, holder, sequence, .. } = self.header;
        let before_steps = HEADER_BYTES + self.terms.len();
        let mut input = Vec::with_capacity(before_steps + self.steps.len());
        for number in [time.unwrap_or(0), holder, sequence, before_steps as u64 + 1] {
            push_number(number, &mut input);
        }
        input.extend_from_slice(&self.terms);
        input.extend_from_slice(&self.steps);
        input
    }
}
