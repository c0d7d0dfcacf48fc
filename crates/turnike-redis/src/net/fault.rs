//! What went wrong, in words for an operator, and what may be done about it.

use std::{fmt::Display, time::Duration};

use redis::{ErrorKind, RedisError};
use turnike_core::store::StoreError;

use super::Address;

const RIGHTS: &str = "+eval +evalsha +time +mget +set +setrange +del";

/// The commands that only some set-ups need the right to.
const FURTHER_RIGHTS: [&str; 3] = ["select", "asking", "sentinel|get-master-addr-by-name"];

/// How a server at `maxclients` starts its error, on a Cluster too.
pub(super) const TOO_MANY_CLIENTS: &str = "max number of clients";

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) kind: Kind,
    pub(crate) error: StoreError,
    /// The error without its address and details, and so the same each time that it recurs.
    pub(crate) diagnosis: Box<str>,
}

/// Up to `Demoted`, the call did not run and may be sent again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The slot is another node's.
    Moved(Address),
    /// The slot is on its way to another node, which is the one to ask for these keys.
    Ask(Address),
    /// The slot is on its way to another node, and the keys are not all in one place.
    Scattered,
    /// The server is a replica.
    Demoted,
    /// The connection failed, and the call may or may not have run.
    Broken,
    /// The server cannot serve for now.
    Unavailable,
    /// It will not heal until somebody changes a setting.
    Mistake,
}

impl Fault {
    /// In `what`, the details that a server or the system gave follow in parentheses.
    pub(crate) fn new(kind: Kind, address: &Address, what: impl Display) -> Self {
        let what = what.to_string();
        let diagnosis = what.split(" (").next().unwrap_or_default().into();
        Self { kind, error: StoreError::new(format!("Redis at {address} {what}")), diagnosis }
    }

    pub(crate) fn silent(address: &Address, waited: Duration) -> Self {
        Self::new(Kind::Unavailable, address, format_args!("did not answer within {waited:?}"))
    }

    pub(crate) fn overloaded(address: &Address) -> Self {
        Self::new(Kind::Unavailable, address, "has too many requests waiting for it")
    }

    pub(crate) fn garbled(address: &Address) -> Self {
        Self::new(Kind::Unavailable, address, "sent a reply that makes no sense")
    }

    /// Says which of the two logins is meant.
    pub(crate) fn at_sentinel(self) -> Self {
        let hint = if self.error.to_string().contains("password") {
            " (see `sentinel_password`)"
        } else {
            ""
        };
        Self {
            error: StoreError::new(format!("asking the Sentinels: {}{hint}", self.error)),
            diagnosis: format!("a Sentinel {}", self.diagnosis).into(),
            ..self
        }
    }

    pub(crate) fn of(error: &RedisError, address: &Address, is_cluster: bool) -> Self {
        let fault = |kind, what: &str| Self::new(kind, address, what);
        let mistake = |what: &str| fault(Kind::Mistake, what);
        let (code, detail) = (error.code().unwrap_or_default(), error.detail().unwrap_or_default());
        let target = error.redirect_node().and_then(|(target, _)| address.redirected(target));
        let says = |words| detail.contains(words);
        match (code, target) {
            ("MOVED" | "ASK" | "CROSSSLOT", _) if !is_cluster => {
                mistake("is a node of a Cluster: set `cluster`")
            }
            ("MOVED", Some(target)) => fault(Kind::Moved(target), "keeps redirecting"),
            ("ASK", Some(target)) => fault(Kind::Ask(target), "is migrating a slot"),
            ("TRYAGAIN", _) => fault(Kind::Scattered, "is migrating a slot"),
            ("READONLY", _) => {
                fault(Kind::Demoted, "is a read-only replica, and counting needs the primary")
            }
            ("OOM", _) => fault(Kind::Unavailable, "is full: raise its maxmemory"),
            ("NOAUTH", _) => mistake("wants a password, and none was given"),
            ("DENIED", _) => mistake("is in protected mode: give it a password"),
            ("WRONGPASS", _) => mistake("refused the user name or password"),
            _ if says(TOO_MANY_CLIENTS) => {
                fault(Kind::Unavailable, "has too many connections: raise its maxclients")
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
                Kind::Broken,
                "does not speak the Redis protocol: check the port, and redis:// or rediss://",
            ),
            ("", _) => fault(Kind::Broken, &format!("closed the connection ({error})")),
            _ => fault(Kind::Unavailable, &format!("cannot serve ({code} {detail})")),
        }
    }
}
