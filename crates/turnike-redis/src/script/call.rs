//! Encodes many requests and adjustments as one call of the script.
//!
//! The script runs steps, each on one key. A request with several charges first checks all but the
//! first, and then decides each in order. Equal steps on consecutive keys are sent as one run,
//! because unpacking a step costs the script as much as handling a key.

use std::{sync::LazyLock, time::Duration};

use foldhash::HashMap;
use redis::{Cmd, Script};
use turnike_core::{
    key::Key,
    store::{Adjustment, Stamp, StoreCharge, StoreRequest},
};

use super::params::{ChargeParams, push_number};
use crate::names::{KeyNames, LimitName};

/// The most charges in one call. They take about a millisecond of the server's time, and are well
/// within what Lua's `unpack` and managed services accept.
pub(crate) const MAX_CHARGES: usize = 512;

const SOURCE: &str = include_str!("decide.lua");

static HASH: LazyLock<String> = LazyLock::new(|| Script::new(SOURCE).get_hash().to_owned());

const HEADER_BYTES: usize = 32;

/// What the script needs besides the steps.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CallHeader {
    /// Microseconds since the Unix epoch, which tests give in place of the server's clock.
    pub(crate) time: Option<u64>,
    /// The number that tells this store's leases from those of other stores.
    pub(crate) holder: u64,
    /// The call's number. It rises, so that a call that arrives late cannot undo a newer lease.
    pub(crate) sequence: u64,
    pub(crate) lease: Duration,
}

/// One step of the script. Its indices and offsets count from 1, as Lua does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct ScriptStep {
    kind: StepKind,
    /// Whether no later step has this key, so that the script must save the key now.
    is_last_use: bool,
    /// How many equal requests the step stands for.
    copies: u16,
    /// How many of the copies may be granted, or -1 to go on from the step before.
    grant: i16,
    key: u16,
    /// The offset of the step's [`ChargeParams`] in the input.
    params: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum StepKind {
    Check = 0,
    Decide = 1,
    Refund = 2,
    Add = 3,
    Reset = 4,
}

/// A call of the script, built step by step.
#[derive(Debug, Default)]
pub(crate) struct ScriptCall<'a> {
    header: CallHeader,
    /// Each key with its limit's identity, and the index of the last step on it.
    keys: Vec<(&'a str, Key, usize)>,
    key_indices: HashMap<(&'a str, Key), usize>,
    params: Vec<u8>,
    param_offsets: HashMap<ChargeParams, u32>,
    steps: Vec<ScriptStep>,
}

impl<'a> ScriptCall<'a> {
    /// An empty call with room for about this many charges.
    pub(crate) fn new(header: CallHeader, charges: usize) -> Self {
        let mut call = Self { header, ..Self::default() };
        call.keys.reserve(charges);
        call.key_indices.reserve(charges);
        call.steps.reserve(charges);
        call
    }

    /// Adds `copies` of a request. The reply reports on its charges in order.
    pub(crate) fn decide(&mut self, request: &'a StoreRequest, copies: u16) {
        let checked =
            request.charges.iter().skip(1).filter(|charge| request.commit && !charge.shadow);
        let checks = checked.map(|charge| (StepKind::Check, charge));
        let decisions = request.charges.iter().map(|charge| (StepKind::Decide, charge));
        // The first step says how many copies may be granted, and each later one may lower that.
        let mut grant = if request.commit { copies as i16 } else { 0 };
        for (kind, charge) in checks.chain(decisions) {
            self.push(kind, charge, Stamp::default(), copies, grant);
            grant = -1;
        }
    }

    /// Adds an adjustment. The reply says nothing about it.
    pub(crate) fn adjust(&mut self, charge: &'a StoreCharge, adjustment: Adjustment) {
        let (kind, stamp) = match adjustment {
            Adjustment::Refund { stamp } => (StepKind::Refund, stamp),
            Adjustment::Add => (StepKind::Add, Stamp::default()),
            Adjustment::Reset => (StepKind::Reset, Stamp::default()),
            _ => unreachable!("this crate depends on one exact version of the core"),
        };
        self.push(kind, charge, stamp, 1, -1);
    }

    /// Whether the call has a step on the key of `charge`.
    pub(crate) fn touches(&self, charge: &StoreCharge) -> bool {
        self.key_indices.contains_key(&(&charge.limit, charge.key))
    }

    fn push(
        &mut self,
        kind: StepKind,
        charge: &'a StoreCharge,
        stamp: Stamp,
        copies: u16,
        grant: i16,
    ) {
        let StoreCharge { ref limit, key, rule, cost, shadow, .. } = *charge;
        let step = self.steps.len();
        let index = *self.key_indices.entry((limit, key)).or_insert(self.keys.len());
        match self.keys.get_mut(index) {
            Some((.., last_use)) => {
                self.steps[*last_use].is_last_use = false;
                *last_use = step;
            }
            None => self.keys.push((limit, key, step)),
        }
        let params = self.offset_of(ChargeParams { rule, cost, shadow, stamp });
        let key = index as u16 + 1;
        self.steps.push(ScriptStep { kind, is_last_use: true, copies, grant, key, params });
    }

    /// The offset of `params` in the input. They are added if they are not there yet.
    fn offset_of(&mut self, params: ChargeParams) -> u32 {
        *self.param_offsets.entry(params).or_insert_with(|| {
            let offset = HEADER_BYTES + self.params.len() + 1;
            params.encode(self.header.lease, &mut self.params);
            offset as u32
        })
    }

    /// The command. It names the script by its hash, or is `with_source` for a server that does not
    /// have the script yet.
    pub(crate) fn command(&self, names: &KeyNames, partition: usize, with_source: bool) -> Cmd {
        let input = self.input();
        let mut command =
            Cmd::with_capacity(self.keys.len() + 5, self.keys.len() * 64 + input.len() + 64);
        if with_source {
            command.arg("EVAL").arg(SOURCE);
        } else {
            command.arg("EVALSHA").arg(HASH.as_str());
        }
        command.arg(self.keys.len().max(1));
        let (mut limit_names, mut name) = (HashMap::default(), Vec::with_capacity(96));
        for &(limit, key, _) in &self.keys {
            let limit_name = *limit_names.entry(limit).or_insert_with(|| LimitName::of(limit));
            names.write(partition, limit_name, key, &mut name);
            command.arg(name.as_slice());
        }
        // Even a heartbeat needs a key, so that a Cluster can tell whether it reached the right
        // node.
        if self.keys.is_empty() {
            command.arg(names.probe(partition));
        }
        command.arg(input.as_slice());
        command
    }

    /// The script's one argument: the header, the parameters and then the runs of steps.
    fn input(&self) -> Vec<u8> {
        let CallHeader { time, holder, sequence, .. } = self.header;
        let first_step = HEADER_BYTES + self.params.len() + 1;
        let mut input = Vec::with_capacity(256);
        for number in [time.unwrap_or(0), holder, sequence, first_step as u64] {
            push_number(number, &mut input);
        }
        input.extend_from_slice(&self.params);
        let continues =
            |step: &ScriptStep, next: &_| *next == ScriptStep { key: step.key + 1, ..*step };
        for run in self.steps.chunk_by(continues) {
            let ScriptStep { kind, is_last_use, copies, grant, key, params } = run[0];
            input.extend([kind as u8, is_last_use.into()]);
            for number in [copies, grant as u16, key, key + run.len() as u16 - 1] {
                input.extend(number.to_le_bytes());
            }
            input.extend(params.to_le_bytes());
        }
        input
    }
}
