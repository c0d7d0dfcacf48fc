//! Many operations as one script call.

use std::time::Duration;

use foldhash::{HashMap, HashMapExt};
use redis::Cmd;
use turnike_core::{
    key::Key,
    store::{Amendment, Charge, Question},
};

use super::{HASH, SOURCE, push_number, terms::Terms};
use crate::names::{LimitName, Names};

/// What the script needs beside the operations.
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

/// A script call in the making. Keys and terms are numbered from 1, as Lua has it.
#[derive(Debug)]
pub(crate) struct Batch<'a> {
    header: Header,
    keys: Vec<(&'a str, Key)>,
    key_numbers: HashMap<(&'a str, Key), u16>,
    term_numbers: HashMap<Terms, u16>,
    terms: Vec<u8>,
    operations: Vec<u8>,
}

impl<'a> Batch<'a> {
    pub(crate) fn new(header: Header, charges: usize) -> Self {
        Self {
            header,
            keys: Vec::with_capacity(charges),
            key_numbers: HashMap::with_capacity(charges),
            term_numbers: HashMap::new(),
            terms: Vec::with_capacity(128),
            operations: Vec::with_capacity(charges * 9),
        }
    }

    /// Adds `times` askings of a question that has charges.
    pub(crate) fn ask(&mut self, question: &'a Question, times: u16) {
        self.begin(question.commit.into(), times, question.charges.len() as u16);
        question.charges.iter().for_each(|charge| self.push_charge(charge, 0));
    }

    pub(crate) fn amend(&mut self, charge: &'a Charge, amendment: Amendment) {
        let (kind, stamp) = match amendment {
            Amendment::Refund { stamp } => (2, stamp),
            Amendment::Add => (3, 0),
            Amendment::Reset => (4, 0),
        };
        self.begin(kind, 1, 1);
        self.push_charge(charge, stamp);
    }

    fn begin(&mut self, kind: u8, times: u16, charges: u16) {
        self.operations.push(kind);
        self.operations.extend(times.to_le_bytes());
        self.operations.extend(charges.to_le_bytes());
    }

    fn push_charge(&mut self, charge: &'a Charge, stamp: u64) {
        let Charge { ref limit, key, rule, cost, shadow, .. } = *charge;
        let key_number = *self.key_numbers.entry((limit, key)).or_insert_with(|| {
            self.keys.push((limit, key));
            self.keys.len() as u16
        });
        let (terms, next) = (Terms { rule, cost, shadow, stamp }, self.term_numbers.len() + 1);
        let term_number = *self.term_numbers.entry(terms).or_insert_with(|| {
            terms.encode(self.header.lease, &mut self.terms);
            next as u16
        });
        self.operations.extend(key_number.to_le_bytes());
        self.operations.extend(term_number.to_le_bytes());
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
        let mut limits = HashMap::new();
        let mut name = Vec::with_capacity(96);
        for &(limit, key) in &self.keys {
            names.write(
                lane,
                *limits.entry(limit).or_insert_with(|| LimitName::of(limit)),
                key,
                &mut name,
            );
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
        let mut input = Vec::with_capacity(26 + self.terms.len() + self.operations.len());
        for number in [time.unwrap_or(0), holder, sequence] {
            push_number(number, &mut input);
        }
        input.extend((self.term_numbers.len() as u16).to_le_bytes());
        input.extend_from_slice(&self.terms);
        input.extend_from_slice(&self.operations);
        input
    }
}
