//! Answering a refused request in the protocol that it speaks.

use bytes::Bytes;
use http::Response;

use super::grpc_content_type;
use crate::{Rejection, RequestHead, Turnike};

impl Turnike {
    /// The response to a refused request: the gRPC refusal or the problem body, after the
    /// [`on_rejected`](crate::Builder::on_rejected) hook.
    pub fn respond(&self, head: &RequestHead<'_>, rejection: &Rejection) -> Response<Bytes> {
        let response = match grpc_content_type(head.headers()) {
            Some(content_type) => rejection.grpc_response(content_type),
            None => rejection.response(),
        };
        match &self.0.hooks.on_rejected {
            Some(hook) => hook(head, rejection, response),
            None => response,
        }
    }
}
