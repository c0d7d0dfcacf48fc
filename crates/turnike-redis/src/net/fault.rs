//! Turns a failure into a message for the operator, and a kind that says what the store does next.

use std::{fmt::Display, time::Duration};

use redis::{ErrorKind, RedisError};
use turnike_core::store::StoreError;

use crate::settings::ServerAddress;

/// The ACL rights that every set-up needs.
const RIGHTS: &str = "+eval +evalsha +time +mget +set +setrange +del";

/// The ACL rights that only some set-ups need.
const FURTHER_RIGHTS: [&str; 3] = ["select", "asking", "sentinel|get-master-addr-by-name"];

/// How a server at `maxclients` starts its error, on a Cluster too.
pub(super) const TOO_MANY_CLIENTS: &str = "max number of clients";

/// A failure of a server, or of the way to it.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) kind: FaultKind,
    pub(crate) error: StoreError,
    /// The error without its address and details, by which the log knows it when it recurs.
    pub(crate) diagnosis: Box<str>,
}

/// After `Moved`, `Ask`, `TryAgain` and `ReadOnly`, the call has not run and may be sent again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FaultKind {
    /// The slot belongs to the node at this address.
    Moved(ServerAddress),
    /// The slot is migrating, and the node at this address has the call's keys.
    Ask(ServerAddress),
    /// The slot is migrating, and the call's keys are not all on one node.
    TryAgain,
    /// The server is a replica.
    ReadOnly,
    /// The connection failed, and the call may or may not have run.
    Broken,
    /// The server cannot serve for now.
    Unavailable,
    /// The failure will last until somebody changes a setting.
    Misconfigured,
}

impl Fault {
    /// `what` completes the sentence "Redis at ADDRESS ...". Details from the server or the system
    /// follow in parentheses, so that the diagnosis can leave them out.
    pub(crate) fn new(kind: FaultKind, address: &ServerAddress, what: impl Display) -> Self {
        let what = what.to_string();
        let diagnosis = what.split(" (").next().unwrap_or_default().into();
        Self { kind, error: StoreError::new(format!("Redis at {address} {what}")), diagnosis }
    }

    pub(crate) fn timed_out(address: &ServerAddress, waited: Duration) -> Self {
        Self::new(FaultKind::Unavailable, address, format_args!("did not answer within {waited:?}"))
    }

    pub(crate) fn overloaded(address: &ServerAddress) -> Self {
        Self::new(FaultKind::Unavailable, address, "has too many requests waiting for it")
    }

    pub(crate) fn bad_reply(address: &ServerAddress) -> Self {
        Self::new(FaultKind::Unavailable, address, "sent a reply that makes no sense")
    }

    /// Marks a fault as a Sentinel's, because the Sentinels have a login of their own.
    pub(super) fn at_sentinel(self) -> Self {
        let is_about_login = self.error.to_string().contains("password");
        let hint = if is_about_login { " (see `sentinel_password`)" } else { "" };
        Self {
            error: StoreError::new(format!("asking the Sentinels: {}{hint}", self.error)),
            diagnosis: format!("a Sentinel {}", self.diagnosis).into(),
            ..self
        }
    }

    /// Classifies an error from the client library.
    pub(crate) fn of(error: &RedisError, address: &ServerAddress, is_cluster: bool) -> Self {
        let fault = |kind, what: &str| Self::new(kind, address, what);
        let mistake = |what: &str| fault(FaultKind::Misconfigured, what);
        let (code, detail) = (error.code().unwrap_or_default(), error.detail().unwrap_or_default());
        let target = error.redirect_node().and_then(|(target, _)| address.redirected(target));
        let says = |words| detail.contains(words);
        match (code, target) {
            ("MOVED" | "ASK" | "CROSSSLOT", _) if !is_cluster => {
                mistake("is a node of a Cluster: set `cluster`")
            }
            ("MOVED", Some(target)) => fault(FaultKind::Moved(target), "keeps redirecting"),
            ("ASK", Some(target)) => fault(FaultKind::Ask(target), "is migrating a slot"),
            ("TRYAGAIN", _) => fault(FaultKind::TryAgain, "is migrating a slot"),
            ("READONLY", _) => {
                fault(FaultKind::ReadOnly, "is a read-only replica, and counting needs the primary")
            }
            ("OOM", _) => fault(FaultKind::Unavailable, "is full: raise its maxmemory"),
            ("NOAUTH", _) => mistake("wants a password, and none was given"),
            ("DENIED", _) => mistake("is in protected mode: give it a password"),
            ("WRONGPASS", _) => mistake("refused the user name or password"),
            _ if says(TOO_MANY_CLIENTS) => {
                fault(FaultKind::Unavailable, "has too many connections: raise its maxclients")
            }
            _ if code == "NOPERM"
                || says("ACL failure")
                || says("The user executing the script") =>
            {
                let further = FURTHER_RIGHTS.iter().find(|it| detail.contains(&format!("'{it}'")));
                let rights = further.map_or_else(
                    || format!("{RIGHTS} on the keys under the prefix"),
                    |command| format!("+{command}"),
                );
                mistake(&format!("denies a right: the ACL user needs {rights} ({detail})"))
            }
            _ if says("unexpected symbol near '#'") => {
                mistake("is too old: Redis 7 or Valkey is needed")
            }
            _ if says("unknown command") && detail.to_lowercase().contains("sentinel") => {
                mistake("is not a Sentinel: list the Sentinels' addresses, or remove `sentinel`")
            }
            _ if says("unknown command") => {
                mistake("runs no scripts: if it is a Sentinel, set `sentinel` to the master's name")
            }
            _ if says("DB index") || says("SELECT is not allowed") => {
                mistake("does not have the URL's database")
            }
            _ if error.kind() == ErrorKind::Parse => fault(
                FaultKind::Broken,
                "does not speak the Redis protocol: check the port, and redis:// or rediss://",
            ),
            ("", _) => fault(FaultKind::Broken, &format!("closed the connection ({error})")),
            _ => fault(FaultKind::Unavailable, &format!("cannot serve ({code} {detail})")),
        }
    }
}
