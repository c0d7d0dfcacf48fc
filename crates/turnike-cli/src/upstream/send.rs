//! An exchange sends its request and waits for the response head, even if its client leaves.
//!
//! Most servers finish a request whose connection has closed. So a request that holds concurrency
//! permits runs on without its client, or hanging up would be a way around the limit.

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
    error::SendError,
    exchange::{Lease, UpstreamExchange},
    upload::{RequestBody, Upload, UploadPhase},
};

type SendResult = Result<Response<Incoming>, TrySendError<Request<RequestBody>>>;

/// If this future is dropped, its work continues in a task of its own for at most `max_wait`.
struct DetachOnDrop<F: Future<Output: Send> + Send + 'static> {
    work: Option<Pin<Box<F>>>,
    max_wait: Duration,
}

impl UpstreamExchange {
    /// Waits `for_answer` for the head. A streamed response may then be silent `for_stream`.
    pub(super) fn run(
        self,
        request: Request<RequestBody>,
        for_answer: Duration,
        for_stream: Duration,
    ) -> impl Future<Output = Result<Response<Download>, SendError>> {
        let (keeps_permit, max_wait) = (self.keeps_permit, self.max_wait);
        let work = self.send(request, for_answer, for_stream);
        match keeps_permit {
            true => Either::Left(DetachOnDrop { work: Some(Box::pin(work)), max_wait }),
            false => Either::Right(work),
        }
    }

    async fn send(
        mut self,
        request: Request<RequestBody>,
        for_answer: Duration,
        for_stream: Duration,
    ) -> Result<Response<Download>, SendError> {
        let attempt = pin!(match &mut self.lease {
            Lease::Http1(connection, _) =>
                Either::Left(connection.sender.try_send_request(request)),
            Lease::Http2(stream) => Either::Right(stream.sender().try_send_request(request)),
        });
        match answered(attempt, self.upload.as_ref(), for_answer).await {
            Ok(response) => {
                if let Lease::Http2(stream) = &mut self.lease {
                    stream.is_answered = true;
                }
                Ok(Download::of(response, self, for_stream))
            }
            Err(_) if self.lease.account().is_evicted() => Err(SendError::Evicted),
            Err(failure @ (SendError::ClientStalled | SendError::ClientFailed)) => {
                // The upstream may be working without the body, so keep the permits.
                self.wind_down(None);
                Err(failure)
            }
            Err(failure) => Err(failure),
        }
    }
}

/// Waits for the response head. Time spent waiting for the client's body does not count.
async fn answered(
    mut attempt: Pin<&mut impl Future<Output = SendResult>>,
    upload: Option<&Upload>,
    max_wait: Duration,
) -> Result<Response<Incoming>, SendError> {
    let mut deadline = Instant::now() + max_wait;
    loop {
        let result = match timeout_at(deadline, &mut attempt).await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(failed)) => Some(failed),
            Err(_) => None,
        };
        upload.map_or(Ok(()), Upload::check)?;
        if let Some(mut failed) = result {
            return Err(match failed.take_message() {
                Some(request) => SendError::Unsent(request.map(drop).into(), failed.into_error()),
                None => failed.into_error().into(),
            });
        }
        deadline = match upload.map(Upload::progress) {
            Some((UploadPhase::Client, _)) => Instant::now() + max_wait,
            Some((_, moved)) if moved + max_wait > deadline => moved + max_wait,
            _ => return Err(SendError::Timeout),
        };
    }
}

impl<F: Future<Output: Send> + Send + 'static> Future for DetachOnDrop<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let Some(work) = &mut self.work else { return Poll::Pending };
        let output = ready!(work.as_mut().poll(cx));
        self.work = None;
        Poll::Ready(output)
    }
}

impl<F: Future<Output: Send> + Send + 'static> Drop for DetachOnDrop<F> {
    fn drop(&mut self) {
        if let (Some(work), Ok(runtime)) = (self.work.take(), Handle::try_current()) {
            let max_wait = self.max_wait;
            runtime.spawn(async move { drop(timeout(max_wait, work).await) });
        }
    }
}
