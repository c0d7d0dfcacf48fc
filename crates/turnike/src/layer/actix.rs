//! Middleware for actix-web, which has its own service trait and an older `http`. It translates,
//! and the tower layer's own steps do the rest.

use std::{
    cell::RefCell,
    fmt,
    future::{Ready, ready},
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
};

use actix_web::{
    Error, FromRequest, HttpMessage, HttpRequest, HttpResponse, ResponseError,
    body::{BodySize, BoxBody, EitherBody, MessageBody},
    dev::{self, Path, Payload, ResourceDef, Service, ServiceRequest, ServiceResponse, Transform},
    error::{ErrorBadRequest, ErrorInternalServerError},
    http as actix_http,
};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use hashbrown::HashMap;
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use percent_encoding::percent_decode_str;
use pin_project_lite::pin_project;

use super::{
    TurnikeLayer,
    gate::{NextStep, Pass, Refused, handler_response},
};
use crate::{
    Caller, ConfigError, Decision, Rejection, Turnike, decide::Hold, request::router::RouterMatch,
};

type Forward = fn(&dev::Extensions, &mut Extensions);

/// Limits the requests to an actix-web app, scope or resource, as [`TurnikeLayer`] does for tower.
///
/// ```
/// use actix_web::App;
/// use turnike::{Caller, Limit, MINUTE, Turnike};
///
/// #[derive(Clone)]
/// struct User(String);
///
/// // Build it once, outside the closure that makes each worker's app, so that they share counts.
/// let turnike = Turnike::builder()
///     .identify(|req| req.extensions().get::<User>().map(|user| Caller::new(&user.0)))
///     .global(Limit::sliding(100, MINUTE))
///     .build()?;
/// let app = App::new().wrap(turnike.actix().reading::<User>());
/// # Ok::<(), turnike::ConfigError>(())
/// ```
///
/// actix-web goes on serving a client that has closed its connection. To have a waiter that hangs
/// up free its place at once, set `h1_allow_half_closed(false)` on the `HttpServer`.
#[derive(Clone, Debug)]
pub struct ActixMiddleware {
    layer: TurnikeLayer,
    forwards: Vec<Forward>,
}

/// A service behind an [`ActixMiddleware`].
pub struct ActixService<S>(Rc<(ActixMiddleware, S)>);

/// The extensions that an outer Turnike middleware leaves for an inner one.
struct Carried(Extensions);

impl Turnike {
    /// actix-web middleware that applies the global policy and the route table.
    pub fn actix(&self) -> ActixMiddleware {
        ActixMiddleware::new(self.layer())
    }

    /// actix-web middleware that applies one policy, as [`policy_layer`](Self::policy_layer) does.
    pub fn actix_policy(&self, policy: &str) -> Result<ActixMiddleware, ConfigError> {
        self.policy_layer(policy).map(ActixMiddleware::new)
    }
}

impl ActixMiddleware {
    fn new(layer: TurnikeLayer) -> Self {
        Self { layer, forwards: Vec::new() }.reading::<Caller<'static>>()
    }

    /// Lets `identify` and the other closures see the request's extension of type `T`. A
    /// `Caller<'static>` needs no such call.
    #[must_use]
    pub fn reading<T: Clone + Send + Sync + 'static>(mut self) -> Self {
        self.forwards.push(|theirs, ours| {
            theirs.get::<T>().into_iter().for_each(|value| drop(ours.insert(value.clone())))
        });
        self
    }

    /// Applies `policy` to the requests that match `pattern`, as [`TurnikeLayer::route`] does.
    pub fn route(self, pattern: &str, policy: &str) -> Result<Self, ConfigError> {
        Ok(Self { layer: self.layer.route(pattern, policy)?, ..self })
    }

    /// Passes the requests that match `pattern`, as [`TurnikeLayer::exempt`] does.
    pub fn exempt(self, pattern: &str) -> Result<Self, ConfigError> {
        Ok(Self { layer: self.layer.exempt(pattern)?, ..self })
    }

    fn head_of(&self, request: &ServiceRequest) -> Result<Request<()>, http::Error> {
        let target = request.uri().to_string();
        let mut head = Request::builder().method(request.method().as_str()).uri(target).body(())?;
        *head.headers_mut() = headers_of(request.headers().iter());
        let names_policy = self.layer.0.policy.is_some() || self.layer.0.routes.is_some();
        let matched = names_policy.then(|| router_match(request)).flatten();
        let (mut theirs, ours) = (request.extensions_mut(), head.extensions_mut());
        theirs.remove().into_iter().for_each(|Carried(carried)| *ours = carried);
        request.peer_addr().map(|peer| ours.insert(peer));
        matched.map(|matched| ours.insert(matched));
        self.forwards.iter().for_each(|forward| forward(&theirs, ours));
        Ok(head)
    }
}

impl<S, B> Transform<S, ServiceRequest> for ActixMiddleware
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse<EitherBody<ActixBody<B>>>;
    type Error = Error;
    type Transform = ActixService<S>;
    type InitError = ();
    type Future = Ready<Result<ActixService<S>, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        self.layer.0.note_use();
        ready(Ok(ActixService(Rc::new((self.clone(), inner)))))
    }
}

impl<S, B> Service<ServiceRequest> for ActixService<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse<EitherBody<ActixBody<B>>>;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Error>>>>;

    fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.1.poll_ready(cx)
    }

    fn call(&self, mut request: ServiceRequest) -> Self::Future {
        let service = Rc::clone(&self.0);
        Box::pin(async move {
            let (middleware, inner) = &*service;
            let mut head = middleware.head_of(&request).map_err(ErrorBadRequest)?;
            let (has_body, mut waited) = (has_body(&mut request), None);
            let mut pass = loop {
                match middleware.layer.0.step(&mut head, has_body, waited.take()) {
                    NextStep::Call(pass) => break pass,
                    NextStep::Respond(response) => {
                        return Ok(request
                            .into_response(response_of(*response))
                            .map_into_right_body());
                    }
                    NextStep::Wait(waiting) => waited = Some(waiting.await),
                }
            };
            pass.decision().map(|decision| request.extensions_mut().insert(decision.clone()));
            request.extensions_mut().insert(Carried(head.into_parts().0.extensions));
            let mut response = match inner.call(request).await {
                Ok(response) => response,
                Err(error) => {
                    // actix-web makes the response further out, with this status.
                    finish(
                        &mut HttpResponse::new(error.as_response_error().status_code()),
                        &mut pass,
                    );
                    return Err(error);
                }
            };
            // actix-web keeps the request until the body ends, and a decision may hold permits.
            response.request().extensions_mut().remove::<Carried>();
            response.request().extensions_mut().remove::<Decision>();
            let hold = finish(response.response_mut(), &mut pass);
            let refused = response.response().extensions().get::<Refused>().cloned();
            let mut reshaped = None;
            if let Some(refused @ Refused::ByHandler(Some(_))) = refused {
                let mut head = Response::new(()).into_parts().0;
                (head.status, head.headers) =
                    (status_of(response.response()), headers_of(response.headers().iter()));
                head.extensions.insert(refused.clone());
                reshaped = pass.reshape(&refused, &mut head);
                set_head(response.response_mut(), &head);
            }
            Ok(response.map_body(|_, body| match reshaped {
                Some(reshaped) => EitherBody::right(BoxBody::new(reshaped)),
                None => EitherBody::left(ActixBody { body, hold }),
            }))
        })
    }
}

/// The route that the request will reach. Middleware on a scope runs before the router has come
/// that far, so the decoded path, which is what the router reads, is matched here.
fn router_match(request: &ServiceRequest) -> Option<RouterMatch> {
    thread_local! {
        /// Each pattern is compiled once, and an app has only so many.
        static COMPILED: RefCell<HashMap<String, ResourceDef>> = RefCell::default();
    }
    let mut path = Path::new(request.match_info().as_str());
    let pattern = request.resource_map().match_pattern(path.as_str())?;
    COMPILED.with_borrow_mut(|compiled| {
        let definition = compiled.entry_ref(&pattern).or_insert_with(|| ResourceDef::new(&pattern));
        definition.capture_match_info(&mut path);
    });
    let decoded = |(name, value): (&str, &str)| {
        (name.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned())
    };
    Some(RouterMatch { params: path.iter().map(decoded).collect(), pattern })
}

/// Whether a body follows an `OPTIONS` request on HTTP/2, where no header need say so. Only reading
/// the payload tells that it has ended.
fn has_body(request: &mut ServiceRequest) -> bool {
    if request.method() != actix_http::Method::OPTIONS
        || request.version() < actix_http::Version::HTTP_2
    {
        return false;
    }
    let mut payload = Box::pin(request.take_payload().peekable());
    let has_ended = matches!(payload.as_mut().peek().now_or_never(), Some(None));
    request.set_payload(Payload::Stream { payload });
    !has_ended
}

fn status_of<B>(response: &HttpResponse<B>) -> StatusCode {
    StatusCode::from_u16(response.status().as_u16()).unwrap_or_default()
}

fn finish<B>(response: &mut HttpResponse<B>, pass: &mut Pass) -> Option<Hold> {
    let quota = response.headers().iter().filter(|(name, _)| name.as_str().contains("ratelimit"));
    let mut headers = headers_of(quota);
    let hold = pass.finish(response.extensions().get(), status_of(response), &mut headers);
    replace_headers(response, &headers);
    hold
}

fn headers_of<'a>(
    headers: impl Iterator<
        Item = (&'a actix_http::header::HeaderName, &'a actix_http::header::HeaderValue),
    >,
) -> HeaderMap {
    headers
        .filter_map(|(name, value)| {
            HeaderName::try_from(name.as_str())
                .ok()
                .zip(HeaderValue::try_from(value.as_bytes()).ok())
        })
        .collect()
}

fn replace_headers<B>(response: &mut HttpResponse<B>, headers: &HeaderMap) {
    headers.keys().for_each(|name| drop(response.headers_mut().remove(name.as_str())));
    for (name, value) in headers {
        if let (Ok(name), Ok(value)) = (name.as_str().try_into(), value.as_bytes().try_into()) {
            response.headers_mut().append(name, value);
        }
    }
}

fn set_head<B>(response: &mut HttpResponse<B>, head: &http::response::Parts) {
    *response.status_mut() = actix_http::StatusCode::from_u16(head.status.as_u16())
        .unwrap_or(actix_http::StatusCode::TOO_MANY_REQUESTS);
    response.headers_mut().clear();
    replace_headers(response, &head.headers);
    head.extensions.get::<Refused>().map(|it| response.extensions_mut().insert(it.clone()));
}

fn response_of(response: Response<Bytes>) -> HttpResponse {
    let (head, body) = response.into_parts();
    let mut response = HttpResponse::with_body(actix_http::StatusCode::OK, BoxBody::new(body));
    set_head(&mut response, &head);
    response
}

pin_project! {
    /// A response body that holds its request's concurrency permits until it ends or is dropped.
    #[derive(Debug)]
    pub struct ActixBody<B> {
        #[pin]
        body: B,
        hold: Option<Hold>,
    }
}

impl<B: MessageBody> MessageBody for ActixBody<B> {
    type Error = B::Error;

    fn size(&self) -> BodySize {
        self.body.size()
    }

    fn poll_next(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, B::Error>>> {
        let this = self.project();
        let chunk = ready!(this.body.poll_next(cx));
        if !matches!(chunk, Some(Ok(_))) {
            *this.hold = None;
        }
        Poll::Ready(chunk)
    }
}

impl FromRequest for Decision {
    type Error = Error;
    type Future = Ready<Result<Self, Error>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(
            request
                .extensions()
                .get()
                .cloned()
                .ok_or_else(|| ErrorInternalServerError(Self::MISSING)),
        )
    }
}

impl ResponseError for Rejection {
    fn status_code(&self) -> actix_http::StatusCode {
        self.error_response().status()
    }

    fn error_response(&self) -> HttpResponse {
        response_of(handler_response(self.clone()))
    }
}

impl<S> fmt::Debug for ActixService<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActixService").finish_non_exhaustive()
    }
}
