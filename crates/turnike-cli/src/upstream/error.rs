//! These errors say why an admitted request got no response from the upstream.

use std::io;

use http::{Request, StatusCode};

use crate::messages::HttpError;

/// The error's text is for the log. Clients get [`problem`](Self::problem) instead.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SendError {
    #[error(transparent)]
    Unreachable(io::Error),
    #[error("no connection within serve.timeouts.connect")]
    ConnectTimeout,
    /// None of the request was sent, so its head is handed back for a retry.
    #[error("{1}")]
    Unsent(Box<Request<()>>, hyper::Error),
    #[error(transparent)]
    Unanswered(#[from] hyper::Error),
    #[error("it switched to a protocol that was not asked for")]
    Switched,
    #[error("no response within serve.timeouts.upstream, or stream for gRPC")]
    Timeout,
    #[error("the request's body arrived too slowly")]
    ClientStalled,
    #[error("the request's body broke off")]
    ClientFailed,
    #[error("the client holds too many connections to be given another")]
    Full,
    #[error("the request's connection gave way to another client")]
    Evicted,
}

impl From<io::Error> for SendError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::TimedOut => Self::ConnectTimeout,
            _ => Self::Unreachable(error),
        }
    }
}

impl SendError {
    pub(super) fn is_the_upstreams(&self) -> bool {
        self.may_refund() && !matches!(self, Self::Full)
    }

    /// Returns false if the client could cause this error after the upstream has begun its work.
    pub(crate) fn may_refund(&self) -> bool {
        !matches!(self, Self::ClientStalled | Self::ClientFailed | Self::Evicted)
    }

    pub(super) fn problem(&self) -> HttpError {
        let (status, detail) = match self {
            Self::Unreachable(_) => {
                (StatusCode::BAD_GATEWAY, "The upstream server cannot be reached.")
            }
            Self::ConnectTimeout => {
                (StatusCode::GATEWAY_TIMEOUT, "The upstream server cannot be reached.")
            }
            Self::Unsent(..) | Self::Unanswered(_) | Self::Switched => {
                (StatusCode::BAD_GATEWAY, "The upstream server gave no valid response.")
            }
            Self::Timeout => {
                (StatusCode::GATEWAY_TIMEOUT, "The upstream server did not answer in time.")
            }
            Self::ClientStalled => {
                (StatusCode::REQUEST_TIMEOUT, "The request's body arrived too slowly.")
            }
            Self::ClientFailed => {
                (StatusCode::BAD_REQUEST, "The request's body is malformed or incomplete.")
            }
            Self::Full | Self::Evicted => (
                StatusCode::SERVICE_UNAVAILABLE,
                "The server has no room for more of your requests.",
            ),
        };
        HttpError::new(status, detail)
    }
}
