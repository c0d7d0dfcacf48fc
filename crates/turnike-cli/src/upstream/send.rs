//! Sending one request and waiting for its response head, also after its client has left.
//!
//! Most servers finish a request whose connection has closed. So one that holds concurrency permits
//! runs on without its client, or hanging up would be a way around the limit.

use std::{
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::future::Either;
use http::{Request, Response};
use hyper::{body::Incoming, client::conn::TrySendError};
use tokio::{
    runtime::Handle,
    time::{Instant, timeout, timeout_at},
};

use super::{
    download::Download,
    error::Failure,
    exchange::{Exchange, Lease},
    upload::{RequestBody, Turn, Upload},
};

type Attempt = Result<Response<Incoming>, TrySendError<Request<RequestBody>>>;

/// Work that goes on in a task of its own if it is dropped, for `patience` at most.
struct Persistent<F: Future<Output: Send> + Send + 'static> {
    work: Option<Pin<Box<F>>>,
    patience: Duration,
}

impl Exchange {
    /// Waits `for_answer`, and allows a response that is a stream to be silent `for_stream`.
    pub(super) fn run(
        self,
        request: Request<RequestBody>,
        for_answer: Duration,
        for_stream: Duration,
    ) -> impl Future<Output = Result<Response<Download>, Failure>> {
        let (keeps_permit, patience) = (self.keeps_permit, self.patience);
        let work = self.send(request, for_answer, for_stream);
        match keeps_permit {
            true => Either::Left(Persistent { work: Some(Box::pin(work)), patience }),
            false => Either::Right(work),
        }
    }

    async fn send(
        mut self,
        request: Request<RequestBody>,
        for_answer: Duration,
        for_stream: Duration,
    ) -> Result<Response<Download>, Failure> {
        let attempt = pin!(match &mut self.lease {
            Lease::Alone(connection, _) =>
                Either::Left(connection.sender.try_send_request(request)),
            Lease::Multiplexed(stream) => Either::Right(stream.sender().try_send_request(request)),
        });
        match answered(attempt, self.upload.as_ref(), for_answer).await {
            Ok(response) => {
                if let Lease::Multiplexed(stream) = &mut self.lease {
                    stream.is_answered = true;
                }
                Ok(Download::of(response, self, for_stream))
            }
            Err(_) if self.lease.holding().is_evicted() => Err(Failure::Evicted),
            Err(failure @ (Failure::ClientStalled | Failure::ClientFailed)) => {
                // A handler that ignores the body is at work without it.
                self.wind_down(None);
                Err(failure)
            }
            Err(failure) => Err(failure),
        }
    }
}

/// Waits for the response. The time that the client takes over its body is not the upstream's.
async fn answered(
    mut attempt: Pin<&mut impl Future<Output = Attempt>>,
    upload: Option<&Upload>,
    patience: Duration,
) -> Result<Response<Incoming>, Failure> {
    let mut deadline = Instant::now() + patience;
    loop {
        let result = match timeout_at(deadline, &mut attempt).await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(failed)) => Some(failed),
            Err(_) => None,
        };
        upload.map_or(Ok(()), Upload::check)?;
        if let Some(mut failed) = result {
            return Err(match failed.take_message() {
                Some(request) => Failure::Unsent(request.map(drop).into(), failed.into_error()),
                None => failed.into_error().into(),
            });
        }
        deadline = match upload.map(Upload::progress) {
            Some((Turn::Client, _)) => Instant::now() + patience,
            Some((_, moved)) if moved + patience > deadline => moved + patience,
            _ => return Err(Failure::Timeout),
        };
    }
}

impl<F: Future<Output: Send> + Send + 'static> Future for Persistent<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let Some(work) = &mut self.work else { return Poll::Pending };
        let output = ready!(work.as_mut().poll(cx));
        self.work = None;
        Poll::Ready(output)
    }
}

impl<F: Future<Output: Send> + Send + 'static> Drop for Persistent<F> {
    fn drop(&mut self) {
        if let (Some(work), Ok(runtime)) = (self.work.take(), Handle::try_current()) {
            let patience = self.patience;
            runtime.spawn(async move { drop(timeout(patience, work).await) });
        }
    }
}
