//! Sends one batch to Redis and reads the reply.

use std::sync::Arc;

use redis::{Cmd, RedisResult, Value, aio::MultiplexedConnection};
use turnike_core::store::LimitStatus;

use super::dispatcher::Dispatcher;
use crate::{
    batcher::{Batch, MergedOperations},
    net::{Connection, Fault, FaultKind},
    script::Reply,
};

/// Runs a batch on `redis`, and returns the statuses for each of its operations.
pub(super) async fn send(
    dispatcher: &Dispatcher,
    partition: usize,
    batch: &Batch<Arc<Connection>>,
    redis: MultiplexedConnection,
) -> Result<Vec<Vec<LimitStatus>>, Fault> {
    let Dispatcher { names, refusals, servers, settings, log, .. } = dispatcher;
    let merged = MergedOperations::new(&batch.operations);
    let tickets = refusals.tickets(merged.requests().map(|(request, _)| request));
    let call = merged.encode(dispatcher.call_header(batch.number), &batch.lease_totals);
    let command = |with_source| call.command(names, partition, with_source);

    let address = &batch.connection.address;
    let classify = |error| Fault::of(&error, address, settings.cluster);
    let value = match eval(redis, &command, false).await.map_err(classify) {
        Err(Fault { kind: FaultKind::Ask(target), .. }) if batch.is_migrating => {
            let connection = servers.connect(&target).await?;
            let value = eval(connection.redis.clone(), &command, true).await;
            value.map_err(|error| Fault::of(&error, &target, settings.cluster))?
        }
        result => result?,
    };

    let bad_reply = || Fault::bad_reply(address);
    let Value::BulkString(bytes) = value else { return Err(bad_reply()) };
    let (reply, corrupt_keys) = Reply::new(&bytes).ok_or_else(bad_reply)?;
    if corrupt_keys > 0 {
        log.corrupt_keys(address, corrupt_keys);
    }
    let results = merged.decode(reply).ok_or_else(bad_reply)?;
    for ((request, copies), ticket) in merged.requests().zip(tickets) {
        refusals.record(request, &results[copies[0]], ticket);
    }
    Ok(results)
}

/// Runs the script by its hash, and then by its source if the server does not have it. A call that
/// `is_redirected` goes after `ASKING`, which lets a node serve a slot that it is still importing.
async fn eval(
    mut redis: MultiplexedConnection,
    command: &(impl Fn(bool) -> Cmd + Sync),
    is_redirected: bool,
) -> RedisResult<Value> {
    let mut with_source = false;
    loop {
        let reply = if is_redirected {
            let pipeline = redis::pipe().cmd("ASKING").add_command(command(with_source)).to_owned();
            let replies = redis.send_packed_commands(&pipeline, 0, 2).await?;
            replies.into_iter().try_fold(Value::Nil, |_, reply| reply.extract_error())
        } else {
            redis.send_packed_command(&command(with_source)).await?.extract_error()
        };
        match reply {
            Err(error) if error.code() == Some("NOSCRIPT") && !with_source => with_source = true,
            reply => return reply,
        }
    }
}
