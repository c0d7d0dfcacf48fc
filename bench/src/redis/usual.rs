//! The usual design. Each script answers whether to admit, what is left, and when to come back.

use std::sync::Arc;

use redis::{
    Client, IntoConnectionInfo, RedisResult, Script,
    aio::{ConnectionLike, MultiplexedConnection},
    cluster::ClusterClientBuilder,
    cluster_async::ClusterConnection,
    io::tcp::TcpSettings,
};
use turnike_core::Algorithm;

use super::{Cell, Decider, GENEROUS, REFILL};

const NOW: &str = "
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)";

const BUCKET: &str = "
local capacity, rate = tonumber(ARGV[1]), ARGV[3] / ARGV[2]
local state = redis.call('HMGET', KEYS[1], 'tokens', 'at')
local tokens = math.min(capacity, (state[1] or capacity) + (now - (state[2] or now)) * rate)
if tokens < 1 then return {0, 0, math.ceil((1 - tokens) / rate)} end
redis.call('HSET', KEYS[1], 'tokens', tokens - 1, 'at', now)
redis.call('PEXPIRE', KEYS[1], math.ceil((capacity - tokens + 1) / rate))
return {1, tokens - 1, 0}";

const FIXED: &str = "
local used = redis.call('INCR', KEYS[1])
if used == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
local left = ARGV[1] - used
return {left >= 0 and 1 or 0, math.max(left, 0), redis.call('PTTL', KEYS[1])}";

/// A sorted set of the requests in the window, or of those that are running.
const LOG: &str = "
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now - ARGV[2])
local left = ARGV[1] - redis.call('ZCARD', KEYS[1])
if left < 1 then return {0, 0, ARGV[2] + 0} end
redis.call('ZADD', KEYS[1], now, ARGV[3])
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return {1, left - 1, 0}";

pub async fn connection(url: &str) -> RedisResult<MultiplexedConnection> {
    let info =
        url.into_connection_info()?.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let mut connection = Client::open(info)?.get_multiplexed_async_connection().await?;
    connection.set_response_timeout(GENEROUS);
    Ok(connection)
}

pub async fn cluster_connection(url: &str) -> RedisResult<ClusterConnection> {
    let builder =
        ClusterClientBuilder::new([url]).tcp_settings(TcpSettings::default().set_nodelay(true));
    builder.build()?.get_async_connection().await
}

#[derive(Clone)]
pub struct Usual<C> {
    connection: C,
    script: Arc<Script>,
    cell: Cell,
}

impl<C> Usual<C> {
    pub fn new(connection: C, cell: Cell) -> Self {
        let source = match cell.algorithm {
            Algorithm::Fixed => FIXED.to_owned(),
            Algorithm::Bucket => format!("{NOW}{BUCKET}"),
            _ => format!("{NOW}{LOG}"),
        };
        Self { connection, script: Script::new(&source).into(), cell }
    }
}

impl<C: ConnectionLike + Clone + Send + 'static> Decider for Usual<C> {
    async fn admits(&mut self, key: &str) -> bool {
        let Cell { algorithm, capacity, .. } = self.cell;
        let extra = if algorithm == Algorithm::Bucket { REFILL } else { fastrand::u64(..) };
        let mut call = self.script.key(key);
        call.arg(capacity).arg(60_000).arg(extra);
        let answer = call.invoke_async::<(bool, u64, u64)>(&mut self.connection).await;
        let (is_admitted, ..) = answer.expect("the script failed");
        if is_admitted && algorithm == Algorithm::Concurrency {
            // As with a permit that is dropped, nobody waits for the release.
            let mut release = redis::cmd("ZREM");
            release.arg(key).arg(extra).set_no_response(true);
            release.exec_async(&mut self.connection).await.expect("the release failed");
        }
        is_admitted
    }
}
