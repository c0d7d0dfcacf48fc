//! One script call: from a lane's work to its answers.

use foldhash::{HashMap, HashMapExt};
use redis::{Cmd, RedisResult, Value, aio::MultiplexedConnection};
use turnike_core::store::{Adjustment, LimitStatus, StoreCharge, StoreRequest};

use crate::{
    lane::{Lane, Load, Waiter, Work},
    net::{Address, Fault, Kind},
    refusals::Version,
    script::{Batch, Outcome, Results},
    store::Shared,
};

/// Sends a call and closes it. The answers are yet to be handed out.
pub(crate) async fn carry(
    shared: &Shared,
    lane: &Lane,
    load: Load,
    connection: &mut MultiplexedConnection,
) -> Answers {
    match exchange(shared, lane, &load, connection).await {
        Ok(readings) => Answers { waiters: lane.answered(&load, &readings), readings },
        Err(fault) => {
            lane.failed(shared, load, &fault);
            Answers::default()
        }
    }
}

#[derive(Default)]
#[must_use]
pub(crate) struct Answers {
    waiters: Vec<Option<Waiter>>,
    readings: Vec<Vec<LimitStatus>>,
}

impl Answers {
    pub(crate) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(crate) fn hand_out(self) {
        for (waiter, readings) in self.waiters.into_iter().zip(self.readings) {
            if let Some(waiter) = waiter {
                waiter.reply.send(Ok(readings));
            }
        }
    }
}

/// An operation of the script.
enum Operation<'a> {
    Ask(Asking<'a>),
    Amend(&'a StoreCharge, Adjustment),
}

/// Equal questions, which the script decides together.
struct Asking<'a> {
    question: &'a StoreRequest,
    times: u16,
    version: Option<Version>,
}

async fn exchange(
    shared: &Shared,
    lane: &Lane,
    load: &Load,
    connection: &mut MultiplexedConnection,
) -> Result<Vec<Vec<LimitStatus>>, Fault> {
    let asked_at = shared.refusals.now();
    let (operations, turns) = merge(shared, &load.works);
    let mut batch = Batch::new(shared.header(load.number), load.totals.len() + operations.len());
    let totals = |are_held| load.totals.iter().filter(move |total| (total.cost > 0) == are_held);
    totals(true).for_each(|total| batch.adjust(total, Adjustment::Add));
    for operation in &operations {
        match operation {
            Operation::Ask(asking) => batch.ask(asking.question, asking.times),
            Operation::Amend(charge, adjustment) => batch.adjust(charge, *adjustment),
        }
    }

    // Any step on a key drops the lease that it had.
    for total in totals(false) {
        if !batch.touches(total) {
            batch.adjust(total, Adjustment::Add);
        }
    }

    let command = |with_source| batch.command(&shared.names, lane.index, with_source);
    let address = &load.link.address;
    let reply = match run(shared, address, connection, &command, false).await {
        Err(Fault { kind: Kind::Ask(target), .. }) if load.is_migrating => {
            let link = shared.servers.link(&target).await?;
            run(shared, &target, &mut link.connection.clone(), &command, true).await?
        }
        result => result?,
    };

    let (mut results, corrupt) = Results::new(&reply).ok_or_else(|| Fault::garbled(address))?;
    if corrupt > 0 {
        shared.log.found_corrupt(address, corrupt);
    }
    let mut outcomes: Vec<Option<(&StoreRequest, Outcome)>> = Vec::with_capacity(operations.len());
    for operation in &operations {
        let &Operation::Ask(Asking { question, times, version }) = operation else {
            outcomes.push(None);
            continue;
        };
        let outcome = results.next(question, times).ok_or_else(|| Fault::garbled(address))?;
        if outcome.granted > 0 {
            shared.refusals.note_charged(question);
        } else if let Some(version) = version {
            shared.refusals.note(question, &outcome.readings(question, 0), version, asked_at);
        }
        outcomes.push(Some((question, outcome)));
    }
    let readings = |(place, turn): (usize, u16)| match &outcomes[place] {
        Some((question, outcome)) => outcome.readings(question, turn.into()),
        None => Vec::new(),
    };
    Ok(turns.into_iter().map(readings).collect())
}

/// The operations, and for each piece of work its operation and its turn in it.
fn merge<'a>(shared: &Shared, works: &'a [Work]) -> (Vec<Operation<'a>>, Vec<(usize, u16)>) {
    let mut operations = Vec::with_capacity(works.len());
    let mut turns = Vec::with_capacity(works.len());
    let mut places = HashMap::with_capacity(if works.len() > 1 { works.len() } else { 0 });
    for work in works {
        let question = match work {
            Work::Ask(question) => question,
            Work::Amend(adjustment) => {
                // A question that came after it must not join one that came before.
                places.clear();
                turns.push((operations.len(), 0));
                operations.push(Operation::Amend(&adjustment.0, adjustment.1));
                continue;
            }
        };
        let place =
            if works.len() > 1 { *places.entry(question).or_insert(operations.len()) } else { 0 };
        if let Some(Operation::Ask(asking)) = operations.get_mut(place) {
            turns.push((place, asking.times));
            asking.times += 1;
        } else {
            turns.push((place, 0));
            operations.push(Operation::Ask(Asking {
                question,
                times: 1,
                version: shared.refusals.version(question),
            }));
        }
    }
    (operations, turns)
}

async fn run(
    shared: &Shared,
    address: &Address,
    connection: &mut MultiplexedConnection,
    command: &(impl Fn(bool) -> Cmd + Sync),
    is_redirected: bool,
) -> Result<Vec<u8>, Fault> {
    let mut reply = send(connection, command(false), is_redirected).await;
    if reply.as_ref().is_err_and(|error| error.code() == Some("NOSCRIPT")) {
        reply = send(connection, command(true), is_redirected).await;
    }
    match reply {
        Ok(Value::BulkString(reply)) => Ok(reply),
        Ok(_) => Err(Fault::garbled(address)),
        Err(error) => Err(Fault::of(&error, address, shared.servers.is_cluster())),
    }
}

async fn send(
    connection: &mut MultiplexedConnection,
    command: Cmd,
    is_redirected: bool,
) -> RedisResult<Value> {
    if !is_redirected {
        return connection.send_packed_command(&command).await?.extract_error();
    }
    let mut pipeline = redis::pipe();
    pipeline.cmd("ASKING").add_command(command);
    let replies = connection.send_packed_commands(&pipeline, 0, 2).await?;
    replies.into_iter().try_fold(Value::Nil, |_, reply| reply.extract_error())
}
