//! The admin listener serves health, metrics, the dashboard and a JSON API.

mod access;
mod history;
mod metrics;
pub(crate) mod views;

use std::{io, net::TcpListener, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::timeout;
use turnike::{Client, observe::UsageError};

use self::{
    history::History,
    views::{ResetRequest, UsageView},
};
use crate::{
    bounds::Bounds,
    instance::Instance,
    messages::{HttpError, content},
    pages,
    server::{ConnectionConfig, Handler, RequestGuard, Server, Workers},
    settings::Timeouts,
};

pub(crate) const MAX_CONNECTIONS: u32 = 100;
const MAX_BUFFERED_BYTES: usize = 16 * 1024 * 1024;
const MAX_BODY_BYTES: usize = 64 * 1024;

struct Admin(Arc<Instance>, Arc<Mutex<History>>);

/// Serves on the calling thread, so that client traffic on the workers cannot delay it.
pub(crate) fn start(instance: &Arc<Instance>, listener: TcpListener) -> io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let instance = Arc::clone(instance);
    let history = History::start(instance.turnike.clone());
    let server =
        Server::new(Bounds::new(MAX_CONNECTIONS, MAX_BUFFERED_BYTES), instance.turnike.clone());
    let config = || ConnectionConfig {
        timeouts: Timeouts::default(),
        max_header_bytes: 32 * 1024,
        proxy_protocol: false,
        tls: None,
    };
    tokio::spawn(server.run(listener, Workers::here(), config, |_, _, _| Admin(instance, history)));
    Ok(())
}

impl Handler for Admin {
    type Body = Full<Bytes>;

    async fn handle(
        &self,
        mut request: Request<Incoming>,
        _: &RequestGuard,
    ) -> Response<Full<Bytes>> {
        // HTTP/2 carries the host in the URI, and the access checks read the `Host` header.
        if let Some(host) = request.uri().authority().and_then(|host| host.as_str().try_into().ok())
        {
            request.headers_mut().insert(header::HOST, host);
        }
        let mut response = self.route(request).await.unwrap_or_else(HttpError::whole);
        let mut set =
            |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
        set("cache-control", "no-store");
        set("x-content-type-options", "nosniff");
        set("x-frame-options", "DENY");
        set("cross-origin-resource-policy", "same-origin");
        if response.status() == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response.map(Full::new)
    }
}

impl Admin {
    async fn route(&self, request: Request<Incoming>) -> Result<Response<Bytes>, HttpError> {
        let Instance { turnike, live, server, .. } = &*self.0;
        let token = live.load().admin_token;
        let (head, body) = request.into_parts();
        let is_read = head.method == Method::GET || head.method == Method::HEAD;
        let query = |name: &str| {
            let mut pairs = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
            pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
        };

        // These two paths hold no data and need no token, which a browser cannot send for a page.
        if is_read && head.uri.path() == "/healthz" {
            return match server.is_draining() {
                false => Ok(content("text/plain; charset=utf-8", "ok\n")),
                true => {
                    Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, "The server is stopping."))
                }
            };
        }
        if is_read && head.uri.path() == "/" {
            access::require_own_host(&head.headers, token.as_ref())?;
            return Ok(content("text/html; charset=utf-8", pages::dashboard()));
        }

        access::require_operator(&head.headers, token.as_ref())?;
        match head.uri.path() {
            "/metrics" if is_read => Ok(metrics::response(&self.0)),
            "/api/statistics" if is_read => json(&views::statistics(&self.0)),
            "/api/history" if is_read => json(&*self.1.lock()),
            "/api/rules" if is_read => json(&views::RulesView::of(&turnike.config())),
            "/api/most-refused" if is_read => {
                let count = query("count").map_or(Ok(20), |count| count.parse());
                let count =
                    count.map_err(|_| HttpError::bad_request("count must be a whole number."))?;
                json(&views::most_refused(turnike, count))
            }
            "/api/inspect" if is_read => {
                let client = self.client(&query("client").unwrap_or_default())?;
                json(&UsageView::of(&client, turnike.inspect(&client).await.map_err(no_usage)?))
            }
            "/api/reset" if head.method == Method::POST => {
                // Requiring JSON stops CSRF: forms cannot send it, and scripts need CORS.
                let content_type = head.headers.get(header::CONTENT_TYPE);
                if !content_type.is_some_and(|it| it.as_bytes().starts_with(b"application/json")) {
                    return Err(HttpError::new(
                        StatusCode::UNSUPPORTED_MEDIA_TYPE,
                        "Send application/json.",
                    ));
                }
                let client = self.client(&read_reset(body).await?.client)?;
                let before = turnike.reset(&client).await.map_err(no_usage)?;
                // These kinds of client are not logged, as their value may be a secret.
                let is_shown = !matches!(client, Client::Value(..) | Client::Text(_));
                tracing::info!(
                    client = is_shown.then(|| client.to_string()),
                    limits = before.len(),
                    "reset a client's usage"
                );
                json(&UsageView::of(&client, before))
            }
            "/api/reset" => {
                Err(HttpError::new(StatusCode::METHOD_NOT_ALLOWED, "A reset is a POST."))
            }
            _ => Err(HttpError::new(StatusCode::NOT_FOUND, "The admin listener has no such call.")),
        }
    }

    /// Parses a client. An API key given in place of its id is refused, as it would be logged.
    fn client(&self, text: &str) -> Result<Client, HttpError> {
        let client = text.parse().map_err(|error| HttpError::bad_request(format!("{error}")))?;
        if let Client::ApiKey(id) | Client::User(id) | Client::Caller(id) = &client
            && self.0.live.load().identity.is_key(id)
        {
            return Err(HttpError::bad_request("That is a key, not its id."));
        }
        Ok(client)
    }
}

async fn read_reset(body: Incoming) -> Result<ResetRequest, HttpError> {
    let body = timeout(Duration::from_secs(10), Limited::new(body, MAX_BODY_BYTES).collect()).await;
    let request = body
        .ok()
        .and_then(Result::ok)
        .and_then(|body| serde_json::from_slice(&body.to_bytes()).ok());
    request.ok_or_else(|| HttpError::bad_request(r#"Send {"client": "203.0.113.7"}."#))
}

fn no_usage(error: UsageError) -> HttpError {
    match error {
        UsageError::NotCounted { .. } => HttpError::bad_request(error.to_string()),
        other => unavailable(other),
    }
}

fn unavailable(error: impl std::fmt::Display) -> HttpError {
    HttpError::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}

fn json(view: &impl Serialize) -> Result<Response<Bytes>, HttpError> {
    Ok(content("application/json", serde_json::to_vec(view).map_err(unavailable)?))
}
