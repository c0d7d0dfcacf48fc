//! An upload as the body that hyper's client reads.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, SizeHint};

use super::{Upload, state::Abandoned};
use crate::{error::BoxError, upstream::body_timeout::Next};

/// The body of one attempt to send a request.
#[derive(Debug)]
pub(crate) struct RequestBody {
    upload: Option<Upload>,
    attempt: u32,
}

impl RequestBody {
    /// An earlier attempt's body fails from now on.
    pub(crate) fn new(upload: Option<&Upload>) -> Self {
        let attempt = upload.map_or(0, |upload| {
            let mut flow = upload.0.lock();
            flow.attempt += 1;
            flow.attempt
        });
        Self { upload: upload.cloned(), attempt }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Next {
        match self.upload.as_ref().map(|upload| upload.0.lock()) {
            Some(mut flow) if flow.attempt == self.attempt => flow.poll_frame(cx),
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
