//! Responding to a refused request in the protocol that it speaks.

use bytes::Bytes;
use http::{HeaderValue, Method, Response, header};

use super::Rejection;
use crate::RequestHead;

/// The protocol of a request. A variant holds the response's content type where that depends on the
/// request's.
enum Protocol {
    Http,
    /// This stands for gRPC-Web too.
    Grpc(HeaderValue),
    ConnectUnary,
    ConnectStream(HeaderValue),
}

impl Protocol {
    fn of(head: &RequestHead<'_>) -> Self {
        match *head.method() {
            Method::POST => Self::of_post(head),
            // Only a POST may be refused with a 200, because a cache would keep that response to a
            // GET.
            Method::GET if head.query().is_some_and(is_connect_query) => Self::ConnectUnary,
            _ => Self::Http,
        }
    }

    fn of_post(head: &RequestHead<'_>) -> Self {
        let Some(content_type) = head.headers().get(header::CONTENT_TYPE) else {
            return Self::Http;
        };
        let grpc = |name| Self::Grpc(HeaderValue::from_static(name));
        let subtype = content_type.as_bytes().strip_prefix(b"application/").unwrap_or_default();
        match subtype.strip_prefix(b"grpc") {
            Some([] | [b'+' | b';', ..]) => grpc("application/grpc"),
            Some(rest) if rest.starts_with(b"-web-text") => grpc("application/grpc-web-text"),
            Some(rest) if rest.starts_with(b"-web") => grpc("application/grpc-web"),
            _ if subtype.starts_with(b"connect+") => Self::ConnectStream(content_type.clone()),
            _ if subtype == b"proto" || head.headers().contains_key("connect-protocol-version") => {
                Self::ConnectUnary
            }
            _ => Self::Http,
        }
    }
}

fn is_connect_query(query: &str) -> bool {
    query.split('&').any(|pair| pair == "connect=v1")
}

impl Rejection {
    /// A gRPC or Connect error if the request speaks one of those, or else the problem body.
    pub(crate) fn response_to(&self, head: &RequestHead<'_>) -> Response<Bytes> {
        match Protocol::of(head) {
            Protocol::Http => self.response(),
            Protocol::Grpc(content_type) => self.grpc_response(content_type),
            Protocol::ConnectUnary => self.connect_unary_response(),
            Protocol::ConnectStream(content_type) => self.connect_stream_response(content_type),
        }
    }
}
