//! hyper's client reads an upload through a `RequestBody`.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, SizeHint};

use super::{Upload, state::Abandoned};
use crate::{error::BoxError, upstream::body_timeout::FramePoll};

/// Each attempt to send a request has its own body.
#[derive(Debug)]
pub(crate) struct RequestBody {
    upload: Option<Upload>,
    attempt: u32,
}

impl RequestBody {
    /// Starts a new attempt, which makes the bodies of earlier attempts fail.
    pub(crate) fn new(upload: Option<&Upload>) -> Self {
        let attempt = upload.map_or(0, |upload| {
            let mut state = upload.0.lock();
            state.attempt += 1;
            state.attempt
        });
        Self { upload: upload.cloned(), attempt }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> FramePoll {
        match self.upload.as_ref().map(|upload| upload.0.lock()) {
            Some(mut state) if state.attempt == self.attempt => state.poll_frame(cx),
            Some(_) => Poll::Ready(Some(Err(Abandoned.into()))),
            None => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.upload.as_ref().is_none_or(|upload| upload.0.lock().has_ended())
    }

    fn size_hint(&self) -> SizeHint {
        self.upload.as_ref().map_or(SizeHint::with_exact(0), Upload::size_hint)
    }
}
