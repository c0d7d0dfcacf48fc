//! Identity headers decide whose budget a request takes, so the upstream must read them exactly as
//! the limiter did.

use http::{HeaderMap, HeaderName, header};
use turnike::Config;

use super::HttpError;
use crate::{
    named_headers::{forwarded_header, key_headers},
    settings::Serve,
};

#[derive(Debug)]
pub(crate) struct IdentityHeaders {
    pub(crate) forwarded: HeaderName,
    credentials: Vec<HeaderName>,
    /// This lists the forwarded header, the credentials and the headers that limits count by.
    all: Vec<HeaderName>,
}

impl IdentityHeaders {
    pub(crate) fn new(config: &Config, serve: &Serve) -> Self {
        let forwarded = forwarded_header(config);
        let token = serve.jwt.as_ref().map(|_| header::AUTHORIZATION);
        let credentials = Vec::from_iter(
            serve.api_keys.as_ref().map(|keys| keys.header.0.clone()).into_iter().chain(token),
        );
        let mut all = key_headers(config);
        for name in credentials.iter().chain([&forwarded]) {
            if !all.contains(name) {
                all.push(name.clone());
            }
        }
        Self { forwarded, credentials, all }
    }

    pub(crate) fn contains(&self, name: &HeaderName) -> bool {
        self.all.contains(name)
    }

    /// Returns whether `name` is another spelling of an identity header. CGI, PHP, Rack and WSGI
    /// read `x_api_key` as `x-api-key`.
    pub(crate) fn is_imitated_by(&self, name: &HeaderName) -> bool {
        self.all.iter().any(|deciding| is_alike(deciding, name)) && !self.contains(name)
    }

    /// Refuses conflicting credentials. Servers differ on which one they read, so the request could
    /// be counted as one caller's and served as another's.
    pub(crate) fn require_one_credential(&self, headers: &HeaderMap) -> Result<(), HttpError> {
        for name in &self.credentials {
            let mut values = headers.get_all(name).into_iter();
            if values.next().is_some_and(|first| values.any(|other| other != first)) {
                return Err(HttpError::bad_request(format!(
                    "The request has more than one {name} header."
                )));
            }
        }
        Ok(())
    }
}

fn is_alike(a: &HeaderName, b: &HeaderName) -> bool {
    let fold = |byte: u8| if byte.is_ascii_alphanumeric() { byte } else { b'-' };
    let (a, b) = (a.as_str(), b.as_str());
    a.len() == b.len() && a.bytes().map(fold).eq(b.bytes().map(fold))
}
