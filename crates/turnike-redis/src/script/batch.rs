//! Many operations as one script call.
//!
//! The script takes steps, each on one key. A question with several charges first checks all but
//! one, and then decides each, starting with the one that was not checked. Steps that differ only
//! in being on the next key are sent as one run, since unpacking a step costs as much as a key.

use std::{
    hash::{Hash, Hasher},
    time::Duration,
};

use foldhash::{HashMap, HashMapExt};
use redis::Cmd;
use turnike_core::{
    key::Key,
    store::{Adjustment, Stamp, StoreCharge, StoreRequest},
};

use super::{HASH, SOURCE, push_number, terms::Terms};
use crate::names::{LimitName, Names};

const HEADER_BYTES: usize = 32;
const RUN_BYTES: usize = 14;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Step {
    kind: Kind,
    /// The script saves a key after the last step on it.
    is_last_use: bool,
    times: u16,
    /// How many askings may be granted; -1 goes on from the step before.
    grant: i16,
    key: u16,
    terms: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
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
    /// Each with the index of the last step on it.
    keys: Vec<(Name<'a>, usize)>,
    key_indices: HashMap<Name<'a>, usize>,
    terms: Vec<u8>,
    term_positions: HashMap<Terms, u32>,
    last_terms: Option<(Terms, u32)>,
    steps: Vec<Step>,
}

/// A limit's identity and a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Name<'a>(&'a str, Key);

/// A batch has few limits, so their long identities are left to the comparison.
impl Hash for Name<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.1.hash(state);
    }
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
            steps: Vec::with_capacity(charges),
        }
    }

    /// Adds `times` askings of a question. The reply has its charges in order.
    pub(crate) fn ask(&mut self, question: &'a StoreRequest, times: u16) {
        let checked =
            question.charges.iter().skip(1).filter(|charge| question.commit && !charge.shadow);
        let checks = checked.map(|charge| (Kind::Check, charge));
        let decisions = question.charges.iter().map(|charge| (Kind::Decide, charge));
        // The first step says how many may be granted, and the others go on from there.
        let mut grant = if question.commit { times as i16 } else { 0 };
        for (kind, charge) in checks.chain(decisions) {
            self.push(kind, charge, Stamp::default(), times, grant);
            grant = -1;
        }
    }

    pub(crate) fn adjust(&mut self, charge: &'a StoreCharge, adjustment: Adjustment) {
        let (kind, stamp) = match adjustment {
            Adjustment::Refund { stamp } => (Kind::Refund, stamp),
            Adjustment::Add => (Kind::Add, Stamp::default()),
            Adjustment::Reset => (Kind::Reset, Stamp::default()),
            _ => unreachable!("this crate depends on one exact version of the core"),
        };
        self.push(kind, charge, stamp, 1, -1);
    }

    /// Whether a step is on the key of `charge`.
    pub(crate) fn touches(&self, charge: &StoreCharge) -> bool {
        self.key_indices.contains_key(&Name(&charge.limit, charge.key))
    }

    fn push(&mut self, kind: Kind, charge: &'a StoreCharge, stamp: Stamp, times: u16, grant: i16) {
        let StoreCharge { ref limit, key, rule, cost, shadow, .. } = *charge;
        let (name, step) = (Name(limit, key), self.steps.len());
        let index = *self.key_indices.entry(name).or_insert(self.keys.len());
        match self.keys.get_mut(index) {
            Some((_, last_use)) => {
                self.steps[std::mem::replace(last_use, step)].is_last_use = false
            }
            None => self.keys.push((name, step)),
        }
        let (key, terms) = (index as u16 + 1, self.position(Terms { rule, cost, shadow, stamp }));
        self.steps.push(Step { kind, is_last_use: true, times, grant, key, terms });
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
        for &(Name(limit, key), _) in &self.keys {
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
        let mut input = Vec::with_capacity(before_steps + self.steps.len() * RUN_BYTES);
        for number in [time.unwrap_or(0), holder, sequence, before_steps as u64 + 1] {
            push_number(number, &mut input);
        }
        input.extend_from_slice(&self.terms);
        for run in self.steps.chunk_by(|step, next| *next == Step { key: step.key + 1, ..*step }) {
            let Step { kind, is_last_use, times, grant, key, terms } = run[0];
            input.extend([kind as u8, is_last_use.into()]);
            for number in [times, grant as u16, key, key + run.len() as u16 - 1] {
                input.extend(number.to_le_bytes());
            }
            input.extend(terms.to_le_bytes());
        }
        input
    }
}
