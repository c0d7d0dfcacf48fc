//! The proxy and forward-auth get their decisions here, which includes any wait in a queue.

use bytes::Bytes;
use http::{Response, StatusCode};
use turnike::{
    Rejection, RequestHead,
    decide::{Admission, Verdict, WaitResult, Waiting, no_peer_response},
};

use super::Instance;
use crate::{messages::HttpError, server::RequestGuard};

pub(crate) enum FinalVerdict {
    Admitted(Admission),
    Refused(Rejection),
    /// The limiter made no decision, and the client gets this response.
    Undecided(Box<Response<Bytes>>),
}

impl Instance {
    /// Decides a request. Dropping the future removes the request from its queue.
    pub(crate) async fn decide(
        &self,
        head: &RequestHead<'_>,
        guard: &RequestGuard,
    ) -> FinalVerdict {
        let mut verdict = self.turnike.decide(head);
        loop {
            let waiting = match verdict {
                Verdict::Admit(admission) => return FinalVerdict::Admitted(admission),
                Verdict::Refuse(rejection) => {
                    guard.note_refused();
                    return FinalVerdict::Refused(rejection);
                }
                Verdict::Wait(waiting) => waiting,
                // The only other verdict is `NoPeer`.
                _ => return FinalVerdict::Undecided(no_peer_response().into()),
            };
            // The wait is boxed, so that the future stays small for requests that do not wait.
            let Some(waited) = Box::pin(self.wait(waiting, guard)).await else {
                return FinalVerdict::Undecided(stopping().into());
            };
            verdict = self.turnike.resume(head, waited);
        }
    }

    /// Waits for the request's turn, or returns `None` if the server stops first.
    async fn wait(&self, waiting: Waiting, guard: &RequestGuard) -> Option<WaitResult> {
        let _waiting = guard.begin_wait();
        let mut is_dismissed = self.dismissal.subscribe();
        tokio::select! {
            biased;
            waited = waiting => Some(waited),
            _ = is_dismissed.wait_for(|it| *it) => None,
        }
    }

    /// Ends all present and future waits, and returns whether any request was waiting.
    pub(crate) fn dismiss_waiters(&self) -> bool {
        let has_waiters = self.dismissal.receiver_count() > 0;
        self.dismissal.send_replace(true);
        has_waiters
    }
}

fn stopping() -> Response<Bytes> {
    HttpError::new(StatusCode::SERVICE_UNAVAILABLE, "The server is stopping.").whole()
}
