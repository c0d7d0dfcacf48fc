//! Refusals in the forms of gRPC and Connect.

use bytes::{BufMut, Bytes};
use http::{HeaderValue, Response};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use super::Rejection;

/// What gRPC wants percent-encoded in a message.
const GRPC_ENCODED: &AsciiSet = &CONTROLS.add(b'%');

impl Rejection {
    /// A gRPC client would read a 429 as `UNAVAILABLE`, so the status goes in `grpc-status`, in one
    /// block of headers that ends the stream.
    pub(super) fn grpc_response(&self, content_type: HeaderValue) -> Response<Bytes> {
        const RESOURCE_EXHAUSTED: &str = "8";
        const UNAVAILABLE: &str = "14";
        let mut response = self.with_headers(Bytes::new(), content_type);
        let headers = response.headers_mut();
        headers.insert(
            "grpc-status",
            HeaderValue::from_static(if self.is_outage() {
                UNAVAILABLE
            } else {
                RESOURCE_EXHAUSTED
            }),
        );
        if let Ok(message) =
            utf8_percent_encode(self.detail().trim(), GRPC_ENCODED).to_string().try_into()
        {
            headers.insert("grpc-message", message);
        }
        let millis =
            self.refusal().retry_after().map(|wait| wait.as_nanos().div_ceil(1_000_000) as u64);
        headers.insert(
            "grpc-retry-pushback-ms",
            millis.map_or(HeaderValue::from_static("-1"), HeaderValue::from),
        );
        response
    }

    /// Without a code in the body, a Connect client would read a 429 as `unavailable`.
    pub(super) fn connect_unary_response(&self) -> Response<Bytes> {
        let body = self.connect_error().to_string().into();
        let mut response = self.with_headers(body, HeaderValue::from_static("application/json"));
        *response.status_mut() = self.status();
        response
    }

    /// A stream is always a 200. Its last message holds the error, in JSON whatever the codec.
    pub(super) fn connect_stream_response(&self, content_type: HeaderValue) -> Response<Bytes> {
        const END_OF_STREAM: u8 = 0b10;
        let message = json!({ "error": self.connect_error() }).to_string();
        let mut body = vec![END_OF_STREAM];
        body.put_u32(message.len() as u32);
        body.put_slice(message.as_bytes());
        self.with_headers(body.into(), content_type)
    }

    fn connect_error(&self) -> Value {
        let code = if self.is_outage() { "unavailable" } else { "resource_exhausted" };
        json!({ "code": code, "message": self.detail() })
    }
}
