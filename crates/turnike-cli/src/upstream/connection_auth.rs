//! NTLM and Negotiate authenticate a connection, and not a request.
//!
//! Whoever sends the next request on such a connection is served as that user. So it is never
//! shared (RFC 4559, section 6): it serves one client connection, and closes with it.

use std::{net::IpAddr, sync::Arc};

use http::{HeaderMap, HeaderName, Response, StatusCode, header};
use parking_lot::Mutex;

use super::pool::Pool;
use crate::settings::HttpUrl;

const SCHEMES: [&str; 3] = ["ntlm", "negotiate", "kerberos"];

/// A client connection gets a private pool of upstream connections once it begins to log in.
#[derive(Default)]
pub(crate) struct ConnectionAuth(Mutex<Option<(HttpUrl, Arc<Pool>)>>);

impl ConnectionAuth {
    /// Returns the private pool, creating it if it `is_needed`. A pool for another upstream, or for
    /// another client of the same proxy, is closed.
    pub(super) fn pool(&self, url: &HttpUrl, client: IpAddr, is_needed: bool) -> Option<Arc<Pool>> {
        let mut private = self.0.lock();
        private.take_if(|(upstream, pool)| upstream != url || pool.owner != Some(client));
        if is_needed && private.is_none() {
            *private = Some((url.clone(), Pool::private(client)));
        }
        private.as_ref().map(|(_, pool)| Arc::clone(pool))
    }
}

pub(super) fn is_attempt(headers: &HeaderMap) -> bool {
    names_scheme(headers, header::AUTHORIZATION)
}

pub(super) fn is_challenge<B>(response: &Response<B>) -> bool {
    response.status() == StatusCode::UNAUTHORIZED
        && names_scheme(response.headers(), header::WWW_AUTHENTICATE)
}

fn names_scheme(headers: &HeaderMap, name: HeaderName) -> bool {
    let values = headers.get_all(name).into_iter();
    let mut items = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    items.any(|item| {
        let start = |scheme: &str| item.trim_ascii_start().get(..scheme.len());
        SCHEMES
            .iter()
            .any(|it| start(it).is_some_and(|start| start.eq_ignore_ascii_case(it.as_bytes())))
    })
}
