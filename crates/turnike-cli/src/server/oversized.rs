//! A request head that is too large gets a response that names the limit. hyper's own refusal has
//! an empty body and cannot be customised, so it is replaced as it is written.

use http::StatusCode;

use crate::messages::HttpError;

const TARGET: &[u8] = b"HTTP/1.1 414 ";
const HEADERS: &[u8] = b"HTTP/1.1 431 ";

/// These two limits are hyper's own, and are repeated here only for the messages.
const MAX_TARGET_BYTES: usize = 65_534;
const MAX_HEADERS: usize = 100;

/// Returns whether `written` has the form of hyper's refusal.
pub(super) fn is_refusal(written: &[u8]) -> bool {
    (written.starts_with(HEADERS) || written.starts_with(TARGET)) && written.ends_with(b"\r\n\r\n")
}

#[cold]
pub(super) fn explain(refusal: &[u8], max_header_bytes: usize) -> Vec<u8> {
    let problem = if refusal.starts_with(TARGET) {
        let detail = format!("The request's target is over the limit of {MAX_TARGET_BYTES} bytes.");
        HttpError::new(StatusCode::URI_TOO_LONG, detail)
    } else {
        let detail = format!(
            "The request's line and headers are over the limit of {max_header_bytes} bytes \
             (max_header_bytes), or of {MAX_HEADERS} headers."
        );
        HttpError::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, detail)
    };
    let (head, body) = problem.whole().into_parts();
    let head = format!(
        "HTTP/1.1 {}\r\ncontent-type: application/problem+json\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
        head.status,
        body.len()
    );
    [head.as_bytes(), &body].concat()
}
