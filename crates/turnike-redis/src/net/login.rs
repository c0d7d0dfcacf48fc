//! Logs in on a new connection.
//!
//! The client library could do this, but its errors say too little. It drops the code of an error
//! to `SELECT`, and whatever a server says just before it hangs up.

use std::io;

use redis::{Cmd, ErrorKind, RedisConnectionInfo, RedisError, Value, cmd};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

use super::fault::{Fault, FaultKind, TOO_MANY_CLIENTS};
use crate::settings::ServerAddress;

/// Authenticates and chooses the database. `hung_up` explains a connection that fails.
pub(super) async fn log_in(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    login: &RedisConnectionInfo,
    address: &ServerAddress,
    hung_up: impl Fn(io::Error) -> Fault,
) -> Result<(), Fault> {
    if let Some(password) = login.password() {
        let auth = cmd("AUTH").arg(login.username()).arg(password).take();
        if let Some(error) = error_reply(&auth, stream).await.map_err(&hung_up)? {
            return Err(auth_fault(&error, address));
        }
    }
    let error = if login.db() != 0 {
        error_reply(cmd("SELECT").arg(login.db()), stream).await.map_err(hung_up)?
    } else if login.password().is_none() {
        // `PING` only draws out a server that turns the connection away, so the user needs no right
        // to it.
        error_reply(&cmd("PING"), stream).await.map_err(hung_up)?.filter(ends_connection)
    } else {
        None
    };
    error.map_or(Ok(()), |error| Err(fault(&error, address)))
}

/// Sends a command, and returns the reply if it is an error.
async fn error_reply(
    command: &Cmd,
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> io::Result<Option<RedisError>> {
    let mut sent = stream.write_all(&command.get_packed_command()).await;
    if sent.is_ok() {
        sent = stream.flush().await;
    }
    // A server that has hung up fails the write, and its reason is still there to be read.
    let mut stream = BufReader::new(stream);
    if stream.fill_buf().await?.is_empty() {
        return sent.and(Err(io::ErrorKind::UnexpectedEof.into()));
    }
    let reply = redis::parse_redis_value_async(&mut Default::default(), &mut stream).await;
    Ok(reply.and_then(Value::extract_error).err())
}

fn ends_connection(error: &RedisError) -> bool {
    matches!(error.code(), None | Some("DENIED"))
        || error.detail().is_some_and(|detail| detail.starts_with(TOO_MANY_CLIENTS))
}

/// Explains a failed `AUTH`. A plain `ERR` is never quoted, because it may hold the password.
fn auth_fault(error: &RedisError, address: &ServerAddress) -> Fault {
    if error.code() != Some("ERR") || ends_connection(error) {
        return fault(error, address);
    }
    let what = match error.detail() {
        Some(detail) if detail.contains("without any password configured") => {
            "has no password, and one was given"
        }
        _ => "refused the user name or password",
    };
    Fault::new(FaultKind::Misconfigured, address, what)
}

fn fault(error: &RedisError, address: &ServerAddress) -> Fault {
    let mut fault = Fault::of(error, address, false);
    // Garbage in the very first reply means the wrong port or protocol, not a passing failure.
    if error.kind() == ErrorKind::Parse {
        fault.kind = FaultKind::Misconfigured;
    }
    fault
}
