//! Forward-auth makes decisions for another proxy, which describes each request in headers.

use std::{net::IpAddr, sync::Arc};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, header,
};
use http_body::Body;
use http_body_util::Full;
use hyper::body::Incoming;
use turnike::RequestHead;

use crate::{
    instance::{FinalVerdict, Instance, LiveSettings},
    messages::{AllowedOrigin, HttpError},
    net::discard,
    server::{Handler, RequestGuard},
};

const METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
const HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const URI: HeaderName = HeaderName::from_static("x-forwarded-uri");
/// Any value other than empty or `0` says that the client's request has a body.
const BODY: HeaderName = HeaderName::from_static("x-turnike-body");

pub(crate) struct ForwardAuth {
    pub(crate) instance: Arc<Instance>,
    pub(crate) peer: IpAddr,
}

impl Handler for ForwardAuth {
    type Body = Full<Bytes>;

    async fn handle(
        &self,
        request: Request<Incoming>,
        guard: &RequestGuard,
    ) -> Response<Full<Bytes>> {
        let live = self.instance.live.load_full();
        // The query is ignored, because Caddy appends the client's own query.
        let is_nginx = match request.uri().path() {
            "/check" => false,
            "/check/nginx" => true,
            _ => {
                return HttpError::new(
                    StatusCode::NOT_FOUND,
                    "Ask /check, or /check/nginx from nginx.",
                )
                .response();
            }
        };
        let (method, target) = match self.described(request.headers()) {
            Ok(described) => described,
            Err(problem) => {
                if let Some(times) = self.instance.bad_checks.count() {
                    tracing::error!(peer = %self.peer, error = problem.detail(), times, "cannot answer a forward-auth request");
                }
                return problem.response();
            }
        };
        let origin = AllowedOrigin::of(request.headers(), &live.serve.cors_origins);
        let mut response = self.decide(&method, &target, request, &live, guard).await;
        if response.status() != StatusCode::OK {
            if let Some(origin) = origin {
                origin.allow(response.headers_mut());
            }
            if is_nginx {
                disguise_for_nginx(&mut response);
            }
        }
        response.map(Full::new)
    }
}

impl ForwardAuth {
    /// Returns the client's method and target, as a trusted proxy describes them.
    fn described(&self, headers: &HeaderMap) -> Result<(Method, String), HttpError> {
        if !self.instance.turnike.trusts(self.peer) {
            let detail = format!(
                "{} is not in trusted_proxies, so it may not ask for decisions.",
                self.peer.to_canonical()
            );
            return Err(HttpError::new(StatusCode::FORBIDDEN, detail));
        }
        let invalid =
            |name| HttpError::bad_request(format!("The proxy must send one valid {name} header."));
        let only = |name| {
            let mut values = headers.get_all(&name).into_iter();
            values.next().filter(|_| values.next().is_none()).ok_or_else(|| invalid(name))
        };
        let method = Method::from_bytes(only(METHOD)?.as_bytes()).map_err(|_| invalid(METHOD))?;
        let target = String::from_utf8_lossy(only(URI)?.as_bytes());
        let is_url = || target.parse::<Uri>().is_ok_and(|url| url.scheme().is_some());
        if !(target.starts_with('/') || target == "*" || is_url()) {
            return Err(invalid(URI));
        }
        Ok((method, target.into_owned()))
    }

    async fn decide(
        &self,
        method: &Method,
        target: &str,
        request: Request<Incoming>,
        live: &LiveSettings,
        guard: &RequestGuard,
    ) -> Response<Bytes> {
        let (mut request, mut body) = request.into_parts();
        let has_body = !body.is_end_stream();
        if has_body && method == Method::OPTIONS {
            // Traefik answers 500 if the connection closes while it is still sending the body.
            discard(&mut body, *live.serve.timeouts.client).await;
        }
        // The other proxy forwards the request unchanged, so an ambiguous one must be refused here.
        let imitation =
            request.headers.keys().find(|name| live.identity_headers.is_imitated_by(name));
        let screened = match imitation {
            Some(name) => {
                Err(HttpError::bad_request(format!("The header {name} imitates another.")))
            }
            // Servers disagree on whether `#` ends the path.
            None if target.contains('#') => {
                Err(HttpError::bad_request("The request's target has a fragment."))
            }
            None => live.identity_headers.require_one_credential(&request.headers),
        };
        if let Err(problem) = screened {
            return problem.whole();
        }
        restore_host(&mut request.headers);
        if let Some(caller) = live.identity.verify(&request.headers).await {
            request.extensions.insert(caller);
        }
        let head = RequestHead::new(
            method,
            target,
            &request.headers,
            &request.extensions,
            Some(self.peer),
        )
        .with_body(has_body || tells_of_body(&request.headers));
        match self.instance.decide(&head, guard).await {
            FinalVerdict::Admitted(admission) => {
                let mut response = Response::default();
                // Nothing needs holding or refunding, because such limits are refused at start-up.
                drop(admission.finish(StatusCode::OK, response.headers_mut()));
                response
            }
            // An RPC refusal may be a 200, which the proxy would take for permission.
            FinalVerdict::Refused(rejection) => rejection.response(),
            FinalVerdict::Undecided(response) => *response,
        }
    }
}

/// Returns whether the headers imply a body. Proxies omit the body but pass on its type, which a
/// preflight never has. A client that fakes either header only loses the preflight budget.
fn tells_of_body(headers: &HeaderMap) -> bool {
    headers.contains_key(header::CONTENT_TYPE)
        || headers.get_all(BODY).iter().any(|it| !matches!(it.as_bytes(), b"" | b"0"))
}

/// Restores the client's `Host`, which nginx and Traefik replace with that of the check's URL.
fn restore_host(headers: &mut HeaderMap) {
    let hosts = Vec::from_iter(headers.get_all(HOST).iter().cloned());
    if !hosts.is_empty() {
        headers.remove(header::HOST);
    }
    for host in hosts {
        headers.append(header::HOST, host);
    }
}

/// Sends a refusal as a 403, with its status and body in headers for nginx's config to restore.
/// nginx drops the body, and turns every status but 2xx, 401 and 403 into 500.
fn disguise_for_nginx(response: &mut Response<Bytes>) {
    let status = std::mem::replace(response.status_mut(), StatusCode::FORBIDDEN);
    let problem = HeaderValue::from_maybe_shared(std::mem::take(response.body_mut()));
    let headers = response.headers_mut();
    headers.remove(header::CONTENT_TYPE);
    headers.insert("x-turnike-status", status.as_u16().into());
    headers.extend(
        problem.ok().map(|problem| (HeaderName::from_static("x-turnike-problem"), problem)),
    );
}
