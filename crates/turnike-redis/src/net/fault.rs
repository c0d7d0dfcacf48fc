//! What went wrong, in words for an operator, and what may be done about it.

use std::{fmt::Display, time::Duration};

use redis::{ErrorKind, RedisError};
use turnike_core::store::StoreError;

use super::Address;

const RIGHTS: &str = "+eval +evalsha +time +mget +set +setrange +del";

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) kind: Kind,
    pub(crate) error: StoreError,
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
    pub(crate) fn new(kind: Kind, address: &Address, what: impl Display) -> Self {
        Self { kind, error: StoreError::new(format!("Redis at {address} {what}")) }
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

    pub(crate) fn with_hint(self, hint: &str) -> Self {
        Self { error: StoreError::new(format!("{}; {hint}", self.error)), ..self }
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
            _ if code == "WRONGPASS" || error.kind() == ErrorKind::AuthenticationFailed => {
                mistake("refused the user name or password")
            }
            _ if code == "NOPERM"
                || says("ACL failure")
                || says("The user executing the script") =>
            {
                mistake(&format!(
                    "denies a right: the ACL user needs {RIGHTS} on the keys under the prefix ({detail})"
                ))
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
            ("", _) if error.to_string().contains("CertificateRequired") => {
                mistake("wants a client certificate")
            }
            ("", _) => fault(Kind::Broken, &format!("closed the connection ({error})")),
            _ => fault(Kind::Unavailable, &format!("cannot serve ({code} {detail})")),
        }
    }
}
